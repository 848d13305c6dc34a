//! Seeded programs with awkward code around their sites. Under jump, their output is that of an
//! untraced run, and their hits are those of a run under ptrace.

use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdt_test_support::{
    IS_X86_64, Need, Run, Scratch, Tests, fixture, for_this_machine, rounds, test,
};

use crate::{assembly, hits, languages, sites};

const CALLS: &str = "fn:generated*(x: u32, y: u32), ret:generated*(y: u32), fn:opaque*(x: u32), ret:opaque*(x: u32)";

pub(crate) fn tests() -> Vec<Tests> {
    let compiled = [("gcc", "c"), ("clang", "c"), ("g++", "cc"), ("clang++", "cc")].map(
        |(compiler, extension)| {
            Tests::one(format!("compiled_code_runs_as_untraced::{compiler}"), move || {
                compiled_code(compiler, extension)
            })
            .needs(Need::Program(compiler))
        },
    );
    let mut tests = vec![
        test!(every_register_is_as_untraced).needs(Need::X86_64),
        test!(rust_runs_as_untraced).needs(Need::Program("rustc")).needs(Need::X86_64),
    ];
    tests.extend(compiled);
    tests
}

pub(crate) fn draw<T>(seed: usize, strategy: impl Strategy<Value = T>) -> T {
    let config = Config { rng_seed: RngSeed::Fixed(seed as u64), ..Config::default() };
    strategy.new_tree(&mut TestRunner::new(config)).unwrap().current()
}

#[track_caller]
fn check(program: &Path, what: &str) {
    let untraced = Command::new(program).run().exits(0);
    let args = ["-e", "gen:*", "--", program.to_str().unwrap()];
    let (trapped, expected) = hits("ptrace", &args);
    let (jumped, found) = hits("jump", &args);
    assert!(trapped.stdout == untraced.stdout, "{what}: {}", trapped.stderr);
    assert!(jumped.stdout == untraced.stdout, "{what}: {}", jumped.stderr);
    assert!(
        found == expected && !found.is_empty(),
        "{what}: {} hits for {}",
        found.len(),
        expected.len()
    );
    // A site that can jump does, for the threads that pass its jump.
    let sites = sites(program);
    let can_jump = |name: &str| sites.iter().all(|(other, jumps)| other != name || *jumps);
    let notes = jumped.stderr.split("gen:").skip(1).filter(|it| !it.contains("came by a branch"));
    let mut names = notes.map(|rest| rest.split(' ').next().unwrap());
    assert!(!names.any(can_jump), "{what}: {}", jumped.stderr);
    assert!(sites.iter().any(|(_, jumps)| *jumps), "{what}: no site can jump");
    // Updates are lost only if a thread is preempted at a moved commit, which is too rare to wait for.
    let moved = sites.iter().find(|(name, jumps)| name.starts_with("rseq") && *jumps);
    assert_eq!(moved, None, "{what}");
}

/// The entries and returns that `events` selects are those of a run under ptrace.
#[track_caller]
fn check_calls(program: &Path, events: &str, what: &str) {
    let untraced = Command::new(program).run().exits(0);
    let args = ["-e", events, "--", program.to_str().unwrap()];
    let (_, expected) = hits("ptrace", &args);
    let (jumped, found) = hits("jump", &args);
    assert!(jumped.stdout == untraced.stdout, "{what}, {events}: {}", jumped.stderr);
    let difference = found.iter().zip(&expected).position(|(one, other)| one != other);
    assert_eq!((found.len(), difference), (expected.len(), None), "{what}, {events}");
    assert!(found.len() > 500, "{what}, {events}: only {} hits", found.len());
}

fn every_register_is_as_untraced() {
    for seed in 0..rounds(2, 100) {
        let scratch = Scratch::default();
        let is_pie = seed % 2 == 0;
        let cases = draw(seed, prop::collection::vec(assembly::case(), 80));
        let source = scratch.write("cases.S", assembly::program(&cases, is_pie));
        let flags = [source.to_str().unwrap(), if is_pie { "-pie" } else { "-no-pie" }];
        let program = scratch.compile("gcc", "c/jump/registers.c", &flags, "program");
        check(&program, &format!("seed {seed}"));
        let jumps = sites(&program).into_iter().filter(|(_, jumps)| *jumps).count();
        assert!((20..78).contains(&jumps), "{jumps} of 80 sites can jump");
    }
}

fn compiled_code(compiler: &'static str, extension: &str) {
    const LEVELS: [&str; 5] = ["-O2", "-Os", "-O1", "-O3", "-O0"];
    const MODELS: [[&str; 2]; 4] = [
        ["-fPIE", "-pie"],
        ["-fno-pie", "-no-pie"],
        [for_this_machine("-mcmodel=large", "-mcmodel=tiny"), "-fPIE"],
        [for_this_machine("-fcf-protection", "-mbranch-protection=standard"), "-static"],
    ];
    let retpoline: &[&str] = if compiler.starts_with("clang") {
        &["-mretpoline"]
    } else {
        &["-mindirect-branch=thunk", "-fjump-tables", "-fcf-protection=none"]
    };
    // In these rounds a relay could lie right behind a trap, or over a landing pad.
    let awkward = match compiler {
        "gcc" if IS_X86_64 => Some(10),
        "g++" if IS_X86_64 => Some(2),
        _ => None,
    };
    for round in (0..rounds(1, 40)).chain(awkward) {
        let seed = round + compiler.len();
        let scratch = Scratch::default();
        let text = languages::c_program(&draw(seed, languages::functions()));
        let source = scratch.write(&format!("program.{extension}"), text);
        let include = format!("-I{}", fixture("c/jump").display());
        let mut flags = [&[LEVELS[round % 5], &include, "-w"][..], &MODELS[seed % 4]].concat();
        // The other models cannot have retpolines.
        if IS_X86_64 && round % 3 == 1 && seed % 4 < 2 {
            flags.extend(retpoline);
        }
        let program = scratch.compile(compiler, source, &flags, "program");
        let what = format!("seed {seed}, {flags:?}");
        check(&program, &what);
        check_calls(&program, CALLS, &what);
        // The windows of markers and of functions then compete for the same bytes.
        check_calls(&program, &format!("{CALLS}, gen:*"), &what);
    }
}

fn rust_runs_as_untraced() {
    for seed in 0..rounds(1, 20) {
        let scratch = Scratch::default();
        let source = scratch
            .write("program.rs", languages::rust_program(&draw(seed, languages::functions())));
        let level = ["-Copt-level=2", "-Copt-level=s", "-Copt-level=3", "-Copt-level=0"][seed % 4];
        let flags = ["--edition=2024", "-Awarnings", "-Cstrip=symbols", level];
        check(
            &scratch.compile("rustc", source, &flags, "program"),
            &format!("seed {seed}, {level}"),
        );
    }
}
