//! A good program is broken in one way at a time, and each way must give its own finding.

use std::path::PathBuf;
use std::{fs, thread};

use sdt_test_support::{Run, Scratch, Tests, fixture, on_backends, test};

use crate::{codes, codes_of, objcopy, overwrite_nop, run, run_text, shop, store};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(each_fault_of_behaviour_is_named),
        on_backends!(each_fault_of_the_build_is_named),
        on_backends!(each_fault_of_a_server_is_named),
        test!(each_departure_from_the_provider_file_is_named),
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
    ("null-string", "no-such-hit wrong-value"),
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

/// The value of `STORE_FAULT`, and all the findings that it must give, besides known failures.
const SERVER: [(&str, &str); 14] = [
    ("none", ""),
    ("wrong-length", "wrong-order wrong-snapshot"),
    ("wrong-field", "wrong-snapshot wrong-value"),
    ("not-null", "wrong-snapshot wrong-value"),
    ("miss-not-done", "never-fired unpaired-start wrong-snapshot"),
    ("unchecked-value", "wrong-snapshot"),
    ("cas-stuck", "not-verified"),
    ("other-semaphore", "not-alone"),
    ("no-phase", "no-window"),
    ("known-fault-fixed", "unexpected-pass wrong-snapshot"),
    ("fails-at-stop", "wrong-exit"),
    ("ignores-stop", "timeout"),
    ("never-ready", "not-ready"),
    ("unsupported", "skip-exit"),
];

fn each_fault_of_a_server_is_named(backend: &str) {
    let scratch = store(&[]);
    let good = fs::read_to_string(scratch.path("store.toml")).unwrap();
    let (head, scenario) =
        good.split_once("[[scenario]]\nname = \"a client stores and fetches\"").unwrap();
    let scenarios = SERVER.map(|(fault, _)| {
        fs::copy(scratch.path("store.snap"), scratch.path(&format!("{fault}.snap"))).unwrap();
        let mut own = scenario.replace("store.snap", &format!("{fault}.snap"));
        if ["ignores-stop", "never-ready"].contains(&fault) {
            own = own
                .replace("server = {", "server = { timeout = '3s',")
                .replace(", alone = true", "");
        }
        format!("[[scenario]]\nname = '{fault}'\nenv.STORE_FAULT = '{fault}'{own}")
    });
    let ran = run_text(&scratch, &format!("{head}{}", scenarios.concat()), backend).run().exits(1);
    for (fault, expected) in SERVER {
        let codes = codes_of(&ran, fault).replace("known-failure", "");
        assert_eq!(codes.trim(), expected, "{fault}: {:#?}", crate::findings(&ran));
    }
    assert_eq!(codes_of(&ran, "none"), "known-failure");
}

fn each_departure_from_the_provider_file_is_named() {
    let check = |scratch: &Scratch, flags: &[&str]| {
        let contract = fs::read_to_string(scratch.path("store.toml")).unwrap();
        codes(&run_text(scratch, &contract, "auto").arg("--static-only").args(flags).run())
    };
    assert_eq!(check(&store(&["-DNARROWED"]), &[]), "wrong-type");
    assert_eq!(check(&store(&["-DSTORE_TLS"]), &["--flavor", "tls"]), "");
    let scratch = store(&[]);
    assert_eq!(check(&scratch, &["--flavor", "tls"]), "missing");
    let good = fs::read_to_string(scratch.path("store.d")).unwrap();
    for (old, new, expected) in [
        ("", "", ""),
        ("probe stop();", "probe stop(); probe flush();", "missing"),
        ("probe stop();", "", "unlisted"),
        ("probe stop();", "probe stop(int);", "wrong-type"),
        ("#define Phase int", "#define Phase long", ""),
        ("#define Phase int", "#define Phase short", "wrong-type"),
        ("#define Phase int", "", "unresolved-type"),
        ("probe handshake();", "probe handshake(); probe rekey();", "undecided-if"),
    ] {
        scratch.write("store.d", good.replacen(old, new, 1));
        assert_eq!(check(&scratch, &[]), expected, "{old} to {new}");
    }
}
