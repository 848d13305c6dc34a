//! A good program is broken in one way at a time, and each way must give its own finding.

use std::path::PathBuf;
use std::{fs, thread};

use sdt_test_support::{Run, Scratch, Tests, fixture, on_backends};

use crate::{codes, codes_of, objcopy, overwrite_nop, run, shop};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(each_fault_of_behaviour_is_named),
        on_backends!(each_fault_of_the_build_is_named),
    ]
}

/// The value of `SHOP_FAULT`, and all the findings that it must give.
const BEHAVIOUR: [(&str, &str); 18] = [
    ("none", ""),
    ("arguments-swapped", "not-same wrong-value"),
    ("unit-too-small", "wrong-duration"),
    ("unit-too-large", "wrong-duration"),
    ("never-fires", "never-fired"),
    ("fires-twice", "wrong-count"),
    ("must-not-fire", "wrong-count"),
    ("end-skipped", "unpaired-start"),
    ("start-skipped", "no-such-hit unpaired-end"),
    ("wrong-key", "unpaired-end unpaired-start"),
    ("end-disagrees", "not-same"),
    ("wrong-text", "no-such-hit"),
    ("null-string", "no-such-hit unreadable"),
    ("out-of-order", "wrong-order"),
    ("crashes-traced", "differs-traced wrong-exit wrong-order wrong-output"),
    ("prints-traced", "differs-traced"),
    ("wrong-output", "wrong-output"),
    ("wrong-status", "wrong-exit"),
];

fn each_fault_of_behaviour_is_named(backend: &str) {
    let scratch = shop();
    let good = fs::read_to_string(fixture("c/check/shop.toml")).unwrap();
    let (head, scenario) = good.split_once("[[scenario]]\nname = \"three orders\"").unwrap();
    let scenarios = BEHAVIOUR.map(|(fault, _)| {
        format!("[[scenario]]\nname = '{fault}'\nenv.SHOP_FAULT = '{fault}'{scenario}")
    });
    let contract = scratch.write("all.toml", format!("{head}{}", scenarios.concat()));
    let ran = run(contract, backend).arg("--binary").arg(scratch.path("shop")).run().exits(1);
    for (fault, expected) in BEHAVIOUR {
        assert_eq!(codes_of(&ran, fault), expected, "{fault}: {:#?}", crate::findings(&ran));
    }
}

fn build(scratch: &Scratch, fault: &str) -> PathBuf {
    let good = scratch.path("shop");
    let out = scratch.path(fault);
    match fault {
        "none" => return good,
        "nop-overwritten" => drop(overwrite_nop(scratch, &good, "shop:refund", fault)),
        "notes-stripped" => objcopy("--remove-section=.note.stapsdt", &good, &out),
        "base-renamed" => objcopy("--rename-section=.stapsdt.base=.other", &good, &out),
        _ => drop(scratch.compile("gcc", "c/check/shop.c", &[&format!("-D{fault}")], fault)),
    }
    out
}

fn each_fault_of_the_build_is_named(backend: &str) {
    let scratch = shop();
    let faults = [
        ("none", ""),
        ("DROPPED", "missing"),
        ("RENAMED", "missing unlisted"),
        ("WIDENED", "wrong-type"),
        ("SIGN_CHANGED", "wrong-type"),
        ("ARGUMENT_ADDED", "wrong-type"),
        ("DEBUG_LEFT_IN", "forbidden"),
        ("UNLISTED", "unlisted"),
        ("nop-overwritten", "not-nop"),
        ("notes-stripped", "no-markers"),
        ("base-renamed", "no-base"),
    ];
    thread::scope(|scope| {
        for (fault, expected) in faults {
            let scratch = &scratch;
            scope.spawn(move || {
                let mut check = run(fixture("c/check/shop.toml"), backend);
                let ran = check.arg("--binary").arg(build(scratch, fault)).run();
                assert_eq!(codes(&ran), expected, "{fault}: {:#?}", crate::findings(&ran));
                ran.exits((fault != "none").into());
            });
        }
    });
}
