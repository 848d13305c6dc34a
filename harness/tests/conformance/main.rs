//! `sdt-check` and the library, on real programs.

mod adoption;
mod builds;
mod clocks;
mod conventions;
mod docs;
mod evloop;
mod fields;
mod init;
mod input;
mod isolation;
mod lint;
mod model;
mod mutations;
mod outputs;
mod proof;
mod providers;
mod readme;
mod real;
mod released;
mod rules;
mod servers;
mod settings;
mod snapshots;
mod types;
mod verdicts;
mod words;

use std::path::Path;
use std::process::{Command, ExitCode};

use sdt_harness::Backend;
use sdt_test_support::{Need, Ran, Run, Scratch, fixture, for_this_machine};
use serde_json::Value as Json;

const SDT_CHECK: &str = env!("CARGO_BIN_EXE_sdt-check");

fn main() -> ExitCode {
    let topics = [
        real::tests,
        mutations::tests,
        evloop::tests,
        isolation::tests,
        clocks::tests,
        rules::tests,
        released::tests,
        proof::tests,
        verdicts::tests,
        types::tests,
        fields::tests,
        outputs::tests,
        model::tests,
        servers::tests,
        providers::tests,
        settings::tests,
        snapshots::tests,
        adoption::tests,
        builds::tests,
        init::tests,
        docs::tests,
        readme::tests,
        lint::tests,
        input::tests,
        conventions::tests,
    ];
    sdt_test_support::run(topics.into_iter().flat_map(|tests| tests()))
}

fn sdt_check(subcommand: &str, file: impl AsRef<Path>) -> Command {
    let mut command = Command::new(SDT_CHECK);
    command.arg(subcommand).arg(file.as_ref());
    command
}

/// `sdt-check run`, in JSON. Scenarios mostly wait, so many run at once.
fn run(contract: impl AsRef<Path>, backend: &str) -> Command {
    let mut command = sdt_check("run", contract);
    command.args(["--backend", backend, "--format", "json", "--jobs", "8"]);
    command
}

fn backend(name: &str) -> Backend {
    sdt_tracer::internal::backend_named(name).unwrap()
}

fn findings(ran: &Ran) -> Vec<Json> {
    ran.json()["reports"][0]["findings"].as_array().unwrap().clone()
}

/// The codes of the findings that `keep` accepts, sorted, each once.
fn codes_where(ran: &Ran, keep: impl Fn(&Json) -> bool) -> String {
    let kept = findings(ran).into_iter().filter(keep);
    let codes = kept.map(|finding| finding["code"].as_str().unwrap().to_owned());
    Vec::from_iter(codes.collect::<std::collections::BTreeSet<_>>()).join(" ")
}

/// Whether a test with no interest in isolation should see this finding.
fn matters(finding: &Json) -> bool {
    finding["code"] != "no-namespaces"
}

fn codes(ran: &Ran) -> String {
    codes_where(ran, matters)
}

fn codes_of(ran: &Ran, scenario: &str) -> String {
    codes_where(ran, |finding| finding["scenario"] == scenario && matters(finding))
}

/// A scratch directory that holds `app`, built from this C text.
fn app(source: &str, flags: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    let source = scratch.write("app.c", format!("#include <sys/sdt.h>\n{source}"));
    scratch.compile("gcc", source, flags, "app");
    scratch
}

/// A scratch directory that holds `shop`, the good program of the mutation suite.
fn shop() -> Scratch {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/check/shop.c", &[], "shop");
    scratch
}

/// A scratch directory that holds the server `store`, built with `flags`, and its contract's files.
fn store(flags: &[&str]) -> Scratch {
    Need::Program("dtrace").require();
    let scratch = Scratch::default();
    for name in ["store.d", "store.toml", "store.snap"] {
        std::fs::copy(fixture("c/check").join(name), scratch.path(name)).unwrap();
    }
    scratch.shell(SDT_CHECK, "dtrace -h -s store.d; dtrace -G -s store.d").run().exits(0);
    scratch.compile("gcc", "c/check/store.c", &[&["-I.", "store.o"], flags].concat(), "store");
    scratch
}

/// `sdt-check run` in `scratch`, on a contract with this text, and with `${build}` set.
fn run_text(scratch: &Scratch, text: &str, backend: &str) -> Command {
    scratch.write("c.toml", text);
    let mut command = run("c.toml", backend);
    command.args(text.contains("${build}").then_some("-Dbuild=.")).current_dir(scratch.dir());
    command
}

/// Writes `out`: `file` with the instruction at the first site of `marker` overwritten.
fn overwrite_nop(scratch: &Scratch, file: &Path, marker: &str, out: &str) -> std::path::PathBuf {
    let elf = sdt_tracer::ElfFile::open(file).unwrap();
    let site = elf.sites().iter().find(|site| site.marker() == marker).unwrap();
    let mut bytes = std::fs::read(file).unwrap();
    // `clc` and `yield` are as harmless as the nop.
    bytes[site.file_offset.unwrap().0 as usize] = for_this_machine(0xf8, 0x3f);
    scratch.write_executable(out, bytes)
}

fn objcopy(flag: &str, from: &Path, to: &Path) {
    Command::new("objcopy").arg(flag).args([from, to]).run().exits(0);
}
