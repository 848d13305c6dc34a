//! Markers in files: every emitter, linker, operand form and odd note, listed and captured.

mod argument;
mod dwarf;
mod emitters;
mod evloop_page;
mod foreign;
#[cfg_attr(target_arch = "x86_64", path = "forms_x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "forms_aarch64.rs")]
mod forms;
mod generate;
mod linkers;
mod listing;
mod notes;
mod operands;
mod readelf;
mod verify;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use sdt_test_support::{Need, Scratch, fixture, run};

static SCRATCH: OnceLock<Scratch> = OnceLock::new();

/// One directory for all tests, so that both back ends trace what is built once.
fn scratch() -> &'static Scratch {
    SCRATCH.get_or_init(Scratch::default)
}

fn source(name: &str) -> String {
    text(&fixture("c/files").join(name)).to_owned()
}

fn text(path: &Path) -> &str {
    path.to_str().expect("test paths are UTF-8")
}

fn sdt_trace(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sdt-trace"));
    command.args(args);
    command
}

const GCC: Need = Need::Program("gcc");
const CLANG: Need = Need::Program("clang");
const SDT_H: Need = Need::SdtHeader;

fn main() -> ExitCode {
    let tests = [
        linkers::tests(),
        emitters::tests(),
        dwarf::tests(),
        operands::tests(),
        notes::tests(),
        foreign::tests(),
        listing::tests(),
        evloop_page::tests(),
    ];
    let code = run(tests.into_iter().flatten().map(|test| test.needs(Need::Program("readelf"))));
    // A static is never dropped.
    if let Some(scratch) = SCRATCH.get() {
        std::fs::remove_dir_all(scratch.dir()).expect("cannot remove the scratch directory");
    }
    code
}
