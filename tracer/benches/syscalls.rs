//! `trace` to a file against `strace -f` and `perf trace`, on 200,000 system calls.

use std::fs;
use std::process::Command;

use sdt_test_support::bench::{self, Row, Unit, seconds};
use sdt_test_support::{Need, Scratch, stock_perf};

/// A read and a write for each byte.
const WORK: [&str; 5] = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=100000"];
const CALLS: usize = 200_000;

fn main() {
    bench::run("trace", &[Need::Perf, Need::StockPerf, Need::Program("strace")], || {
        let scratch = Scratch::default();
        let time = |mut command: Command, args: &[&str]| {
            // Nobody pays for removing the file of the run before.
            let _ = fs::remove_file(scratch.path("calls"));
            command.args(args).args(["-o", "calls", "--"]).args(WORK);
            seconds(command.current_dir(scratch.dir()))
        };
        let mut lost = 0;
        let mut ours = || {
            let took = time(
                Command::new(env!("CARGO_BIN_EXE_sdt-trace")),
                &["trace", "--backend", "perf"],
            );
            let calls = fs::read_to_string(scratch.path("calls")).unwrap();
            // dd ends its summary, on descriptor 2, with a write of one byte too.
            let is_work = |line: &&str| line.ends_with("count: 1) = 1") && !line.contains("fd: 2,");
            let seen = calls.lines().filter(is_work).count();
            lost += CALLS.checked_sub(seen).expect("more calls came than were made");
            took
        };
        let mut strace = || time(Command::new("strace"), &["-f"]);
        let mut perf = || time(stock_perf(), &["trace"]);
        let [ours, strace, perf] = bench::medians(7, [&mut ours, &mut strace, &mut perf]);
        let row = || Row::new("`trace` 200,000 system calls to a file", Unit::Seconds, ours);
        row().against("strace -f", strace).at_most(0.2).print();
        row().against("perf trace", perf).print();
        Row::new("Lost in those runs", Unit::Count("calls"), lost as f64).at_most(0.0).print();
    });
}
