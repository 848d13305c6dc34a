//! System calls, lock waits and source lines: `trace`, `syscalls`, `locks` and `--srcline`.

mod counts;
mod live;
mod locks;
mod reports;
mod signals;
mod symbols;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use sdt_test_support::{Need, Ran, Run, Scratch, stock_perf};
use serde_json::Value as Json;

const SDT_TRACE: &str = env!("CARGO_BIN_EXE_sdt-trace");

/// Holds the programs that several tests share. `main` owns it, so that it is removed.
static SHARED: OnceLock<PathBuf> = OnceLock::new();

/// `sdt-trace ARGS…`, run in `scratch`.
fn sdt_trace(scratch: &Scratch, args: &[&str]) -> Ran {
    Command::new(SDT_TRACE).args(args).current_dir(scratch.dir()).run()
}

/// The report of `sdt-trace ARGS…` on a complete run of `command`.
fn traced(backend: &str, args: &[&str], command: &[&str]) -> String {
    let scratch = Scratch::default();
    let flags = ["--backend", backend, "-o", "report", "--"];
    sdt_trace(&scratch, &[args, &flags, command].concat()).exits(0);
    fs::read_to_string(scratch.path("report")).unwrap()
}

fn rows(report: &str) -> Vec<Json> {
    let report: Json = serde_json::from_str(report).unwrap();
    assert_eq!(report["complete"], true, "{report}");
    report["rows"].as_array().unwrap().clone()
}

/// Stock `perf record ARGS…`, which writes `perf.data`.
fn perf_record(scratch: &Scratch, args: &[&str]) {
    let perf = ["record", "-N", "--no-bpf-event", "-o", "perf.data"];
    stock_perf().args(perf).args(args).current_dir(scratch.dir()).run().exits(0);
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn build_shared(name: &str, flags: &[&str]) -> String {
    Need::SdtHeader.require();
    let program = SHARED.get().unwrap().join(name);
    let source = sdt_test_support::fixture(&format!("c/system/{name}.c"));
    Command::new("gcc").arg(source).args(flags).arg("-o").arg(&program).run().exits(0);
    text(&program).to_owned()
}

/// Flags for a program with no C library.
const BARE: [&str; 3] = ["-static", "-nostdlib", "-fno-stack-protector"];

fn named() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| build_shared("named", &BARE))
}

fn threads() -> &'static str {
    static BUILT: OnceLock<String> = OnceLock::new();
    BUILT.get_or_init(|| build_shared("threads", &["-pthread"]))
}

fn main() -> ExitCode {
    let shared = Scratch::default();
    SHARED.get_or_init(|| shared.dir().to_owned());
    let topics = [
        counts::tests(),
        live::tests(),
        locks::tests(),
        reports::tests(),
        signals::tests(),
        symbols::tests(),
    ];
    sdt_test_support::run(topics.into_iter().flatten())
}
