//! Live tests: `Traced`, and the Python package's own suite.

mod barrier;
mod deaths;
mod kv;
mod pausing;
mod python;

use std::process::ExitCode;
use std::time::Duration;

use sdt_test_support::{Need, on_backends, run, test};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> ExitCode {
    if let Ok(words) = std::env::var(deaths::VICTIM) {
        deaths::be_victim(&words);
    }
    let in_c = [
        on_backends!(barrier::each_drain_gives_exactly_its_round),
        on_backends!(barrier::an_attached_server_gives_its_hits_and_runs_on),
        on_backends!(barrier::a_test_that_never_drains_gets_incomplete_and_stalls_nothing),
        test!(barrier::a_contract_gives_the_events),
        test!(barrier::a_stale_contract_is_an_error),
        test!(barrier::a_stale_contract_cuts_nothing_behind_a_wrapper),
        test!(barrier::a_forked_child_leaves_the_session_alone),
        test!(pausing::an_alias_pauses_only_its_own_hits),
        test!(pausing::kill_ends_paused_workers_where_they_stand),
        test!(pausing::a_pause_in_the_window_always_loses_an_update),
        test!(pausing::the_fixed_form_never_does),
        test!(pausing::closing_resumes_an_attached_server),
        test!(pausing::a_forgotten_pause_ends_and_is_a_gap),
        test!(pausing::only_ptrace_can_pause),
        test!(deaths::sigkill_of_the_test_leaves_nothing_paused_armed_or_running),
    ];
    run(in_c.into_iter().map(|tests| tests.needs(Need::SdtHeader)).chain(python::tests()))
}
