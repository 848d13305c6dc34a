//! The commands of `docs/evloop.md` work. `sdt-check docs` holds its table to the contract.

use std::process::Command;

use sdt_test_support::{Page, Run, Tests, cargo_bin, on_backends};

pub(crate) fn tests() -> Vec<Tests> {
    vec![on_backends!(the_commands_measure_the_tour)]
}

fn the_commands_measure_the_tour(backend: &'static str) {
    let script = Page::open("docs/evloop.md").commands("sdt-trace");
    let commands: Vec<&str> = script.lines().collect();
    let [callbacks, descriptors, waits, lateness] = commands[..] else { panic!("{commands:#?}") };
    let run = |line: &str, format: &str| {
        let flags = format!(" --backend {backend} --format {format} -- \"$1\"");
        let script = line.replacen("sdt-trace", "\"$0\"", 1).replace(" -- evloop-tour", &flags);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_sdt-trace")]);
        shell.arg(cargo_bin("evloop-tour")).run().exits(0)
    };
    let calls = |line| {
        let report = run(line, "json").json();
        let rows = report["rows"].as_array().unwrap().iter();
        let mut calls: Vec<u64> = rows.map(|row| row["calls"].as_u64().unwrap()).collect();
        calls.sort_unstable();
        calls
    };
    // The tour has 7 rounds: a signal, a one-shot timer, 3 ticks, and 3 calls for its 2 sockets.
    assert_eq!(calls(callbacks), [1, 1, 3, 3]);
    assert_eq!(calls(descriptors), [1, 2]);
    assert_eq!(calls(waits), [6, 7]);
    let late = run(lateness, "jsonl").json_lines();
    assert!((1..=4).contains(&late.len()), "{late:?}");
    assert!(late.iter().all(|hit| hit["args"]["late_ns"].as_u64() > Some(1000)), "{late:?}");
}
