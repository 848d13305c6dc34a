//! The jump back end on generated code, and on programs that others built.

mod assembly;
mod cases;
mod exits;
mod functions;
mod generated;
mod labels;
mod languages;
mod oracle;
mod real;
mod whole_programs;

use std::path::Path;
use std::process::{Command, ExitCode};

use sdt_test_support::{Need, Ran, Run, Scratch, run};
use serde_json::{Value as Json, json};

fn main() -> ExitCode {
    let tests =
        [cases::tests(), functions::tests(), generated::tests(), oracle::tests(), real::tests()]
            .into_iter()
            .flatten();
    run(tests.chain(whole_programs::tests()).map(|test| test.needs(Need::Jump)))
}

fn sdt_trace(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sdt-trace"));
    command.args(args);
    command
}

/// For each site of `file`: its marker's name, and whether it can take a jump.
fn sites(file: impl AsRef<Path>) -> Vec<(String, bool)> {
    let listing = sdt_trace(&["list", "--format=json"]).arg(file.as_ref()).run().exits(0).json();
    let mut sites = Vec::new();
    for marker in listing["files"][0]["markers"].as_array().unwrap() {
        for site in marker["sites"].as_array().unwrap() {
            sites.push((marker["name"].as_str().unwrap().to_owned(), site["jump"] == true));
        }
    }
    sites
}

/// Runs `script` with `args`, which must be complete. Returns the name and arguments of each hit.
fn hits(backend: &str, args: &[&str]) -> (Ran, Vec<Json>) {
    let scratch = Scratch::default();
    let output = scratch.path("hits");
    let own = ["script", "--format=jsonl", "--backend", backend, "-o", output.to_str().unwrap()];
    let ran = sdt_trace(&own).args(args).env("PYTHONHASHSEED", "0").run().exits(0);
    let lines = std::fs::read_to_string(output).unwrap();
    let lines = lines.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    let hits = lines.filter(|line| line["event"].is_string());
    (ran, hits.map(|hit| json!([hit["event"], hit["args"]])).collect())
}
