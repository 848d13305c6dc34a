//! Tracing does the program no harm, and a run in which it may have done some says so.

use std::io::BufRead;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdt_test_support::{IS_X86_64, Need, Ran, Run, Tests, on_backends, on_ptrace_engine, test};
use sdt_tracer::{Capture, Context, Event};

use crate::attach::{Running, Server};
use crate::common::*;

pub(crate) fn tests() -> Vec<Tests> {
    let mut tests = vec![
        on_backends!(a_descendants_crash_makes_the_run_incomplete),
        on_backends!(other_deaths_leave_the_run_complete),
        on_ptrace_engine!(a_child_with_clone_untraced_lives_and_is_counted),
        on_ptrace_engine!(the_crash_of_a_child_that_we_never_saw_is_a_gap),
        on_ptrace_engine!(a_hit_with_all_signals_blocked_leaves_sigtrap_blocked),
        test!(a_first_hit_with_all_signals_blocked_keeps_the_sigtrap_handler).needs(Need::Jump),
        test!(new_threads_and_children_keep_a_blocked_sigtrap_and_its_handler).needs(Need::Jump),
        test!(a_sigtrap_handler_that_is_put_back_has_a_note),
        on_ptrace_engine!(death_by_a_sigtrap_handler_that_we_reset_is_explained),
        test!(a_heap_that_meets_our_code_has_a_note).needs(Need::X86_64).needs(Need::Jump),
        test!(auto_changes_no_return_address).needs(Need::X86_64),
        on_backends!(a_busy_or_slow_sink_is_not_taken_for_unread_output),
        on_ptrace_engine!(no_call_of_ours_meets_a_seccomp_filter),
        on_ptrace_engine!(root_traces_functions_under_a_filter_that_stays_in_force)
            .needs(Need::Perf),
        on_ptrace_engine!(attaching_loses_no_rseq_update).needs(Need::X86_64),
        test!(attaching_loses_no_rseq_update_on_a_kernel_that_hides_them)
            .needs(Need::X86_64)
            .needs(Need::Jump),
        on_ptrace_engine!(a_filter_counts_as_ours_only_if_both_inherited_it),
        test!(a_brief_set_user_id_descendant_is_a_gap).needs(Need::Perf).needs(Need::Root),
        on_backends!(a_bad_pointer_in_one_thread_leaves_another_its_handler),
        on_backends!(a_process_whose_main_thread_has_ended_is_disarmed),
        test!(the_agent_detaches_before_its_cpu_limit),
        test!(the_reader_reports_before_its_cpu_limit).needs(Need::Jump),
        on_ptrace_engine!(a_thread_whose_timed_wait_we_broke_is_named),
    ];
    if !IS_X86_64 {
        tests.push(on_ptrace_engine!(an_injected_call_keeps_the_sve_registers));
        tests.push(test!(a_site_that_uses_x16_or_x17_stays_a_trap).needs(Need::Jump));
    }
    tests
}

fn start(mode: &str) -> Server {
    Server::start(Command::new(&*HARM).arg(mode))
}

fn child_dies(backend: &str, signal: Signal) -> Ran {
    let number = (signal as i32).to_string();
    script(backend, &["-e", "cap:tick", "--", &HARM, "child-dies", &number]).0
}

fn a_descendants_crash_makes_the_run_incomplete(backend: &str) {
    use Signal::*;
    for signal in [SIGILL, SIGSEGV, SIGBUS, SIGTRAP, SIGSYS] {
        let said = format!("(harm) was killed by {signal}, with cap:tick armed");
        let ran = child_dies(backend, signal).exits(1).says(&said).says("run it untraced");
        assert!(!ran.stderr.contains("CLONE_UNTRACED"), "{ran:?}");
    }
}

fn other_deaths_leave_the_run_complete(backend: &str) {
    for signal in [Signal::SIGTERM, Signal::SIGABRT] {
        child_dies(backend, signal).exits(0);
    }
}

fn assert_unharmed(backend: &str, mode: &str, ticks: usize) {
    let (ran, hits) = clean(script(backend, &["-e", "cap:tick", "--", &HARM, mode]));
    assert_eq!((&*ran.stdout, hits.len()), ("fine\n", ticks));
}

fn a_child_with_clone_untraced_lives_and_is_counted(backend: &str) {
    assert_unharmed(backend, "untraced-child", 2);
}

fn the_crash_of_a_child_that_we_never_saw_is_a_gap(backend: &str) {
    let (ran, _) = script(backend, &["-e", "cap:tick", "--", &HARM, "raw-untraced-child"]);
    ran.exits(1).says("CLONE_UNTRACED");
}

fn a_hit_with_all_signals_blocked_leaves_sigtrap_blocked(backend: &str) {
    assert_unharmed(backend, "blocks-all", 2);
}

fn a_first_hit_with_all_signals_blocked_keeps_the_sigtrap_handler() {
    assert_unharmed("jump", "handles-trap", 1);
}

fn new_threads_and_children_keep_a_blocked_sigtrap_and_its_handler() {
    assert_unharmed("jump", "family-blocks-trap", 3);
}

fn a_sigtrap_handler_that_is_put_back_has_a_note() {
    let (ran, _) = clean(script("ptrace", &["-e", "cap:tick", "--", &HARM, "handles-trap-early"]));
    ran.says("the last one that we saw was put back");
}

fn death_by_a_sigtrap_handler_that_we_reset_is_explained(backend: &str) {
    let (ran, _) = script(backend, &["-e", "cap:tick", "--", &HARM, "handles-trap-late"]);
    ran.exits(1).says("a hit while it was blocked or ignored has reset it");
}

fn a_heap_that_meets_our_code_has_a_note() {
    let trace = |mode: &str| {
        clean(script_under(&["setarch", "-R"], "jump", &["-e", "cap:tick", "--", &HARM, mode])).0
    };
    trace("fills-heap").says("`brk` may have failed");
    assert!(!trace("tick").stderr.contains("brk"));
}

fn auto_changes_no_return_address() {
    let args = ["-e", "ret:task_yield, ret:task_resume", "--", &HARM, "coroutines"];
    let (ran, hits) = clean(script("auto", &args));
    assert_eq!((&*ran.stdout, hits.len()), ("fine\n", 9));
}

fn a_busy_or_slow_sink_is_not_taken_for_unread_output(backend: &str) {
    const STALL: Duration = Duration::from_millis(500);
    let spin = || {
        let start = Instant::now();
        while start.elapsed() < STALL {}
    };
    for stall in [spin, || std::thread::sleep(STALL)] {
        let target = start("busy");
        let stop = Arc::new(AtomicBool::new(false));
        let mut sink = |_: &Context, event: &Event| {
            if event.kind().is_some() && !stop.swap(true, Relaxed) {
                stall();
            }
            Ok(())
        };
        let capture = Capture::new(["cap:tick".parse().unwrap()]).stop_when(Arc::clone(&stop));
        let capture = capture.backend(sdt_tracer::internal::backend_named(backend).unwrap());
        let cx = capture.attach(target.pid.parse().unwrap(), &mut sink).unwrap();
        let remarks = cx.quality().remarks().join("\n");
        assert!(!remarks.contains("nobody was reading"), "{remarks}");
        assert_eq!(target.finish(), "fine\n");
    }
}

fn no_call_of_ours_meets_a_seccomp_filter(backend: &str) {
    let trace = |event: &str, mode: &str| {
        script_under(without_sys_admin(), backend, &["-e", event, "--", &HARM, mode])
    };
    let (ran, hits) = clean(trace("cap:tick", "kills-for-sigaction"));
    assert_eq!((&*ran.stdout, hits.len()), ("fine\n", 1));
    for mode in ["traps-mmap", "kills-for-mmap"] {
        let (ran, hits) = trace("fn:work", mode);
        // A jump is planted before the filter is installed, and needs no call afterwards.
        let ran = if backend == "jump" { ran.exits(0) } else { ran.exits(1).says("given up") };
        assert_eq!((&*ran.stdout, hits.len()), ("fine\n", 1));
    }
}

fn root_traces_functions_under_a_filter_that_stays_in_force(backend: &str) {
    for mode in ["traps-mmap", "kills-for-mmap"] {
        let (ran, hits) = clean(script(backend, &["-e", "fn:work", "--", &HARM, mode]));
        assert_eq!((&*ran.stdout, hits.len()), ("fine\n", 1));
    }
}

fn attach_briefly(backend: &str, target: &Server) -> Ran {
    script(backend, &["-e", "cap:tick", "--duration", "20ms", "-p", &target.pid]).0.exits(0)
}

fn attaching_loses_no_rseq_update(backend: &str) {
    let target = start("rseq");
    for _ in 0..6 {
        attach_briefly(backend, &target);
    }
    assert_eq!(target.finish(), "fine\n");
}

fn attaching_loses_no_rseq_update_on_a_kernel_that_hides_them() {
    let target = start("rseq");
    let args = ["-e", "cap:tick", "--duration", "20ms", "-p", &target.pid];
    for _ in 0..6 {
        script_under(&[&HARM, "hide-rseq"], "jump", &args).0.exits(0);
    }
    assert_eq!(target.finish(), "fine\n");
}

/// The tracer has one filter. The command inherits it, and the other process has one of its own.
fn a_filter_counts_as_ours_only_if_both_inherited_it(backend: &str) {
    let trace = |args: &[&str]| script_under(&[&HARM, "hide-rseq"], backend, args);
    let (_, hits) = clean(trace(&["-e", "fn:tick", "--", &HARM, "tick"]));
    assert_eq!(hits.len(), 1);
    let target = start("busy-under-filter");
    trace(&["-e", "fn:tick", "--duration", "500ms", "-p", &target.pid]).0.exits(1).says("given up");
    assert_eq!(target.finish(), "fine\n");
}

fn a_brief_set_user_id_descendant_is_a_gap() {
    let (ran, _) = script("perf", &["-e", "cap:tick", "--", &HARM, "privileged-children"]);
    let ran = ran.exits(1).says("set-user-ID");
    let children: Vec<&str> = ran.stdout.lines().filter(|&line| line != "fine").collect();
    assert_eq!(children.len(), 2);
    assert!(children.iter().all(|pid| ran.stderr.contains(pid)), "{ran:?}");
}

fn a_bad_pointer_in_one_thread_leaves_another_its_handler(backend: &str) {
    let (ran, hits) = clean(script(backend, &["-e", "cap:put(key: str)", "--", &HARM, "barrier"]));
    assert_eq!((&*ran.stdout, hits.len()), ("fine\n", 500));
}

/// It tells most on a kernel with `proc_mem.force_override=ptrace`, as `ci/kernels` boots them.
fn a_process_whose_main_thread_has_ended_is_disarmed(backend: &str) {
    let mut target = start("main-exits");
    let dir = WorkDir::default();
    let mut tracer =
        dir.tracer(&["count", "--backend", backend, "-e", "cap:tick", "-p", &target.pid]);
    let mut tracer = Running(tracer.stdout(Stdio::null()).spawn().unwrap());
    target.output.read_line(&mut String::new()).unwrap();
    kill(Pid::from_raw(tracer.0.id().cast_signed()), Signal::SIGINT).unwrap();
    tracer.0.wait().unwrap();
    assert_eq!(target.finish(), "");
}

fn the_agent_detaches_before_its_cpu_limit() {
    let target = start("busy");
    let args = ["count", "--backend", "ptrace", "-e", "fn:tick", "-p", &target.pid];
    WorkDir::default().wrapped(&["prlimit", "--cpu=2"], &args).run().exits(1).says("CPU time");
    assert_eq!(target.finish(), "fine\n");
}

/// The agent blocks SIGXCPU, so a soft limit concerns only the process that reads the rings.
fn the_reader_reports_before_its_cpu_limit() {
    let args = ["count", "--backend", "jump", "-e", "cap:tick", "--", &HARM, "outlasts-tracing"];
    let ran = WorkDir::default().wrapped(&["prlimit", "--cpu=2:"], &args).run();
    let ran = ran.exits(1).says("CPU time");
    assert!(ran.stdout.starts_with("fine\n") && ran.stdout.contains("cap:tick"), "{ran:?}");
}

fn a_thread_whose_timed_wait_we_broke_is_named(backend: &str) {
    let target = start("timed-wait");
    let stat = format!("/proc/{}/stat", target.pid);
    wait_until("it waits", || std::fs::read_to_string(&stat).unwrap().contains(") S "));
    attach_briefly(backend, &target).says(&format!("thread {} had a wait fail", target.pid));
    assert!(target.finish().starts_with("interrupted\n"));
}

fn an_injected_call_keeps_the_sve_registers(backend: &str) {
    Need::File("/proc/sys/abi/sve_default_vector_length").require();
    let (ran, hits) = clean(script(backend, &["-e", "cap:tick", "--", &HARM, "vectors"]));
    assert_eq!((&*ran.stdout, hits.len()), ("fine\n", 1));
}

fn a_site_that_uses_x16_or_x17_stays_a_trap() {
    let args = ["-e", "cap:live, cap:argument", "--", &HARM, "scratch-registers"];
    let (ran, hits) = clean(script("jump", &args));
    assert_eq!(ran.says("x16 or x17").stdout, "fine\n");
    let seen = hits.iter().map(|hit| (hit["args"]["arg1"].as_i64(), hit["trapped"].as_bool()));
    assert_eq!(Vec::from_iter(seen), [(Some(42), Some(true)), (Some(43), Some(true))]);
}
