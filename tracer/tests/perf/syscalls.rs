//! System calls, recorded by the perf back end.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, test};
use serde_json::Value as Json;

use crate::common::{SDT_TRACE, SteppedRun, build, named, sdt_trace, wait_until};

pub(crate) fn tests() -> [Tests; 4] {
    [
        test!(each_call_has_its_own_process_and_thread),
        test!(in_a_pid_namespace_the_ids_are_its_own),
        test!(events_kept_plus_events_lost_are_those_of_a_whole_run),
        test!(a_privileged_program_is_a_gap_and_is_waited_for_at_rest)
            .needs(Need::Program("setpriv")),
    ]
}

/// Traces 3 processes of 3 threads under `wrapper`, and checks whose calls and hits it reports.
fn trace_family(wrapper: &str) {
    let scratch = Scratch::default();
    let mut command = Command::new("env");
    command.args(wrapper.split_whitespace()).arg(SDT_TRACE);
    command.args("trace --backend perf --format jsonl -e work:begin --".split(' '));
    let ran = command.arg(build(&scratch)).arg("family").run().exits(0);
    let lines = ran.json_lines();

    // The kernel's answers to the program say which thread is in which process.
    let number = |line: &Json, key: &str| line[key].as_u64().unwrap();
    let calls = |name: &'static str| lines.iter().filter(move |line| line["syscall"] == name);
    let first = number(calls("set_tid_address").next().unwrap(), "return");
    let mut owners = BTreeMap::from([(first, first)]);
    for call in calls("clone").chain(calls("clone3")).filter(|call| call["error"].is_null()) {
        let is_fork = call["syscall"] == "clone" && !call["text"].to_string().contains("THREAD");
        let child = number(call, "return");
        owners.insert(child, if is_fork { child } else { number(call, "tid") });
    }
    assert_eq!(owners.len(), 9, "{}", ran.stdout);
    for line in &lines {
        assert_eq!(number(line, "pid"), owners[&number(line, "tid")], "{line}");
    }
    for tid in owners.keys() {
        let own = lines.iter().filter(|line| line["tid"] == *tid);
        let names = own.filter_map(|line| line["event"].as_str().or(line["syscall"].as_str()));
        let turns = names.filter(|name| ["work:begin", "sched_yield"].contains(name));
        assert_eq!(turns.collect::<Vec<_>>(), ["work:begin", "sched_yield"].repeat(5), "{tid}");
    }
}

fn each_call_has_its_own_process_and_thread() {
    trace_family("");
}

fn in_a_pid_namespace_the_ids_are_its_own() {
    trace_family("unshare --pid --fork --mount-proc");
}

/// Returns when the tracer has gone to sleep a few times: it has read what perf wrote, and does not spin.
fn wait_for_rest(run: &SteppedRun) {
    let sleeps = || -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", run.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        line.unwrap().trim().parse().unwrap()
    };
    let before = sleeps();
    wait_until(|| sleeps() > before + 5);
}

fn events_kept_plus_events_lost_are_those_of_a_whole_run() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    // Later records tell of the first losses. None follows the last in its own ring.
    let steps = "pin 0 wait hop 2000 wait hop 2000 wait pin 0 pairs 5000 pin 1 wait";
    let run = |size: &str, is_stopped: bool| {
        let mut command = sdt_trace("script --backend perf --format jsonl -e tp:raw_syscalls:*");
        command.args(["-e", "work:begin", "-m", size, "-o"]).arg(scratch.path("events"));
        let mut run = SteppedRun::start(command.arg("--").arg(&work).args(steps.split(' ')));
        run.expect("waiting");
        for _ in 0..3 {
            if is_stopped {
                run.go_unrecorded();
            } else {
                run.go();
                run.expect("waiting");
            }
            wait_for_rest(&run);
        }
        assert_eq!(run.finish().0, Some(is_stopped.into()));
        let text = fs::read_to_string(scratch.path("events")).unwrap();
        text.lines().map(|line| line.parse().unwrap()).collect::<Vec<Json>>()
    };
    let whole = run("16M", false);
    let lossy = run("128K", true);
    assert_eq!(named(&whole, "work:begin").len(), 9000);
    let kept = lossy.iter().filter(|line| line["event"].is_string()).count() as u64;
    let lost: u64 = lossy.iter().filter_map(|line| line["lost"].as_u64()).sum();
    assert!(kept > 1000 && lost > 5000, "kept {kept}, lost {lost}");
    assert_eq!(kept + lost, whole.len() as u64);
}

fn a_privileged_program_is_a_gap_and_is_waited_for_at_rest() {
    let scratch = Scratch::default();
    // To the kernel this is as a set-user-ID program is, and it works on a `nosuid` mount too.
    let mut command = sdt_trace("syscalls --backend perf -- setpriv --egid 65534 --keep-groups");
    let mut run = SteppedRun::start(command.arg(build(&scratch)).arg("wait"));
    run.expect("waiting");
    wait_for_rest(&run);
    run.go();
    run.expect("set-user-ID");
    assert_eq!(run.finish().0, Some(1));
}
