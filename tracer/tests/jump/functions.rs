//! Functions that must jump at their entry and exits, and functions whose exits cannot be listed.

use std::path::Path;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, test};
use sdt_tracer::ElfFile;
use sdt_tracer::internal::{Exit, FunctionFindings, function_findings};

use crate::hits;

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
const ARM_GCC: &str = "aarch64-linux-gnu-gcc";
const ARM_LIBC: &str = "/usr/aarch64-linux-gnu/lib/libc.so.6";

pub(crate) fn tests() -> Vec<Tests> {
    let mut tests = vec![
        test!(the_allocator_of_glibc_jumps).needs(Need::File(LIBC)),
        test!(functions_with_little_room_never_stop),
        test!(a_cold_part_that_only_a_table_reaches_has_its_exits_listed),
    ];
    for (name, libc) in [("x86_64", LIBC), ("aarch64", ARM_LIBC)] {
        let name = format!("a_function_that_switches_stacks_has_no_list_of_exits::{name}");
        tests.push(Tests::one(name, move || stack_switchers(libc)).needs(Need::File(libc)));
    }
    for (compiler, hardening) in [
        ("gcc", "-fcf-protection"),
        ("clang", "-fcf-protection"),
        (ARM_GCC, "-mbranch-protection=standard"),
    ] {
        let name = format!("small_functions_jump::{compiler}");
        tests.push(Tests::one(name, move || small_functions(compiler, hardening)));
    }
    tests.into_iter().map(|it| it.needs(Need::X86_64).needs(Need::Program("nm"))).collect()
}

/// The findings for the functions of `file` that `is_wanted` picks by name. `table` is a flag of `nm`.
fn findings(
    file: &Path,
    table: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<(String, FunctionFindings)> {
    let symbols =
        Command::new("nm").args([table, "--defined-only"]).arg(file).run().exits(0).stdout;
    let symbols = symbols.lines().map(|line| {
        (line[19..].split('@').next().unwrap(), u64::from_str_radix(&line[..16], 16).unwrap())
    });
    let (names, addresses): (Vec<&str>, Vec<u64>) = symbols.filter(|it| is_wanted(it.0)).unzip();
    let found = function_findings(&ElfFile::open(file).unwrap(), &addresses);
    names.into_iter().map(str::to_owned).zip(found).collect()
}

fn never_stops(found: &FunctionFindings) -> bool {
    let only_returns = |exits: &Vec<Exit>| !exits.is_empty() && exits.len() == found.returns.len();
    found.entry.is_ok()
        && found.exits.as_ref().is_ok_and(only_returns)
        && found.returns.iter().all(Result::is_ok)
}

fn small_functions(compiler: &str, hardening: &str) {
    let scratch = Scratch::default();
    for flags in [&["-O0"][..], &["-O2"], &["-O0", hardening], &["-O2", hardening]] {
        let program = scratch.compile(compiler, "c/jump/small.c", flags, "program");
        let all = findings(&program, "--extern-only", |name| name.starts_with("small_"));
        assert_eq!(all.len(), 8);
        for (name, found) in all {
            assert!(never_stops(&found), "{name} with {flags:?}: {found:x?}");
        }
    }
}

fn functions_with_little_room_never_stop() {
    let scratch = Scratch::default();
    let functions = fixture("c/jump/tight.S");
    let program = scratch.compile("gcc", "c/jump/tight.c", &[functions.to_str().unwrap()], "tight");
    let args = ["-e", "fn:tight_*(n: i32), ret:tight_*(n: i32)", "--", program.to_str().unwrap()];
    let (_, expected) = hits("ptrace", &args);
    let (ran, found) = hits("jump", &args);
    assert_eq!(ran.stdout, Command::new(&program).run().exits(0).stdout);
    assert!(found.len() == 1600 && found == expected, "{} hits", found.len());
    assert_eq!(ran.stderr, "");
}

/// That part ends with a tail call to `rare`, and nothing else in its function leads there.
fn a_cold_part_that_only_a_table_reaches_has_its_exits_listed() {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/jump/exits.c", &["-O2"], "program");
    let exits = |wanted: &str| {
        findings(&program, "--extern-only", |name| name == wanted).remove(0).1.exits.unwrap()
    };
    let (all, of_callee) = (exits("switch_with_detached_case"), exits("rare"));
    assert!(all.len() > 1 && all.contains(&of_callee[0]), "{all:x?} lacks {of_callee:x?}");
}

/// `calloc` ends with a tail call to `memset`, which is an IFUNC.
fn the_allocator_of_glibc_jumps() {
    let names = ["malloc", "calloc", "realloc", "free"];
    let all = findings(Path::new(LIBC), "--dynamic", |name| names.contains(&name));
    assert_eq!(all.len(), names.len());
    for (name, found) in all {
        assert!(never_stops(&found), "{name}: {found:x?}");
    }
}

fn stack_switchers(libc: &str) {
    let names = ["swapcontext", "setcontext", "getpid"];
    let all = findings(Path::new(libc), "--dynamic", |name| names.contains(&name));
    assert_eq!(all.len(), names.len());
    for (name, found) in all {
        assert_eq!(found.exits.is_ok(), name == "getpid", "{name}: {found:x?}");
    }
}
