//! Many threads' rings leave a program its `ulimit -l` and its `ulimit -v`.

use std::process::Command;

use sdt_test_support::{Need, Ran, Run, Tests, test};

use crate::common::*;

pub(crate) fn tests() -> [Tests; 2] {
    [test!(rings_are_not_locked), test!(rings_take_a_small_share_of_the_address_space_limit)]
        .map(|tests| tests.needs(Need::Jump))
}

/// Traces `command`, and returns how many KiB larger its printed size is than untraced.
#[track_caller]
fn growth(flags: &[&str], command: &[&str]) -> (u64, Ran) {
    let size = |ran: &Ran| ran.stdout.lines().next().unwrap().parse::<u64>().unwrap();
    let untraced = Command::new(command[0]).args(&command[1..]).run().exits(0);
    let (ran, _) = clean((tracer(&[flags, &["--"], command].concat()), Vec::new()));
    (size(&ran).saturating_sub(size(&untraced)), ran)
}

const JUMPS: &[&str] = &["count", "--backend", "jump", "--stack", "-e", "memory:tick"];
const HOOKS: &[&str] = &["calls", "--instrument", "fast"];

fn rings_are_not_locked() {
    assert_eq!(growth(JUMPS, &[&MEMORY, "locked_crowd", "1"]).0, 0);
    assert_eq!(growth(HOOKS, &[&MEMORY_HOOKED, "locked_crowd", "3000"]).0, 0);
}

fn rings_take_a_small_share_of_the_address_space_limit() {
    let limit = "--as=134217728";
    let (kibibytes, ran) = growth(JUMPS, &["prlimit", limit, &MEMORY, "crowd", "1"]);
    assert!(kibibytes < 9 << 10, "{kibibytes} KiB");
    ran.says("their share of its `ulimit -v`").says("50 hits");
    // With hooks, each thread also has about 100 KiB that the share does not cover.
    let (kibibytes, _) = growth(HOOKS, &["prlimit", limit, &MEMORY_HOOKED, "crowd", "3000"]);
    assert!(kibibytes < 16 << 10, "{kibibytes} KiB");
}
