//! A command starts with the signal state and the streams that it would have had untraced.

use std::process::Command;

use sdt_test_support::{Run, Tests, on_backends, test};

use crate::common::*;

pub(crate) fn tests() -> [Tests; 2] {
    [on_backends!(ignored_and_blocked_signals_are_passed_on), test!(closed_streams_stay_closed)]
}

fn ignored_and_blocked_signals_are_passed_on(backend: &str) {
    let show = ["grep", "^Sig[BI]", "/proc/self/status"];
    let plain = ["env", "--default-signal"];
    let changed = ["env", "--ignore-signal=PIPE,CHLD,INT,USR1", "--block-signal=USR2"];
    for wrapper in [&plain[..], &changed] {
        let untraced = Command::new("env").args(&wrapper[1..]).args(show).run().exits(0);
        let args = [&["-e", "cap:item", "-x", &SUBJECT, "--"], &show[..]].concat();
        let (ran, _) = script_under(wrapper, backend, &args);
        assert_eq!(ran.stdout, untraced.stdout, "{}", ran.stderr);
        ran.exits(0);
    }
}

fn closed_streams_stay_closed() {
    let line = format!("test -e /proc/$$/fd/0 || test -e /proc/$$/fd/2 || {} items", *SUBJECT);
    let closing = ["sh", "-c", "exec \"$@\" <&- 2>&-", "sh"];
    let args = ["-e", "cap:item", "-x", &SUBJECT, "--", "sh", "-c", &line];
    assert_eq!(clean(script_under(&closing, "auto", &args)).1.len(), 4);
}
