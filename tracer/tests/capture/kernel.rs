//! What differs from kernel to kernel. `ci/kernels` runs these in each of its guests.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdt_test_support::Run;
use serde_json::json;

use crate::common::*;

pub(crate) fn a_global_argument_behind_a_semaphore_is_right(backend: &str) {
    // On aarch64, compilers load the address into a register first.
    if sdt_test_support::IS_X86_64 {
        tracer(&["list", "-v", &KERNEL]).exits(0).says("balance(%rip)").says("pair(%rip)");
    }
    let (_, hits) = clean(script(backend, &["-e", "cap:globals", "--", &KERNEL, "globals"]));
    assert_eq!(column(&hits, "cap:globals", "arg1"), json!([-1234, 7]));
    assert_eq!(column(&hits, "cap:globals", "arg2")[0], 0x1122_3344_5566_7788_u64);
}

/// `sdt-trace` has a marker of our own macro, whose site has the 10-byte nop.
pub(crate) fn our_own_markers_give_every_hit(backend: &str) {
    let program = env!("CARGO_BIN_EXE_sdt-trace");
    let args = ["-e", "sdt_trace:doctor", "--", program, "doctor", "--fire", "4"];
    let (_, hits) = clean(script(backend, &args));
    assert_eq!(column(&hits, "sdt_trace:doctor", "arg1"), json!([0, 1, 2, 3]));
}

pub(crate) fn a_long_nop_across_two_pages_gives_its_hit(backend: &str) {
    let (_, hits) = clean(script(backend, &["-e", "cap:straddle", "--", &KERNEL, "globals"]));
    assert_eq!(column(&hits, "cap:straddle", "arg1"), json!([9]));
}

pub(crate) fn forks_and_threads_under_a_shell_give_every_hit_and_arm_no_bystander() {
    let mut watch = Command::new(&*KERNEL);
    let mut bystander =
        watch.arg("watch").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    bystander.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let line = format!("{} tree; true", *KERNEL);
    for _ in 0..20 {
        let (ran, hits) = clean(script("perf", &["-e", "cap:hit", "--", "sh", "-c", &line]));
        assert_all_seen(&ran, &hits, 63);
    }
    assert!(bystander.wait().unwrap().success(), "the bystander's code was changed");
}

pub(crate) fn a_site_that_the_kernel_refuses_is_a_gap_and_auto_avoids_it() {
    let args = ["-e", "fn:retain", "-e", "cap:hit", "--", &KERNEL, "locked"];
    let (ran, hits) = script("perf", &args);
    ran.exits(1).says("the kernel refuses a uprobe on the instruction of fn:retain");
    assert_eq!(column(&hits, "cap:hit", "arg1"), json!([5]));
    // With system calls, `auto` tries perf first.
    let args = [&["-e", "tp:raw_syscalls:sys_exit"], &args[..]].concat();
    let (ran, hits) = clean(script("auto", &args));
    ran.says(", because the kernel refuses");
    assert_eq!(hits.iter().filter(|hit| hit["event"] == "fn:retain").count(), 5);
}

pub(crate) fn a_refused_site_in_a_running_process_costs_no_other_site() {
    let mut burst = Command::new(&*KERNEL);
    let mut target =
        burst.arg("burst").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    target.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let pid = target.id().to_string();
    let (ran, _) = script("perf", &["-e", "fn:retain,cap:burst", "--duration", "1ms", "-p", &pid]);
    assert!(target.wait().unwrap().success());
    ran.exits(1).says("the kernel refuses a uprobe on the instruction of fn:retain");
}

/// Before Linux 6.0, only a later record in the same buffer tells of a loss.
pub(crate) fn a_loss_that_no_record_follows_is_reported() {
    let dir = WorkDir::default();
    let words = "script --backend perf -m 1 -e cap:burst -o /dev/null --";
    let mut command = dir.tracer(&Vec::from_iter(words.split(' ').chain([&KERNEL, "burst"])));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut tracer = command.spawn().unwrap();
    tracer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let read = |process: &std::path::Path, name| {
        fs::read_to_string(process.join(name)).unwrap_or_default()
    };
    let perf = dir.processes().into_iter().find(|it| read(it, "comm") == "perf\n").unwrap();
    let pid = Pid::from_raw(perf.file_name().unwrap().to_str().unwrap().parse().unwrap());
    kill(pid, Signal::SIGSTOP).unwrap();
    wait_until("perf has stopped", || read(&perf, "stat").contains(") T "));
    tracer.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    tracer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    kill(pid, Signal::SIGCONT).unwrap();
    let output = tracer.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("lost"), "{said}");
}

pub(crate) fn paths_of_system_calls_are_shown_or_a_note_says_why_not() {
    let ran = tracer(&["trace", "--backend", "perf", "--name", "execve", "--", &KERNEL, "globals"]);
    let is_shown = ran.stdout.contains("execve(filename: \"");
    assert_ne!(is_shown, ran.stderr.contains("do not copy the paths"), "{ran:?}");
    ran.exits(0).says("execve(");
}

/// As root in a container: no CAP_IPC_LOCK, and the usual limit on locked memory.
pub(crate) fn the_default_buffer_fits_what_can_be_locked() {
    let wrapper = ["prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock"];
    let command = ["-e", "cap:globals", "--", &KERNEL, "globals"];
    assert_eq!(clean(script_under(&wrapper, "perf", &command)).1.len(), 2);
    let (ran, _) = script_under(&wrapper, "perf", &[&["-m", "64M"], &command[..]].concat());
    ran.exits(2).says("CAP_IPC_LOCK").says("`ulimit -l` is 8192 KiB");
}

pub(crate) fn every_missing_capability_is_named() {
    let mut command = WorkDir::default().wrapped(
        &["setpriv", "--bounding-set=-sys_admin,-perfmon"],
        &["script", "--backend", "perf", "-e", "cap:hit", "--", &KERNEL, "tree"],
    );
    command.current_dir("/").run().exits(2).says("lacks CAP_SYS_ADMIN and CAP_PERFMON");
}

pub(crate) fn strings_near_the_kernels_limit_are_whole_or_marked_as_cut() {
    let (_, hits) =
        clean(script("perf", &["-e", "cap:strings(a: str, b: str)", "--", &KERNEL, "strings"]));
    assert_eq!(hits[0]["args"], json!({ "a": "short", "b": "x".repeat(300) }));
    for value in hits[1]["args"].as_object().unwrap().values() {
        let is_cut =
            value["cut"] == true && value["text"].as_str().unwrap().starts_with(&"x".repeat(64));
        assert!(is_cut || *value == "x".repeat(2039), "{value}");
    }
}

pub(crate) fn the_long_nop_is_probed_only_where_the_kernel_makes_it_a_call() {
    let (_, hits) = clean(script("perf", &["-e", "cap:long_nop", "--", &KERNEL, "nop"]));
    assert_eq!(column(&hits, "cap:long_nop", "arg1"), json!([9, 9, 9]));
}
