//! Every type in every operand form: the true value, or *unreadable* where a tracer cannot reach it.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdt_test_support::{Tests, on_backends};

use crate::argument::{Argument, FORMS, TYPES, Type};
use crate::generate;
use crate::verify::{Program, trace};
use crate::{CLANG, GCC, SDT_H, scratch, source, text};

const BUILDS: [(&str, &str); 4] =
    [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")];

pub(crate) fn tests() -> Vec<Tests> {
    let tests = [
        on_backends!(each_width_and_sign_is_cut_and_extended_in_each_form),
        on_backends!(random_programs_give_the_values_that_they_print),
        on_backends!(wide_values_and_unknown_symbols_leave_their_neighbours_in_place),
        on_backends!(a_stripped_variable_is_not_taken_for_an_export_of_its_name),
    ];
    tests.into_iter().map(|test| test.needs(GCC).needs(CLANG).needs(SDT_H)).collect()
}

fn build_in_assembly(markers: &[Vec<Argument>], linking: &str, name: &str) -> Program {
    let (assembly, c) = generate::in_assembly(markers);
    let assembly = scratch().write(&format!("{name}.S"), assembly);
    let flags = [text(&assembly), "-I", &source(""), linking];
    scratch().compile("gcc", scratch().write(&format!("{name}.c"), c), &flags, name).into()
}

fn build_in_c(markers: &[Vec<Argument>], compiler: &str, flags: &[&str], name: &str) -> Program {
    let c = scratch().write(&format!("{name}.c"), generate::in_c(markers));
    scratch().compile(compiler, c, &[flags, &["-I", &source("")]].concat(), name).into()
}

/// The least value, the one with all bits set, and the greatest. Unsigned types get the same bits.
fn extremes(ty: Type) -> [u64; 3] {
    let all = u64::MAX >> (64 - 8 * ty.bytes);
    let top = 1 << (8 * ty.bytes - 1);
    let values = if ty.signed { [top, all, top - 1] } else { [0, all, top] };
    values.map(|value| value | (0xa5c3_96e1_5a3c_691e & !all))
}

fn each_width_and_sign_is_cut_and_extended_in_each_form(backend: &'static str) {
    static PROGRAM: LazyLock<Program> = LazyLock::new(|| {
        let marker = |form, which: usize| {
            TYPES.map(|ty| Argument { ty, form, bits: extremes(ty)[which] }).to_vec()
        };
        let markers = FORMS.map(|form| [0, 1, 2].map(|which| marker(form, which)));
        build_in_assembly(markers.as_flattened(), "-pie", "extremes")
    });
    trace(backend, &["asm:*"], std::slice::from_ref(&PROGRAM)).agrees();
}

fn markers() -> impl Strategy<Value = Vec<Vec<Argument>>> {
    let choices =
        (prop::sample::select(&TYPES), prop::sample::select(&FORMS), any::<u64>(), 0..6_usize);
    let argument = choices.prop_map(|(ty, form, random, which)| Argument {
        ty,
        form,
        bits: extremes(ty).get(which).copied().unwrap_or(random),
    });
    prop::collection::vec(prop::collection::vec(argument, 0..=12), 12)
}

/// No shrinking: a failure names the one operand that was misread.
fn random_programs_give_the_values_that_they_print(backend: &'static str) {
    static BATCHES: LazyLock<Vec<Vec<Program>>> = LazyLock::new(|| {
        let batches = sdt_test_support::rounds(1, 10) as u64;
        (0..batches).map(random_programs).collect()
    });
    for programs in &*BATCHES {
        trace(backend, &["asm:*", "c:*"], programs).agrees();
    }
}

fn random_programs(seed: u64) -> Vec<Program> {
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let mut next = || markers().new_tree(&mut runner).unwrap().current();
    let linkings = [["-fPIE", "-pie"], ["-fno-pie", "-no-pie"]];
    let mut programs = Vec::new();
    for (at, [_, linking]) in linkings.into_iter().enumerate() {
        programs.push(build_in_assembly(&next(), linking, &format!("random-{seed}-{at}")));
    }
    for (at, (compiler, level)) in BUILDS.into_iter().enumerate() {
        let [code, linking] = linkings[(seed as usize + at + at / 2) % 2];
        let name = format!("random-{seed}-{compiler}{level}");
        programs.push(build_in_c(&next(), compiler, &[level, code, linking], &name));
    }
    // `main` is in the library too.
    let compiler = ["gcc", "clang"][seed as usize % 2];
    let name = format!("random-{seed}-shared");
    let flags = ["-O2", "-fPIC", "-shared"];
    let marked = build_in_c(&next(), compiler, &flags, &format!("{name}.so")).path;
    programs.push(Program { path: scratch().compile("gcc", &marked, &[], &name), marked });
    programs
}

fn wide_values_and_unknown_symbols_leave_their_neighbours_in_place(backend: &'static str) {
    static PROGRAMS: LazyLock<[Program; 4]> = LazyLock::new(|| {
        let other = scratch().compile("gcc", source("awkward.c"), &["-c", "-DOTHER"], "other.o");
        BUILDS.map(|(compiler, level)| {
            let name = format!("awkward-{compiler}{level}");
            scratch().compile(compiler, source("awkward.c"), &[level, text(&other)], &name).into()
        })
    });
    trace(backend, &["c:*"], &*PROGRAMS).agrees();
}

fn a_stripped_variable_is_not_taken_for_an_export_of_its_name(backend: &'static str) {
    let export = scratch().write(&format!("export-{backend}.c"), "int counter = 5;");
    let flags = [text(&export), "-shared", "-fPIC", "-s"];
    let marked =
        scratch().compile("gcc", source("linked.c"), &flags, &format!("libs-{backend}.so"));
    let flags = [text(&marked), "-DFIRE=fire_c"];
    let path = scratch().compile("gcc", source("main.c"), &flags, &format!("export-{backend}"));
    trace(backend, &["c:*"], &[Program { path, marked }]).agrees();
}
