//! Signals and job control reach the program as they would without a tracer.

use crate::common::*;

pub(crate) fn the_program_gets_its_own_traps_and_real_time_signals(backend: &str) {
    let (ran, hits) = clean(script(backend, &["-e", "cap:hit", "--", &SUBJECT, "signals"]));
    assert_all_seen(&ran, &hits, 9);
}

pub(crate) fn a_stopped_process_stays_stopped_until_it_is_continued(backend: &str) {
    let (ran, hits) = clean(script(backend, &["-e", "cap:hit", "--", &SUBJECT, "job-control"]));
    assert_all_seen(&ran, &hits, 51);
}

pub(crate) fn a_trap_that_was_ignored_before_exec_stays_ignored(backend: &str) {
    let line = format!("trap '' TRAP; exec {} ignored-trap", *SUBJECT);
    let (ran, hits) = clean(script(backend, &["-e", "cap:hit", "--", "sh", "-c", &line]));
    assert_all_seen(&ran, &hits, 1);
}

pub(crate) fn nohup_holds_for_the_tracer_and_the_command(backend: &str) {
    // The command's parent is the subreaper, whose parent is the tracer.
    let line =
        format!("kill -HUP $$ $(cut -d' ' -f4 /proc/$PPID/stat); sleep 0.7; {} items", *SUBJECT);
    let (_, hits) =
        clean(script_under(&["nohup"], backend, &["-e", "cap:item", "--", "sh", "-c", &line]));
    assert_eq!(hits.len(), 4);
}
