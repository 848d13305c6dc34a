//! The perf back end against stock perf, ptrace against gdb, and the reader against `perf script`.

#[path = "../tests/perf/probed.rs"]
mod probed;

use std::fs;
use std::path::Path;
use std::process::Command;

use probed::Probed;
use sdt_test_support::bench::{self, Row, Unit, medians, seconds};
use sdt_test_support::{Need, Ran, Run, Scratch};

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");
const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";
const GCC: Need = Need::Program("gcc");
const TIME: Need = Need::File("/usr/bin/time");
/// With these, stock perf starts and stops as fast as it can.
const RECORD: &str = "record -B -N --no-bpf-event";
const PAIR: &str = "-e PROVIDER:begin -e PROVIDER:end";

fn compile(scratch: &Scratch) -> std::path::PathBuf {
    scratch.compile("gcc", "c/perf/work.c", &["-O2", "-pthread"], "work")
}

/// A program whose two markers stock perf can record.
fn work() -> Probed {
    let scratch = Scratch::default();
    let program = compile(&scratch);
    let work = Probed::new(scratch, &program, "work");
    work.perf("probe -x probed -a %sdt_PROVIDER:begin -a %sdt_PROVIDER:end").run().exits(0);
    work
}

fn ours(on: &Probed, words: &str) -> Command {
    on.with(Command::new(SDT_TRACE), words)
}

/// The report, and the most bytes that were resident in any one process of the run.
fn measured(on: &Probed, words: &str) -> (serde_json::Value, f64) {
    let mut time = Command::new("/usr/bin/time");
    time.args(["-f", "%M", "-o", "peak", SDT_TRACE]);
    let report = on.with(time, words).run().json();
    let peak = fs::read_to_string(on.scratch.path("peak")).unwrap();
    (report, peak.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0)
}

/// What the program itself measured.
fn hit_seconds(ran: Ran) -> f64 {
    let line = ran.stdout.lines().find_map(|line| line.strip_prefix("hit_ns "));
    let nanos: f64 = line.unwrap_or_else(|| panic!("{ran:?}")).parse().unwrap();
    ran.exits(0);
    nanos / 1e9
}

fn arming() {
    let postgres = Probed::new(Scratch::default(), Path::new(POSTGRES), "postgresql");
    // `perf probe` fails on a few of them, so it is given only those that it takes.
    let file = sdt_tracer::ElfFile::open(POSTGRES).unwrap();
    let mut adds: Vec<String> =
        file.markers().iter().map(|it| format!(" -a %sdt_PROVIDER:{}", it.name)).collect();
    adds.retain(|add| postgres.perf(&format!("probe -x probed{add}")).run().code == Some(0));
    seconds(postgres.perf("probe -d sdt_PROVIDER:*"));
    let mut stock = || {
        let probe = postgres.perf(&format!("probe -x probed{}", adds.concat()));
        let record = postgres.perf(&format!("{RECORD} -o data -e sdt_PROVIDER:* ./probed -V"));
        [probe, record, postgres.perf("probe -d sdt_PROVIDER:*")].map(seconds).iter().sum()
    };
    let words = "record --backend perf -e PROVIDER:* -- ./probed -V";
    let [ours, stock] = medians(3, [&mut || seconds(ours(&postgres, words)), &mut stock]);
    Row::new("Arm and release every PostgreSQL marker", Unit::Seconds, ours)
        .against(format!("perf probe and record, on {} of them", adds.len()), stock)
        .at_most(0.2)
        .print();
}

fn perf_hit() {
    let work = work();
    let words = format!("record --backend perf {PAIR} -- ./probed pairs 100000");
    let stock = format!("{RECORD} -m 16M -o data -e sdt_PROVIDER:* ./probed pairs 100000");
    let mut ours = || hit_seconds(ours(&work, &words).run());
    let [ours, stock] = medians(21, [&mut ours, &mut || hit_seconds(work.perf(&stock).run())]);
    Row::new("A hit's cost to the target, under perf", Unit::Seconds, ours)
        .against("perf record", stock)
        .at_most(1.0)
        .print();
}

fn ptrace_hit() {
    let scratch = Scratch::default();
    compile(&scratch);
    let script = "break -probe-stap work:begin\nbreak -probe-stap work:end\n\
        ignore 1 1000000\nignore 2 1000000\nrun pairs 5000\n";
    scratch.write("script", script);
    let cost = |program: &str, words: &str| {
        hit_seconds(Command::new(program).args(words.split(' ')).current_dir(scratch.dir()).run())
    };
    let mut ours = || cost(SDT_TRACE, "record --backend ptrace -e work:* -- ./work pairs 20000");
    let [ours, gdb] = medians(3, [&mut ours, &mut || cost("gdb", "-nx -batch -x script work")]);
    Row::new("A hit's cost to the target, under ptrace", Unit::Seconds, ours)
        .against("gdb", gdb)
        .print();
}

fn streaming() {
    let words = format!("delay --backend perf --format json {PAIR} -- ./probed pairs 10000000");
    let (report, peak) = measured(&work(), &words);
    let missing = 20e6 - 2.0 * report["rows"][0]["calls"].as_f64().unwrap();
    assert!(missing >= 0.0, "more hits came than were fired");
    Row::new("Stream 20 million hits", Unit::Count("lost"), missing).at_most(0.0).print();
    Row::new("Stream 20 million hits: peak memory", Unit::Bytes, peak).at_most(100e6).print();
}

fn delay(file: &str) -> String {
    format!("delay --format json {PAIR} -i {file}")
}

fn record_pairs(work: &Probed, file: &str, pairs: u64) {
    let words = format!("{RECORD} -m 16M -o {file} -e sdt_PROVIDER:* ./probed pairs {pairs}");
    work.perf(&words).run().exits(0);
    assert_eq!(ours(work, &delay(file)).run().exits(0).json()["rows"][0]["calls"], pairs);
}

fn reading() {
    let work = work();
    record_pairs(&work, "small", 1_000_000);
    let mut ours = || seconds(ours(&work, &delay("small")));
    let [ours, stock] = medians(21, [&mut ours, &mut || seconds(work.perf("script -i small"))]);
    Row::new("`delay` on a perf.data of 2 million events", Unit::Seconds, ours)
        .against("perf script", stock)
        .at_most(1.0 / 25.0)
        .print();
}

fn scaling() {
    let work = work();
    record_pairs(&work, "small", 1_000_000);
    record_pairs(&work, "large", 10_000_000);
    let time = |file: &str| seconds(ours(&work, &delay(file)));
    let [large, small] = medians(3, [&mut || time("large"), &mut || time("small")]);
    Row::new("`delay` on a perf.data of 20 million events", Unit::Seconds, large)
        .against("on 2 million", small)
        .at_most(11.0)
        .print();
    let (_, peak) = measured(&work, &delay("large"));
    Row::new("`delay` on 20 million events: peak memory", Unit::Bytes, peak).at_most(150e6).print();
}

fn main() {
    bench::run("arming", &[Need::StockPerf, Need::File(POSTGRES)], arming);
    bench::run("perf hit", &[Need::StockPerf, GCC], perf_hit);
    bench::run("ptrace hit", &[GCC, Need::Program("gdb")], ptrace_hit);
    bench::run("streaming", &[Need::StockPerf, GCC, TIME], streaming);
    bench::run("reading", &[Need::StockPerf, GCC], reading);
    bench::run("scaling", &[Need::StockPerf, GCC, TIME], scaling);
}
