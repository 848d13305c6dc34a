//! Counts and errors, against `strace -c`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use sdt_test_support::{IS_X86_64, Need, Run, Scratch, Tests, on_backends, test};

use crate::{perf_record, rows, sdt_trace, traced};

pub(super) fn tests() -> Vec<Tests> {
    let tests = [
        on_backends!(counts_and_errors_agree_with_strace),
        on_backends!(a_recording_agrees_with_strace),
        test!(stock_perf_data_agrees_with_strace).needs(Need::StockPerf),
    ];
    tests.map(|tests| tests.needs(Need::Program("strace"))).into()
}

/// Calls and errors by name.
type Counts = BTreeMap<String, (u64, u64)>;

const LS: [&str; 3] = ["ls", "-ln", "/usr/include/linux/netfilter"];

/// On aarch64 the loader aligns each library, and how often it trims depends on random addresses.
fn is_steady(call: &str) -> bool {
    IS_X86_64 || call != "munmap"
}

fn strace(command: &[&str]) -> Counts {
    let scratch = Scratch::default();
    let flags = ["-f", "-c", "-U", "name,calls,errors", "-o", "table", "--"];
    Command::new("strace").args(flags).args(command).current_dir(scratch.dir()).run().exits(0);
    let table = fs::read_to_string(scratch.path("table")).unwrap();
    let lines = table.lines().skip(2).take_while(|line| !line.starts_with('-'));
    let row = |line: &str| {
        let mut cells = line.split_whitespace();
        let name = cells.next().unwrap().to_owned();
        let mut number = || cells.next().map_or(0, |cell| cell.parse().unwrap());
        (name, (number(), number()))
    };
    let counts: Counts = lines.map(row).filter(|(name, _)| is_steady(name)).collect();
    assert!(counts.len() > 10 && counts.values().any(|&(_, errors)| errors > 0), "{table}");
    counts
}

/// strace has no row for a call that never returns.
fn ours(report: &str) -> Counts {
    let rows = rows(report).into_iter().filter(|row| row["calls"] != 0);
    rows.map(|row| {
        let number = |key: &str| row[key].as_u64().unwrap();
        (row["name"].as_str().unwrap().to_owned(), (number("calls"), number("errors")))
    })
    .filter(|(name, _)| is_steady(name))
    .collect()
}

fn counts_and_errors_agree_with_strace(backend: &str) {
    let children = "trap : USR1; kill -USR1 $$; cat /none /etc/passwd; /bin/true; true";
    let commands: [&[&str]; 3] =
        [&LS, &["sh", "-c", children], &["find", "/usr/include/linux", "-name", "sdt*"]];
    for command in commands {
        let report = traced(backend, &["syscalls", "--format", "json"], command);
        assert_eq!(ours(&report), strace(command), "{command:?}");
    }
}

fn a_recording_agrees_with_strace(backend: &str) {
    let scratch = Scratch::default();
    let record = ["record", "--syscalls", "--backend", backend, "--"];
    sdt_trace(&scratch, &[&record[..], &LS].concat()).exits(0);
    let ran = sdt_trace(&scratch, &["syscalls", "--format", "json", "-i", "sdt.trace"]).exits(0);
    assert_eq!(ours(&ran.stdout), strace(&LS));
}

fn stock_perf_data_agrees_with_strace() {
    let scratch = Scratch::default();
    perf_record(&scratch, &[&["-B", "-e", "raw_syscalls:*", "--"][..], &LS].concat());
    let ran = sdt_trace(&scratch, &["syscalls", "--format", "json", "-i", "perf.data"]).exits(0);
    assert_eq!(ours(&ran.stdout), strace(&LS));
}
