//! What a round of `sdt-trace bench` adds to a small program, and what past rounds cost in memory.

use std::process::Command;

use nix::sys::resource::{UsageWho, getrusage};
use sdt_test_support::bench::{self, Row, Unit, seconds};
use sdt_test_support::{Need, Scratch};

const ROUNDS: u32 = 20;

fn main() {
    bench::run("rounds", &[Need::SdtHeader, Need::Jump], || {
        let scratch = Scratch::default();
        let build = |name: &str, spans: &str| {
            let flags = ["-O2", &format!("-DSPANS={spans}")];
            scratch.compile("gcc", "c/analyses/work.c", &flags, name)
        };
        let small = build("small", "500");
        let time = |rounds: u32, commands: &[&str]| {
            let mut bench = Command::new(env!("CARGO_BIN_EXE_sdt-trace"));
            bench.args(["bench", "-e", "t:a", "-e", "t:b", "--warmup", "0", "--runs"]);
            seconds(bench.arg(rounds.to_string()).args(commands).current_dir(scratch.dir()))
        };
        let mut traced = || time(ROUNDS, &["./small 1000"; 2]) / f64::from(2 * ROUNDS);
        let mut alone = || seconds(Command::new(&small).arg("1000"));
        let [traced, alone] = bench::medians(5, [&mut traced, &mut alone]);
        Row::new(
            "Time that a round of `bench` adds, for each command",
            Unit::Seconds,
            traced - alone,
        )
        .at_most(0.05)
        .print();

        // The kernel keeps the largest peak of all children, so the shorter series comes first.
        build("large", "400000");
        let peak = |rounds: u32| {
            // The ring holds a whole run. A full one would distort it, and end in status 1.
            time(rounds, &["-m", "64M", "./large 1"]);
            1024.0 * getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as f64
        };
        let few = peak(4);
        Row::new("Peak memory of `bench`, 40 rounds of 400,000 spans", Unit::Bytes, peak(40))
            .against("4 rounds", few)
            .at_most(1.25)
            .print();
    });
}
