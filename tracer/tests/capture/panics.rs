//! A bug in the agent must not harm the target. A debug build panics at a line of its log, if
//! `SDT_PANIC_AT` names one.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use sdt_test_support::{Need, Ran, Run};

use crate::attach::Running;
use crate::common::{EVENTFUL, WorkDir};

const MARKER: &str = "-e cap:tick";
const FUNCTION: &str = "-e cap:tick -e fn:work -e ret:work";
const CALLS: &str = "-e fn:work -e ret:work";
const SYSCALLS: &str = "-e cap:tick -e tp:raw_syscalls:sys_enter -e tp:raw_syscalls:sys_exit";

/// Before and after each kind of stop is handled, and at each step in between that changes the
/// target. `|` separates lines that must come first.
const POINTS: &[(&str, &str)] = &[
    (MARKER, "stopped: Signal(5)"),
    (MARKER, "stopped: Signal(10)"),
    (MARKER, "from Signal(10)"),
    (MARKER, "StepIntoHandler"),
    (MARKER, "Signal(10)|StepIntoHandler|stopped: Signal(5)"),
    (MARKER, "Signal(10)|StepIntoHandler|makes injected call"),
    (MARKER, "Signal(10)|StepIntoHandler|back from the injected call"),
    (MARKER, "stopped: Fork"),
    (MARKER, "from Fork"),
    (MARKER, "from Fork|stopped: Paused"),
    (MARKER, "from Fork|from Paused"),
    (MARKER, "stopped: Group"),
    (MARKER, "from Group"),
    (MARKER, "Fork|stopped: Exec"),
    (MARKER, "Fork|stopped: Exec|planted a trap"),
    (MARKER, "Fork|from Exec"),
    (MARKER, "stopped: Exiting"),
    (MARKER, "stopped: Gone"),
    (MARKER, "planted a trap"),
    (SYSCALLS, "Fork|stopped: Syscall"),
    (SYSCALLS, "Fork|from Syscall"),
    (FUNCTION, "hit cap:tick|stopped: Signal(5)"),
    (FUNCTION, "hit cap:tick|ran into the trap"),
    (FUNCTION, "hit cap:tick"),
    (FUNCTION, "hit cap:tick|from Signal(5) with signal 0"),
];

const JUMP_POINTS: &[&str] = &[
    "makes injected call",
    "back from the injected call",
    "planted a jump",
    "bailed out",
    "bailed out|from Signal(5)",
    "in a trampoline",
    "in a trampoline|from Signal",
];

/// While attaching to a running process, and while detaching from it.
const ATTACHED_POINTS: &[&str] = &[
    "stopped: Paused",
    "from Paused",
    "phase: Tracing",
    "phase: Detaching",
    "restoring the code",
    "phase: Detaching|stopped:",
    "phase: Detaching|: Detach",
];

fn points(backend: &str) -> Vec<(&'static str, &'static str)> {
    let mut points = POINTS.to_vec();
    if backend == "jump" {
        points.extend(JUMP_POINTS.iter().map(|&point| (MARKER, point)));
        points.extend(JUMP_POINTS.iter().map(|&point| (CALLS, point)));
    } else {
        points.push((FUNCTION, "hit fn:work|makes injected call"));
    }
    points
}

/// Runs `sdt-trace script`, whose agent must panic at `point`.
fn crash(backend: &str, events: &str, point: &str, target: &[&str]) -> Ran {
    let dir = WorkDir::default();
    let mut tracer = dir.tracer(&["script", "--backend", backend, "-o", "/dev/null"]);
    tracer.args(events.split(' ')).args(target).stdin(Stdio::null());
    // A backtrace takes longer to print than the rest of the run.
    tracer.env("RUST_BACKTRACE", "0");
    let mut ran = tracer.env("SDT_LOG", "debug").env("SDT_PANIC_AT", point).run();
    dir.assert_empty();
    let said: Vec<&str> = ran.stderr.lines().filter(|line| !line.starts_with('[')).collect();
    ran.stderr = said.join("\n");
    assert!(ran.stderr.contains("the ptrace back end crashed"), "at `{point}`: {}", ran.stderr);
    ran
}

pub(crate) fn a_command_finishes_unharmed(backend: &str) {
    for (events, point) in points(backend) {
        let ran = crash(backend, events, point, &["--duration", "30s", "--", &EVENTFUL]);
        assert_eq!(ran.stdout, "up\nunharmed\n", "at `{point}`: {}", ran.stderr);
        ran.exits(1);
    }
}

pub(crate) fn a_process_runs_on_unharmed(backend: &str) {
    Need::Attach.require();
    let mut points = points(backend);
    points.extend(ATTACHED_POINTS.iter().map(|&point| (MARKER, point)));
    if backend == "jump" {
        points.push((MARKER, "phase: Detaching|makes injected call"));
        points.push((CALLS, "restoring the code"));
    }
    for (events, point) in points {
        let mut command = Command::new(&*EVENTFUL);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut target = Running(command.spawn().unwrap());
        let mut stdout = BufReader::new(target.0.stdout.take().unwrap());
        let mut output = String::new();
        stdout.read_line(&mut output).unwrap();
        let is_at_the_end = point.contains("Detach") || point.contains("restoring");
        let duration = if is_at_the_end { "50ms" } else { "30s" };
        let pid = target.0.id().to_string();
        let ran = crash(backend, events, point, &["--duration", duration, "-p", &pid]);
        let status = target.0.wait().unwrap();
        assert!(status.success(), "at `{point}`: {status}\n{}", ran.stderr);
        stdout.read_to_string(&mut output).unwrap();
        assert_eq!(output, "up\nunharmed\n", "at `{point}`");
    }
}
