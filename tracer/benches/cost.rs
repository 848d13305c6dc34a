//! The cost that a report prints, against what the target's own clock shows.

use std::process::Command;

use sdt_test_support::bench::{self, Row, Unit, medians};
use sdt_test_support::{Need, Ran, Run, Scratch};
use serde_json::Value as Json;

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");

/// Runs `sdt-trace` with `args`, which are split at spaces. Returns its JSON report too.
fn report(scratch: &Scratch, args: &str) -> (Ran, Json) {
    let ran = Command::new(SDT_TRACE).args(args.split(' ')).current_dir(scratch.dir()).run();
    let json = std::fs::read(scratch.path("report")).unwrap();
    (ran.exits(0), serde_json::from_slice(&json).unwrap())
}

/// The time that the target printed after `key`, in seconds.
fn own_clock(output: &str, key: &str) -> f64 {
    let line = output.lines().find_map(|line| line.strip_prefix(key));
    line.unwrap_or_else(|| panic!("{output}")).trim().parse::<f64>().unwrap() / 1e9
}

fn printed_cost(backend: &str, count: u32) {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/cost/loops.c", &["-O2"], "loops");
    let cases = [
        ("a marker", "markers", "--cycle -e t:hit", &["marker_ns"][..]),
        ("a call with its return", "calls", "-e fn:add -e ret:add", &["entry_ns", "return_ns"]),
    ];
    for (title, what, events, keys) in cases {
        let args = format!(
            "delay --format json -o report -m 16M --backend {backend} {events} -- ./loops {what} {count}"
        );
        let printed = |costs: &Json| -> f64 {
            keys.iter().map(|&key| costs[key].as_f64().unwrap() / 1e9).sum()
        };
        let [printed, own] = medians(
            5,
            [&mut || printed(&report(&scratch, &args).1["hit_costs"]), &mut || {
                own_clock(&report(&scratch, &args).0.stdout, "round_ns")
            }],
        );
        // The target is on a ratio's upper side, so the larger of the two figures comes first.
        let mut sides = [("as printed", printed), ("by the target's clock", own)];
        sides.sort_by(|a, b| b.1.total_cmp(&a.1));
        let [(larger, more), (smaller, less)] = sides;
        Row::new(format!("The cost of {title} under {backend}, {larger}"), Unit::Seconds, more)
            .against(smaller, less)
            .at_most(2.0)
            .print();
    }
}

/// With default flags, a function of some 25 µs, beside another that makes 100 hits.
fn ranking() {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/cost/ranking.c", &["-O2"], "ranking");
    let events = "-e fn:outer,fn:leaf,fn:heavy -e ret:outer,ret:leaf,ret:heavy";
    let args = format!("calls --format json -o report {events} -- ./ranking 1000 20000");
    let (ran, report) = report(&scratch, &args);
    let first = &report["functions"][0];
    assert_eq!(first["name"], "heavy");
    let reported = first["p50_ns"].as_f64().unwrap() / 1e9;
    let own = own_clock(&ran.stderr, "heavy_ns");
    Row::new("The heaviest function, by the target's clock", Unit::Seconds, own)
        .against("as `calls` reports it", reported)
        .at_most(1.1)
        .print();
}

fn main() {
    let gcc = Need::SdtHeader;
    bench::run("cost jump", &[Need::Jump, gcc], || printed_cost("jump", 200_000));
    bench::run("cost perf", &[Need::Perf, gcc], || printed_cost("perf", 20_000));
    bench::run("cost ptrace", &[gcc], || printed_cost("ptrace", 3_000));
    bench::run("cost ranking", &[Need::Jump, gcc], ranking);
}
