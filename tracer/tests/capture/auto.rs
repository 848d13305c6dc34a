//! Which back end `auto` takes, and what the user is told about that and about attaching.

use std::fs;
use std::process::Command;

use sdt_test_support::debian::{JAVA_HOME, LIBJVM};
use sdt_test_support::{Need, Ran, Run, Scratch, Tests, test};
use serde_json::{Value as Json, json};

use crate::attach::Server;
use crate::common::{SERVER, tracer};

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");
const SLOWS: &str = "which can slow a busy process badly";

pub(crate) fn tests() -> Vec<Tests> {
    let with_perf = [
        test!(a_site_that_cannot_jump_takes_perf_and_says_why).needs(Need::X86_64),
        test!(returns_and_stacks_never_take_perf_for_a_trap).needs(Need::X86_64),
        test!(states_and_tracepoints_take_perf_with_no_note),
        test!(leak_sanitizer_takes_perf_unless_it_is_off),
        test!(a_command_that_uses_ptrace_takes_perf).needs(Need::Program("strace")),
        test!(a_set_user_id_command_is_traced_whole),
        test!(attaching_takes_perf_and_warns_only_of_what_is_slow),
        test!(states_of_java_need_no_file_named).needs(Need::File(LIBJVM)),
        test!(states_of_a_file_that_was_not_searched_point_to_its_flag),
    ];
    let mut tests = vec![
        test!(a_command_takes_jump_with_no_note),
        test!(functions_stacks_and_allocations_of_a_command_take_jump),
        test!(without_perf_leak_sanitizer_gets_a_warning),
        test!(attaching_with_stops_warns_first_and_names_the_cheaper_way),
        test!(a_terminal_is_told_what_is_traced_and_how_to_end_it).needs(Need::Program("script")),
    ];
    tests.extend(with_perf.map(|it| it.needs(Need::Perf)));
    tests.into_iter().map(|it| it.needs(Need::Jump)).collect()
}

/// A directory that holds `app`, built with `flags`.
fn app(flags: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/capture/auto.c", &[&["-O2"], flags].concat(), "app");
    scratch
}

fn command(scratch: &Scratch, line: &str) -> Command {
    let mut command = Command::new(SDT_TRACE);
    command.args(line.split(' ')).current_dir(scratch.dir());
    command
}

/// The JSON report of `count ARGS`. The run must be complete, and its command must succeed.
#[track_caller]
fn count(scratch: &Scratch, args: &str) -> Json {
    let report = command(scratch, &format!("count --format json {args}")).run().exits(0).json();
    assert_eq!(report["target"]["exit"], 0, "{report}");
    report
}

#[track_caller]
fn assert_silent_pick(report: &Json, backend: &str) {
    assert_eq!([&report["backend"], &report["notes"]], [&json!(backend), &json!([])], "{report}");
}

#[track_caller]
fn assert_perf_because(report: &Json, reason: &str) {
    let note = report["notes"][0].as_str().unwrap_or_default();
    assert!(note.starts_with("used perf, because") && note.contains(reason), "{report}");
}

fn a_command_takes_jump_with_no_note() {
    let report = count(&app(&[]), "-e cap:hit -- ./app 100");
    assert_silent_pick(&report, "jump");
    assert_eq!(report["rows"][0]["count"], 100);
}

fn functions_stacks_and_allocations_of_a_command_take_jump() {
    let scratch = app(&[]);
    for event in ["fn:step", "ret:step", "cap:hit --stack"] {
        let report = count(&scratch, &format!("-e {event} -- ./app 20000"));
        assert_eq!(
            [&report["backend"], &report["rows"][0]["count"]],
            [&json!("jump"), &json!(20_000)]
        );
        assert!(!report["notes"].to_string().contains("used "), "{report}");
    }
    for analysis in ["calls -e fn:step -e ret:step", "alloc"] {
        let line = format!("{analysis} --format json -- ./app 5");
        assert_eq!(command(&scratch, &line).run().exits(0).json()["backend"], "jump");
    }
}

fn returns_and_stacks_never_take_perf_for_a_trap() {
    let scratch = app(&["-fno-asynchronous-unwind-tables"]);
    for event in ["ret:step", "cap:hit --stack"] {
        assert_eq!(count(&scratch, &format!("-e {event} -- ./app 5"))["backend"], "jump");
    }
    assert_perf_because(&count(&scratch, "-e fn:step -- ./app 5"), "fn:step");
}

fn a_site_that_cannot_jump_takes_perf_and_says_why() {
    let scratch = app(&["-fno-asynchronous-unwind-tables"]);
    assert_perf_because(&count(&scratch, "-e cap:hit -- ./app 100"), "cannot jump");

    let mut without_perf = command(&scratch, "count -e cap:hit -- ./app 100");
    let ran = without_perf.env("PATH", scratch.dir()).run().exits(0);
    ran.says("stopped their thread").says("used jump, because perf is not installed");
}

fn states_and_tracepoints_take_perf_with_no_note() {
    let scratch = app(&[]);
    for event in ["tp:sched:sched_process_exit", "tp:raw_syscalls:sys_enter"] {
        assert_silent_pick(&count(&scratch, &format!("-e cap:hit -e {event} -- ./app 1")), "perf");
    }
    let line = "delay -e cap:hit --cycle --states --format json -- ./app 5";
    assert_silent_pick(&command(&scratch, line).run().exits(0).json(), "perf");
}

fn leak_sanitizer_takes_perf_unless_it_is_off() {
    let scratch = app(&["-fsanitize=address"]);
    let ran = command(&scratch, "count --format json -e cap:hit -- ./app 1").run();
    assert_perf_because(&ran.json(), "has LeakSanitizer");
    let off = count(&scratch, "-e cap:hit -- env ASAN_OPTIONS=detect_leaks=0 ./app 1");
    assert_silent_pick(&off, "jump");
}

fn without_perf_leak_sanitizer_gets_a_warning() {
    let scratch = app(&["-fsanitize=address"]);
    let ran = command(&scratch, "count -e cap:hit -- ./app 1").env("PATH", scratch.dir()).run();
    let first = ran.stderr.lines().next().unwrap();
    assert!(first.contains("warning") && first.contains("LSAN_OPTIONS=detect_leaks=0"), "{ran:?}");
}

fn a_command_that_uses_ptrace_takes_perf() {
    let line = "count --format json -e cap:hit -- strace -o /dev/null ./app 7";
    assert_perf_because(&command(&app(&[]), line).run().json(), "strace can call ptrace");
}

fn a_set_user_id_command_is_traced_whole() {
    let scratch = app(&[]);
    let mut install = Command::new("install");
    install.args(["-o", "65534", "-m", "4755", "app", "other"]).current_dir(scratch.dir());
    install.run().exits(0);
    let report = count(&scratch, "-e cap:hit -- ./other 100");
    assert_silent_pick(&report, "jump");
    assert_eq!(report["rows"][0]["count"], 100);
}

fn states_of_java_need_no_file_named() {
    let events = "-e hotspot:class__loaded --cycle";
    let line = format!("delay {events} --states --format json -- {JAVA_HOME}/bin/java -version");
    let report = command(&Scratch::default(), &line).run().exits(0).json();
    assert!(report["rows"][0]["running_ns"].as_u64() > Some(0), "{report}");
}

fn states_of_a_file_that_was_not_searched_point_to_its_flag() {
    let scratch = app(&[]);
    scratch.write_executable("start", "#!/bin/sh\n./app 5\n");
    let delay = |flags: &str| {
        command(&scratch, &format!("delay -e cap:hit --cycle --states{flags} -- ./start")).run()
    };
    let ran = delay("").exits(2).says("-x FILE");
    assert!(!ran.stderr.contains("--backend"), "{ran:?}");
    delay(" -x app").exits(0);
}

/// Runs `count ARGS` for a moment on an idle server.
fn attach(args: &str) -> Ran {
    let server = Server::start(&mut Command::new(&*SERVER));
    let line = format!("count --format json --duration 10ms -p {} {args}", server.pid);
    tracer(&Vec::from_iter(line.split(' '))).exits(0)
}

fn attaching_takes_perf_and_warns_only_of_what_is_slow() {
    let ran = attach("-e cap:tick");
    assert_silent_pick(&ran.json(), "perf");
    assert_eq!(ran.stderr, "");
    attach("-e cap:tick --stack").says(SLOWS).says("--unwind fp");
    attach("-e fn:malloc").says("every call of malloc traps").says("--backend jump");
    attach("-e ret:work").says("under ptrace, every hit stops").says("--backend jump");
}

fn attaching_with_stops_warns_first_and_names_the_cheaper_way() {
    let ran = attach("-e cap:tick --backend ptrace").says("--backend jump");
    assert!(ran.stderr.lines().next().unwrap().contains(SLOWS), "{ran:?}");
    attach("-e tp:raw_syscalls:sys_enter --backend jump").says(SLOWS).says("--backend perf");
    assert_eq!(attach("-e cap:tick --backend jump").stderr, "");
}

fn a_terminal_is_told_what_is_traced_and_how_to_end_it() {
    let server = Server::start(&mut Command::new(&*SERVER));
    let scratch = Scratch::default();
    let pid = &server.pid;
    let line = format!("{SDT_TRACE} count -e cap:tick --duration 10ms -o report -p {pid}");
    let mut terminal = Command::new("script");
    terminal.args(["-qec", &line, "/dev/null"]).env("SHELL", "/bin/sh").current_dir(scratch.dir());
    let told = format!("tracing cap:tick in process {pid} (server) for 10ms; Ctrl-C ends it");
    terminal.run().exits(0).says(&told);
    assert!(!fs::read_to_string(scratch.path("report")).unwrap().contains("Ctrl-C"));
}
