//! However the command ends, its hits and status are reported, and nothing is left running.

use sdt_test_support::Scratch;

use crate::common::*;

fn trace(backend: &str, flags: &[&str], mode: &str, hits_fired: usize, remark: &str) {
    let (ran, hits) = script(backend, &[flags, &["-e", "cap:hit", "--", &SUBJECT, mode]].concat());
    assert_all_seen(&ran.exits(0).says(remark), &hits, hits_fired);
}

pub(crate) fn an_exit_status_is_reported_and_is_not_ours(backend: &str) {
    trace(backend, &[], "exit", 1, "the command exited with status 3");
}

pub(crate) fn a_crash_keeps_its_hits(backend: &str) {
    let (ran, hits) = script(backend, &["-e", "cap:hit", "--", &SUBJECT, "crash"]);
    assert_all_seen(&ran.exits(1).says("the command was killed by SIGSEGV"), &hits, 1);
}

pub(crate) fn a_command_that_hangs_is_killed_when_its_time_is_up(backend: &str) {
    // It inherits deafness to SIGTERM, so that even on a slow machine it lives to fire.
    let deaf = ["sh", "-c", "trap '' TERM; exec \"$@\"", "sh"];
    let args = ["--duration", "300ms", "-e", "cap:hit", "--", &SUBJECT, "hang"];
    let (ran, hits) = script_under(&deaf, backend, &args);
    let ran = ran.exits(0).says("still running").says("killed by SIGKILL");
    assert_all_seen(&ran, &hits, 1);
}

pub(crate) fn a_daemon_is_traced_and_not_left_running(backend: &str) {
    trace(backend, &[], "daemon", 2, "stopped 1 descendant");
}

pub(crate) fn a_program_that_cannot_start_is_an_error() {
    let scratch = Scratch::default();
    let program = scratch.write_executable("script", "#!/no/such/interpreter\n");
    let args = ["-e", "cap:hit", "-x", &SUBJECT, "--", program.to_str().unwrap()];
    script("ptrace", &args).0.exits(2).says("cannot run");
}
