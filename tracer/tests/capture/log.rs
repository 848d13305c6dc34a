//! `SDT_LOG`.

use std::process::Stdio;

use sdt_test_support::{Ran, Run};

use crate::common::{SERVER, WorkDir};

fn trace_with_log(level: &str, backend: &str) -> Ran {
    let dir = WorkDir::default();
    let mut tracer = dir.tracer(&["script", "--backend", backend, "-e", "cap:hit", "--", &SERVER]);
    tracer.env("SDT_LOG", level).stdin(Stdio::null()).run()
}

pub(crate) fn it_has_the_choice_and_each_stop_patch_and_injected_call() {
    let ran = trace_with_log("debug", "jump").exits(0);
    assert_eq!(ran.stdout, "up\nsemaphore 0\n");
    let expected = [
        "chose the jump back end",
        "stopped: Exec",
        "planted a trap at 0x",
        &format!("makes injected call {}", libc::SYS_shmat),
        "planted a jump for the site at 0x",
        "stopped: Exiting",
    ];
    let mut lines = ran.stderr.lines();
    for text in expected {
        assert!(lines.any(|line| line.contains(text)), "no `{text}` in order in {}", ran.stderr);
    }
}

pub(crate) fn it_is_off_by_default_and_a_bad_level_is_an_error() {
    assert!(!trace_with_log("", "ptrace").exits(0).stderr.contains("stopped"));
    let ran = trace_with_log("loud", "ptrace").exits(2).says("SDT_LOG=loud is not a log level");
    assert_eq!(ran.stdout, "");
}
