//! Hits with stacks against perf's, and `alloc` against heaptrack.

use std::fs;
use std::process::Command;

use sdt_test_support::bench::{self, Row, Unit, medians, seconds};
use sdt_test_support::{Need, Run, Scratch, fixture};

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");
const PYTHON: &str = "/usr/bin/python3.11";

/// What the program itself measured. Our exit status shows that no hit was lost.
fn hit_cost() {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/jump/deep.c", &["-O2"], "deep");
    let hit_seconds = |backend: &str, hits: &str| {
        let mut count = Command::new(SDT_TRACE);
        // The buffer holds the whole burst.
        count.args(["count", "--stack", "-e", "deep:hit", "-m", "64M", "--backend", backend, "--"]);
        let ran = count.arg(&program).arg(hits).run().exits(0);
        let nanos = ran.stdout.lines().find_map(|line| line.strip_prefix("hit_ns ")).unwrap();
        nanos.parse::<f64>().unwrap() / 1e9
    };
    let [jump, perf] =
        medians(11, [&mut || hit_seconds("jump", "100000"), &mut || hit_seconds("perf", "1500")]);
    Row::new("A hit with a stack of 30 frames, under jump", Unit::Seconds, jump)
        .against("under perf", perf)
        .print();
}

/// Runs Python under `tracer`, with every object taken from `malloc`.
fn python_under(scratch: &Scratch, tracer: &[&str]) -> Command {
    let mut command = Command::new(tracer[0]);
    command.args(&tracer[1..]).arg(PYTHON).arg(fixture("python/allocate.py"));
    command.env("PYTHONMALLOC", "malloc").env("PYTHONHASHSEED", "0").current_dir(scratch.dir());
    command
}

fn against_heaptrack() {
    let scratch = Scratch::default();
    let alloc = || python_under(&scratch, &[SDT_TRACE, "alloc", "--"]);
    let heaptrack = || python_under(&scratch, &["heaptrack", "-o", "heap"]);
    let [ours, theirs] = medians(7, [&mut || seconds(alloc()), &mut || seconds(heaptrack())]);
    let row = Row::new("`alloc` on Python, with its report", Unit::Seconds, ours);
    row.against("heaptrack, without its report", theirs).at_most(1.5).print();

    let measured = ["time", "-f%M", "-opeak", SDT_TRACE, "alloc", "--format=json", "--top=1", "--"];
    let report = python_under(&scratch, &measured).run().exits(0).json();
    let ours = report["allocated_objects"].as_f64().unwrap();
    let stats = heaptrack().run().exits(0).stderr;
    let theirs = stats.lines().find_map(|line| line.trim().strip_prefix("allocations:"));
    let theirs: f64 = theirs.expect(&stats).trim().parse().unwrap();
    Row::new("Difference in the count of allocations", Unit::Count("calls"), (ours - theirs).abs())
        .against("heaptrack's count", theirs)
        .at_most(0.02)
        .print();
    let kibibytes: f64 = fs::read_to_string(scratch.path("peak")).unwrap().trim().parse().unwrap();
    Row::new("Peak memory of that `alloc`", Unit::Bytes, kibibytes * 1024.0).at_most(500e6).print();
}

fn main() {
    bench::run("stacks-hit", &[Need::Jump, Need::Perf], hit_cost);
    let needs = [Need::Jump, Need::Program("heaptrack"), Need::Program("time"), Need::File(PYTHON)];
    bench::run("stacks-alloc", &needs, against_heaptrack);
}
