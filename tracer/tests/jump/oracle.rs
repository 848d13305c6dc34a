//! Takes every instruction of compiled code for a site. No window that the analysis accepts may
//! cover a place that can be entered. Those places come from the compiler, not from our decoder.
//! `exits.rs` checks the functions of the same programs.

use std::fs;
use std::path::{Path, PathBuf};

use sdt_test_support::{Need, Scratch, Tests, fixture, rounds};
use sdt_tracer::ElfFile;
use sdt_tracer::internal::accepted_windows;

use crate::generated::draw;
use crate::labels::{Labels, mark_tail_calls};
use crate::{exits, languages};

const LEVELS: [&str; 5] = ["-O2", "-Os", "-O3", "-O1", "-O0"];
/// gcc splits hot from cold code by itself. With retpolines, it makes tables only if told to.
const GCC_WAYS: [&str; 4] = [
    "",
    "-mindirect-branch=thunk -fjump-tables -fcf-protection=none",
    "-mindirect-branch=thunk-inline -fjump-tables -fcf-protection=none",
    "-fcf-protection -fno-plt -freorder-blocks-and-partition",
];
const CLANG_WAYS: [&str; 4] =
    ["", "-mretpoline", "-fbasic-block-sections=all", "-fcf-protection -mllvm -hot-cold-split"];

const ARM_TOOLS: &str = "aarch64-linux-gnu-";
const ARM_GCC: &str = "aarch64-linux-gnu-gcc";
const ARM_WAYS: [&str; 4] = [
    "",
    "-mbranch-protection=standard",
    "-mbranch-protection=pac-ret+leaf -march=armv8.3-a",
    // A table of offsets does not assemble if some of its cases are in the cold section.
    "-fno-plt -freorder-blocks-and-partition -fno-jump-tables",
];

pub(crate) fn tests() -> Vec<Tests> {
    let stb = Need::File("/usr/include/stb/stb_image.h");
    let test = |name: &str, compiler: &'static str, body: fn(&str)| {
        Tests::one(format!("no_window_covers_a_label::{name}::{compiler}"), move || body(compiler))
            .needs(Need::Program(compiler))
    };
    let tests = [
        test("awkward_c", "gcc", awkward_c),
        test("awkward_c", "clang", awkward_c),
        test("awkward_c", ARM_GCC, awkward_c),
        test("real_c", ARM_GCC, |it| library(it, "library.c", 100)).needs(stb),
        test("real_c", "gcc", |it| library(it, "library.c", 400_000)).needs(stb),
        test("real_c", "clang", |it| library(it, "library.c", 400_000)).needs(stb),
        test("real_cxx", "g++", |it| library(it, "library.cc", 100_000)),
        test("real_cxx", "clang++", |it| library(it, "library.cc", 100_000)),
        test("real_rust", "rustc", rust),
    ];
    let needs = [Need::X86_64, Need::Program("objdump"), Need::Program("nm")];
    tests.into_iter().map(|test| needs.into_iter().fold(test, Tests::needs)).collect()
}

/// Builds `source` by way of assembly. Returns how many windows were accepted in it, or on aarch64,
/// where a marker moves no code, how many functions have their exits listed.
fn check(compiler: &str, source: &Path, flags: &str, is_pie: bool) -> usize {
    let scratch = Scratch::default();
    let words: Vec<&str> = flags.split_whitespace().collect();
    let text = fs::read_to_string(scratch.compile(compiler, source, &words, "plain.s")).unwrap();
    let assembly = scratch.write("program.s", mark_tail_calls(&text));
    // Rust's standard library is not linked in. The program is never run.
    let keep = "-Wl,--discard-none,--export-dynamic,--unresolved-symbols=ignore-all";
    let mut link = vec!["-Wa,-L", keep, if is_pie { "-pie" } else { "-no-pie" }];
    if compiler == ARM_GCC {
        // This workaround has the linker add code, which would seem to belong to the last function.
        link.push("-mno-fix-cortex-a53-843419");
    }
    let driver = if compiler == "rustc" { "gcc" } else { compiler };
    let program = scratch.compile(driver, &assembly, &link, "program");
    let labels = Labels::of(&program, &text, if compiler == ARM_GCC { ARM_TOOLS } else { "" });
    let what = format!("{compiler} {flags} {}", source.display());
    let listed = exits::check(&program, &labels, &what);
    assert!(listed > 0, "{what}: no function has its exits listed");
    if compiler == ARM_GCC {
        return listed;
    }
    let instructions: Vec<u64> = labels.listing.keys().copied().collect();
    let windows = accepted_windows(&ElfFile::open(&program).unwrap(), &instructions);
    let covered: Vec<String> = windows
        .iter()
        .flat_map(|window| labels.entries.range(window.clone()))
        .map(|(address, name)| format!("{name} at {address:#x}"))
        .collect();
    assert!(
        covered.is_empty(),
        "{what}: {} of {} windows cover a label, such as {}",
        covered.len(),
        windows.len(),
        covered[0]
    );
    windows.len()
}

/// Any 20 rounds in a row have each level with each way.
fn check_c(compiler: &str, source: &Path, round: usize, more: &str) -> usize {
    let (ways, own_flags) = match compiler {
        "clang" | "clang++" => (CLANG_WAYS, "-fverbose-asm"),
        // This machine's `sys/sdt.h` serves every processor.
        ARM_GCC => (ARM_WAYS, "-dp -idirafter /usr/include/x86_64-linux-gnu"),
        _ => (GCC_WAYS, "-dp"),
    };
    let way = ways[round % 4];
    // An assembler cannot subtract labels in different sections.
    let subtracts_labels =
        fs::read_to_string(source).unwrap().contains("- &&") || source.ends_with("generated.c");
    let way = if subtracts_labels && way.contains("sections") { "" } else { way };
    let is_pie = round % 3 != 2;
    let model = if is_pie { "-fPIE" } else { "-fno-pie" };
    let flags = format!("-S -w {own_flags} {} {way} {model} {more}", LEVELS[round % 5]);
    check(compiler, source, &flags, is_pie)
}

/// An analysis that accepts nothing must not pass. The soak's minimums add up to over a million.
fn expect_windows(found: usize, quick: usize, full: usize) {
    println!("{found} windows");
    assert!(found >= rounds(quick, full), "only {found} windows were accepted");
}

fn awkward_c(compiler: &str) {
    let scratch = Scratch::default();
    let sources: [PathBuf; 3] =
        ["switch_cut.c", "label_diff.c", "cold_case.c"].map(|it| fixture("c/jump").join(it));
    let include = format!("-I{}", fixture("c/jump").display());
    let mut found = 0;
    // The first four of these are each way at -O2.
    for round in (0..rounds(4, 20)).map(|it| it * 5 + it / 4) {
        found += sources.iter().map(|it| check_c(compiler, it, round, "")).sum::<usize>();
    }
    for round in 0..rounds(10, 20) {
        found += check_c(compiler, &fixture("c/jump/exits.c"), round, "");
    }
    for round in 0..rounds(1, 20) {
        let text = languages::c_program(&draw(round, languages::functions()));
        found += check_c(compiler, &scratch.write("generated.c", text), round, &include);
    }
    let [quick, full] = if compiler == ARM_GCC { [50, 500] } else { [200, 5000] };
    expect_windows(found, quick, full);
}

fn library(compiler: &str, name: &str, in_soak: usize) {
    let source = fixture("c/jump/corpus").join(name);
    let size = ["", "-DLARGE"][rounds(0, 1)];
    let found = (0..rounds(1, 10)).map(|round| check_c(compiler, &source, round, size)).sum();
    expect_windows(found, if compiler == ARM_GCC { 10 } else { 1000 }, in_soak);
}

fn rust(compiler: &str) {
    const RETPOLINE: &str = "-Ctarget-feature=+retpoline-indirect-branches";
    let source = fixture("c/jump/corpus/library.rs");
    let found = (0..rounds(1, 6)).map(|round| {
        let level = ["2", "s", "0", "3", "1"][round % 5];
        let is_pie = round % 3 != 2;
        let model = if is_pie { "pie" } else { "static" };
        let way = ["", RETPOLINE][round % 2];
        let flags = format!(
            "--edition=2024 --emit=asm -Ccodegen-units=1 -Copt-level={level} -Crelocation-model={model} {way}"
        );
        check(compiler, &source, &flags, is_pie)
    });
    expect_windows(found.sum(), 1000, 40_000);
}
