//! The contract and the snapshot in `fixtures/compat`, which every later release must open whole.

use std::fs;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, test};

use crate::{codes, codes_of, run, store};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_released_contract_holds_and_its_snapshot_stays).needs(Need::Program("dtrace")),
        test!(a_released_contract_still_finds_faults).needs(Need::Program("dtrace")),
    ]
}

/// Checks a copy of the contract, so that no run writes to `fixtures/compat`.
fn check(scratch: &Scratch) -> Command {
    for name in ["0c3f5de.toml", "0c3f5de.d", "0c3f5de.snap"] {
        fs::copy(fixture("compat").join(name), scratch.path(name)).unwrap();
    }
    let mut command = run("0c3f5de.toml", "auto");
    command.args(["-Dbuild=.", "--flavor", "plain"]).current_dir(scratch.dir());
    command
}

fn a_released_contract_holds_and_its_snapshot_stays() {
    let scratch = store(&[]);
    let ran = check(&scratch).arg("--accept").run().exits(0);
    assert_eq!(codes(&ran), "known-failure");
    assert_eq!(codes_of(&ran, "ready by a marker"), "");
    assert_eq!(codes_of(&ran, "ready by output"), "known-failure");
    let snapshot = fs::read(scratch.path("0c3f5de.snap")).unwrap();
    assert_eq!(snapshot, fs::read(fixture("compat/0c3f5de.snap")).unwrap());
}

fn a_released_contract_still_finds_faults() {
    let scratch = store(&[]);
    // Each is seen by another key: a field, `verify`, the snapshot, `alone` and `xfail`.
    let faults = [
        ("wrong-field", "wrong-value"),
        ("cas-stuck", "not-verified"),
        ("unchecked-value", "wrong-snapshot"),
        ("other-semaphore", "not-alone"),
        ("known-fault-fixed", "unexpected-pass"),
    ];
    for (fault, code) in faults {
        let ran = check(&scratch).args(["-s", "a window"]).env("STORE_FAULT", fault).run().exits(1);
        let found = codes_of(&ran, "a window");
        assert!(found.split(' ').any(|found| found == code), "{fault}: {found}");
    }
}
