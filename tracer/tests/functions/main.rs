//! Which code a function's name stands for, and how an address gets its name.

mod arguments;
mod counts;
mod names;

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitCode};

use sdt_test_support::{Ran, Run, Scratch};
use serde_json::Value as Json;

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");

/// A program of `fixtures/c/functions`, as `app` in a directory of its own.
fn build(compiler: &str, source: &str, flags: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    scratch.compile(compiler, Path::new("c/functions").join(source), flags, "app");
    scratch
}

fn run_in(scratch: &Scratch, program: &str, args: &[impl AsRef<OsStr>]) -> Ran {
    Command::new(program).args(args).current_dir(scratch.dir()).run()
}

/// Runs `sdt-trace script ARGS…` in `scratch`, and returns the hits too.
fn script(scratch: &Scratch, backend: &str, args: &[&str]) -> (Ran, Vec<Json>) {
    let output = scratch.write("hits", "");
    let own = ["script", "--backend", backend, "--format=jsonl", "-o", "hits"];
    let ran = run_in(scratch, SDT_TRACE, &[&own, args].concat());
    assert!(!ran.stderr.contains("note: the command"), "{ran:?}");
    let lines = std::fs::read_to_string(output).unwrap();
    let lines = lines.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    (ran, lines.filter(|line| line["event"].is_string()).collect())
}

fn trace(scratch: &Scratch, backend: &str, events: &str) -> (Ran, Vec<Json>) {
    script(scratch, backend, &["-e", events, "--", "./app"])
}

fn count(hits: &[Json], event: &str) -> usize {
    hits.iter().filter(|hit| hit["event"] == event).count()
}

fn main() -> ExitCode {
    sdt_test_support::run(
        [arguments::tests(), counts::tests(), names::tests()].into_iter().flatten(),
    )
}
