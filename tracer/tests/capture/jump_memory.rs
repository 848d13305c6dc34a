//! What jumps and hooks take of the program's address space and of its stack.

use std::process::Command;

use sdt_test_support::{Ran, Run, Scratch};
use serde_json::Value as Json;

use crate::common::*;

const JUMPS_ONLY: &[&str] = &["-e", "memory:tick"];
const FAST: &[&str] = &["--instrument", "fast"];
const VERBOSE: &[&str] = &["--instrument", "verbose"];
const EACH_WAY: [&[&str]; 3] = [JUMPS_ONLY, FAST, VERBOSE];

fn program(flags: &[&str]) -> &'static str {
    if flags[0] == "--instrument" { &MEMORY_HOOKED } else { &MEMORY }
}

/// Runs a case to its good end, and returns how many hits there were: of the marker, or else of
/// any function's entry.
#[track_caller]
fn trace(flags: &[&str], case: &[&str]) -> (Ran, usize) {
    let command = [flags, &["--", program(flags)], case].concat();
    if flags == JUMPS_ONLY {
        let (ran, hits) = clean(script("jump", &command));
        return (ran, hits.len());
    }
    let scratch = Scratch::default();
    let output = scratch.path("calls");
    let own = ["calls", "--format=json", "-o", output.to_str().unwrap()];
    let (ran, _) = clean((tracer(&[&own[..], &command].concat()), Vec::new()));
    let report: Json = serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap();
    let rows = report["functions"].as_array().unwrap().iter();
    (ran, rows.map(|row| row["calls"].as_u64().unwrap() as usize).sum())
}

/// How much larger the number is that a case prints when it is traced.
fn growth(flags: &[&str], case: &[&str]) -> (u64, usize) {
    let number = |ran: Ran| ran.stdout.trim().parse::<u64>().unwrap();
    let untraced = number(Command::new(program(flags)).args(case).run().exits(0));
    let (ran, hits) = trace(flags, case);
    (number(ran) - untraced, hits)
}

pub(crate) fn the_address_space_grows_by_less_than_a_mebibyte() {
    for flags in EACH_WAY {
        let (kibibytes, hits) = growth(flags, &["size", "1", "100"]);
        assert!(kibibytes < 1024 && hits >= 101, "{flags:?}: {kibibytes} KiB, {hits} hits");
    }
}

pub(crate) fn a_thread_takes_over_the_ring_of_one_that_has_ended() {
    let (kibibytes, hits) = growth(JUMPS_ONLY, &["size", "50", "1"]);
    assert!(kibibytes < 1024 && hits == 51, "{kibibytes} KiB, {hits} hits");
}

/// The burst fits in a large ring and not in a first one, unless the collector is very quick.
pub(crate) fn no_hit_is_lost_while_a_ring_grows() {
    for (flags, others) in [(JUMPS_ONLY, 0), (FAST, 2), (VERBOSE, 2)] {
        assert_eq!(trace(flags, &["size", "0", "30000"]).1, 30_000 + others, "{flags:?}");
    }
}

pub(crate) fn a_program_may_limit_its_address_space() {
    for flags in EACH_WAY {
        trace(flags, &["limit", "10"]);
    }
    assert_eq!(trace(JUMPS_ONLY, &["limit", "30000"]).1, 30_001);
}

pub(crate) fn a_program_may_lock_its_memory() {
    for (flags, hits) in [(JUMPS_ONLY, 2), (FAST, 6), (VERBOSE, 6)] {
        assert_eq!(trace(flags, &["lock"]).1, hits, "{flags:?}");
    }
}

pub(crate) fn a_thread_with_no_room_for_a_ring_traps_or_is_a_gap() {
    let (ran, hits) = trace(JUMPS_ONLY, &["no_room"]);
    assert_eq!(hits, 2);
    ran.says("close to its `ulimit -v`");
    let ran = tracer(&[&["calls"], FAST, &["--", &MEMORY_HOOKED, "no_room"]].concat());
    assert!(!ran.stderr.contains("the command"), "{}", ran.stderr);
    ran.exits(1).says("could not map a buffer");
}

pub(crate) fn hooks_need_no_descriptor_to_map_a_ring() {
    assert_eq!(trace(FAST, &["no_descriptors"]).1, 6);
}

pub(crate) fn the_first_mapping_stays_the_programs() {
    for wrapper in [&[][..], &["setarch", "-R"]] {
        for (backend, event) in [("jump", "memory:tick"), ("ptrace", "fn:main")] {
            let args = ["-e", event, "--", &MEMORY, "base"];
            let (_, hits) = clean(script_under(wrapper, backend, &args));
            assert_eq!(hits.len(), 1);
            assert!(backend == "ptrace" || hits[0]["trapped"].is_null(), "{hits:?}");
        }
    }
}

pub(crate) fn a_hit_leaves_the_stack_alone() {
    assert_eq!(growth(JUMPS_ONLY, &["stack"]), (0, 2));
}

pub(crate) fn a_thread_with_no_ring_raises_no_fault() {
    let (ran, hits) = trace(JUMPS_ONLY, &["blocked"]);
    assert_eq!((&*ran.stderr, hits), ("", 2));
}

pub(crate) fn signals_at_any_point_of_a_hit_leave_registers_and_flags_as_they_were() {
    let args = ["count", "--backend", "jump", "-e", "memory:registers", "--", &MEMORY, "registers"];
    let ran = tracer(&args).exits(0);
    assert!(!ran.stderr.contains("the command"), "{}", ran.stderr);
    let (fired, report) = ran.stdout.split_once('\n').unwrap();
    assert!(report.replace(',', "").split_whitespace().any(|word| word == fired), "{}", ran.stdout);
}
