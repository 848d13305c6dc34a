//! The cost of tracing a recursive fib(30), against uftrace, LTTng and uprobes.
//!
//! The program times itself, so each cost a call is what the program sees, less its untraced time.

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use common::{Lttng, bytes, command, unprivileged};
use sdt_test_support::bench::{self, Row, Unit};
use sdt_test_support::{Need, Run, Scratch};

const CALLS: f64 = 2_692_537.0;

fn build(scratch: &Scratch) {
    scratch.compile("gcc", "c/calls/fib.c", &["-O2", "-finstrument-functions"], "fib");
}

/// Seconds a call, by the program's own clock. Our exit status shows that nothing was dropped.
fn per_call(mut command: Command) -> f64 {
    let own = command.run().exits(0).json();
    own["ns"].as_f64().unwrap() / 1e9 / own["calls"].as_f64().unwrap()
}

fn against_uftrace() {
    let scratch = Scratch::default();
    build(&scratch);
    let run = |line: &str| command(&scratch, line);
    let [bare, ours, theirs] = bench::medians(
        7,
        [
            &mut || per_call(run("./fib 30")),
            &mut || per_call(run("sdt-trace record --instrument fast -- ./fib 30")),
            &mut || per_call(run("uftrace record --no-libcall --no-event ./fib 30")),
        ],
    );
    let row = Row::new("A call traced in fast mode", Unit::Seconds, ours - bare);
    row.against("uftrace record", theirs - bare).at_most(0.5).print();
    let [ours, theirs] =
        ["sdt.trace", "uftrace.data"].map(|name| bytes(&scratch.path(name)) / CALLS);
    let row = Row::new("A call stored in fast mode", Unit::Bytes, ours);
    row.against("uftrace record", theirs).at_most(16.0 / theirs).print();
    let [ours, theirs] = bench::medians(
        5,
        [&mut || bench::seconds(run("sdt-trace calls -i sdt.trace")), &mut || {
            bench::seconds(run("uftrace report"))
        }],
    );
    let row = Row::new("Report on 2.7 million calls", Unit::Seconds, ours);
    row.against("uftrace report", theirs).at_most(1.0 / 3.0).print();
}

const UNMODIFIED: &str = "A call with its return, in an unmodified binary, without root";

/// Builds fib with no hooks, in a directory where any user can run a copy of the tracer.
fn build_unmodified(scratch: &Scratch) {
    scratch.compile("gcc", "c/calls/fib.c", &["-O2", "-fno-optimize-sibling-calls"], "fib");
    fs::copy(env!("CARGO_BIN_EXE_sdt-trace"), scratch.path("tracer")).unwrap();
    fs::set_permissions(scratch.dir(), Permissions::from_mode(0o777)).unwrap();
}

fn with_jumps(scratch: &Scratch, subcommand: &str) -> f64 {
    let user = unprivileged();
    per_call(command(
        scratch,
        &format!("{user}./tracer {subcommand} --backend jump -e fn:fib -e ret:fib -- ./fib 30"),
    ))
}

fn jumps_against_uftrace() {
    let scratch = Scratch::default();
    build_unmodified(&scratch);
    let run = |line: &str| command(&scratch, line);
    let [bare, ours, held, live, theirs] = bench::medians(
        7,
        [
            &mut || per_call(run("./fib 30")),
            &mut || with_jumps(&scratch, "record"),
            &mut || with_jumps(&scratch, "record -m 256M"),
            &mut || with_jumps(&scratch, "calls -o /dev/null"),
            &mut || per_call(run("uftrace record --no-libcall --no-event -P fib ./fib 30")),
        ],
    );
    let row = Row::new(UNMODIFIED, Unit::Seconds, ours - bare);
    row.against("uftrace record -P", theirs - bare).at_most(0.75).print();
    // With the default ring, a program that does nothing but call goes at the reader's pace.
    let row =
        Row::new("The same, with a ring that holds the whole run", Unit::Seconds, held - bare);
    row.at_most(100e-9).print();
    Row::new("The same, with a live call tree and the default ring", Unit::Seconds, live - bare)
        .print();
}

/// Both sides record the same burst, into a buffer that holds it. perf would drop a longer flood.
/// Its cost depends on whether the kernel single-steps a function's first instruction, or emulates it.
fn jumps_against_perf() {
    let scratch = Scratch::default();
    build_unmodified(&scratch);
    scratch.compile("gcc", "c/cost/loops.c", &["-O2"], "loops");
    let of_loop = |mut command: Command| {
        let printed = command.run().exits(0).stdout;
        printed.trim().strip_prefix("round_ns ").unwrap().parse::<f64>().unwrap() / 1e9
    };
    let cases = [
        ("single-steps", "add", "./loops calls 150000", of_loop as fn(Command) -> f64),
        ("emulates", "fib", "./fib 24", per_call),
    ];
    for (how, function, program, seconds) in cases {
        let run = |line: &str| seconds(command(&scratch, line));
        let burst = |user: &str, backend: &str| {
            let flags = format!("-m 64M --backend {backend} -e fn:{function},ret:{function}");
            run(&format!("{user}./tracer record -o {backend}.trace {flags} -- {program}"))
        };
        let [bare, ours, theirs] = bench::medians(
            7,
            [&mut || run(program), &mut || burst(unprivileged(), "jump"), &mut || {
                burst("", "perf")
            }],
        );
        let title = format!("A burst of such calls, where the kernel {how} the first instruction");
        let row = Row::new(title, Unit::Seconds, ours - bare);
        row.against("under perf", theirs - bare).at_most(0.01).print();
    }
}

fn against_lttng() {
    let scratch = Scratch::default();
    build(&scratch);
    let lttng = Lttng::start(&scratch);
    // A dropped call costs less than a kept one, so such a run must show.
    let mut lossy: f64 = 0.0;
    let mut verbose = || {
        let ran = command(&scratch, "sdt-trace record --instrument verbose -- ./fib 30").run();
        lossy += f64::from(ran.code != Some(0));
        ran.json()["ns"].as_f64().unwrap() / 1e9 / CALLS
    };
    let mut theirs = || {
        let line = "env LD_PRELOAD=liblttng-ust-cyg-profile.so.1 ./fib 30";
        let ran = lttng.record("lttng_ust_cyg_profile:*", CALLS, line).exits(0);
        ran.json()["ns"].as_f64().unwrap() / 1e9 / CALLS
    };
    let [bare, ours, theirs] = bench::medians(
        5,
        [&mut || per_call(command(&scratch, "./fib 30")), &mut verbose, &mut theirs],
    );
    let row = Row::new("A call traced in verbose mode", Unit::Seconds, ours - bare);
    row.against("LTTng's verbose library", theirs - bare).at_most(0.35).print();
    Row::new("Of those runs, with dropped calls", Unit::Count("runs"), lossy).at_most(0.0).print();
}

fn memory() {
    let scratch = Scratch::default();
    build(&scratch);
    let [small, large] = [33, 38].map(|n| {
        let line = format!("time -f %M -o peak sdt-trace calls --instrument fast -- ./fib {n}");
        command(&scratch, &line).run().exits(0);
        fs::read_to_string(scratch.path("peak")).unwrap().trim().parse::<f64>().unwrap() * 1024.0
    });
    let row = Row::new("Peak memory for a live tree of 126 million calls", Unit::Bytes, large);
    row.against("11 million calls", small).at_most(1.25).print();
}

fn main() {
    bench::run("calls-fast", &[Need::Program("uftrace")], against_uftrace);
    bench::run(
        "calls-jump-uftrace",
        &[Need::Jump, Need::Program("uftrace")],
        jumps_against_uftrace,
    );
    bench::run("calls-jump-perf", &[Need::Jump, Need::Perf], jumps_against_perf);
    bench::run("calls-verbose", &[Need::Program("lttng-sessiond")], against_lttng);
    bench::run("calls-memory", &[Need::Program("time")], memory);
}
