//! Programs with every function armed, in their libraries and their loader too.

use std::collections::BTreeMap;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, rounds, test};
use serde_json::Value as Json;

use crate::sdt_trace;

const PYTHON: &str = "/usr/bin/python3.11";

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(python_runs_as_untraced).needs(Need::File(PYTHON)),
        test!(pythons_counts_are_those_of_ptrace).needs(Need::File(PYTHON)),
        test!(cpp_that_throws_runs_as_untraced_with_the_counts_of_ptrace),
        test!(rust_that_panics_runs_as_untraced_with_the_counts_of_ptrace),
    ]
}

/// Counts every entry and return. The program must print what it does untraced.
fn counts(backend: &str, command: &[&str]) -> BTreeMap<String, u64> {
    let untraced = Command::new(command[0]).args(&command[1..]).run().exits(0);
    let scratch = Scratch::default();
    let output = scratch.path("counts");
    let mut tracer =
        sdt_trace(&["count", "--format=json", "-e", "fn:*, ret:*", "--backend", backend]);
    let ran =
        tracer.arg("-o").arg(&output).arg("--").args(command).env("PYTHONHASHSEED", "0").run();
    assert_eq!(ran.stdout, untraced.stdout, "{}", ran.stderr);
    let report: Json = serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap();
    assert!(!ran.stderr.contains("the command") && report["lost"] == 0, "{}", ran.stderr);
    // The C library has functions that the loader picks, and one whose first instruction is in a
    // loop. `_start` has no return address. Indirect tail calls can lead back to a function.
    // Rust folds identical functions.
    let causes = ["(IFUNC)", "first instruction", "ret:_start", "entered again", "were folded"];
    let is_expected = |gap: &Json| causes.iter().any(|it| gap.to_string().contains(it));
    assert!(report["gaps"].as_array().unwrap().iter().all(is_expected), "{}", ran.stderr);
    assert_eq!(report["distorted"], backend == "ptrace");
    let count =
        |row: &Json| (row["event"].as_str().unwrap().to_owned(), row["count"].as_u64().unwrap());
    report["rows"].as_array().unwrap().iter().map(count).collect()
}

#[track_caller]
fn assert_counts_are_those_of_ptrace(command: &[&str], at_least: u64) {
    let [found, expected] = ["jump", "ptrace"].map(|backend| counts(backend, command));
    let differs = |event: &&String| found.get(*event) != expected.get(*event);
    let events = found.keys().chain(expected.keys()).filter(differs);
    let wrong: Vec<_> = events.map(|it| (it, found.get(it), expected.get(it))).collect();
    assert_eq!(wrong, []);
    let total: u64 = found.values().sum();
    assert!(total >= at_least, "{total} hits");
}

fn python_runs_as_untraced() {
    let code = "
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def halves(n):
    while n:
        yield n
        n //= 2
try: {}[fib(10)]
except KeyError as error: print(repr(error), sorted(map(str, halves(fib(12)))))
";
    let imports = "
import json, re, subprocess, threading
worker = threading.Thread(target=lambda: print(json.dumps(re.findall('a+', 'banaana'))))
worker.start(); worker.join()
print(subprocess.check_output(['echo', 'child']))
";
    let code = [code, imports][..rounds(1, 2)].concat();
    let counts = counts("jump", &[PYTHON, "-S", "-c", &code]);
    assert!(counts["fn:PyObject_Repr"] > 0);
    assert_eq!(counts["ret:PyObject_Repr"], counts["fn:PyObject_Repr"]);
}

fn pythons_counts_are_those_of_ptrace() {
    // Starting the interpreter takes ptrace many seconds, and reading its options does not.
    let inputs = [&[PYTHON, "--help"][..], &[PYTHON, "-S", "-c", "print(6 * 7)"]];
    for command in &inputs[..rounds(1, 2)] {
        assert_counts_are_those_of_ptrace(command, 1000);
    }
}

fn assert_runs_as_untraced(compiler: &str, source: &str, flags: &[&str]) {
    let scratch = Scratch::default();
    let program = scratch.compile(compiler, source, flags, "program");
    let program = program.to_str().unwrap();
    assert_counts_are_those_of_ptrace(&[program, &rounds(4, 40).to_string()], 1000);
}

fn cpp_that_throws_runs_as_untraced_with_the_counts_of_ptrace() {
    assert_runs_as_untraced("g++", "c/jump/throws.cc", &["-O2"]);
}

fn rust_that_panics_runs_as_untraced_with_the_counts_of_ptrace() {
    assert_runs_as_untraced("rustc", "c/jump/panics.rs", &["-O", "--edition=2024"]);
}
