//! Names and source lines, against binutils' addr2line.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, cargo_bin, on_backends, stock_perf, test};
use serde_json::Value as Json;

use crate::{SDT_TRACE, named, perf_record, sdt_trace, text};

pub(super) fn tests() -> Vec<Tests> {
    let tests = [
        test!(source_lines_agree_with_addr2line),
        test!(source_lines_agree_for_clang_and_lld).needs(Need::Program("clang++")),
        test!(a_debug_file_is_found_in_each_usual_place),
        test!(a_debug_file_of_another_build_is_never_used),
        test!(without_a_build_id_the_checksum_decides),
        test!(rust_names_are_demangled),
        on_backends!(a_stack_has_the_lines_of_its_calls),
        test!(kernel_frames_are_named_as_perf_names_them)
            .needs(Need::StockPerf)
            .needs(Need::X86_64),
    ];
    tests.map(|tests| tests.needs(Need::Program("g++")).needs(Need::Program("addr2line"))).into()
}

fn build(scratch: &Scratch, flags: &[&str], name: &str) -> PathBuf {
    scratch.compile("g++", "c/system/lines.cc", &[&["-O2", "-g"], flags].concat(), name)
}

fn run(scratch: &Scratch, command: &str) -> Ran {
    let mut words = command.split(' ');
    Command::new(words.next().unwrap()).args(words).current_dir(scratch.dir()).run().exits(0)
}

fn list(scratch: &Scratch, file: &str) -> Ran {
    let mut command = Command::new(SDT_TRACE);
    command.args(["list", "--srcline", "--format", "json", file]).current_dir(scratch.dir());
    command.env("SDT_DEBUG_DIRS", scratch.path("debug")).run().exits(0)
}

fn sites(listed: &Ran) -> Vec<Json> {
    let markers = listed.json()["files"][0]["markers"].as_array().unwrap().clone();
    markers.iter().flat_map(|marker| marker["sites"].as_array().unwrap().clone()).collect()
}

/// `name file:line` for each frame, innermost first.
fn frames(site: &Json) -> Vec<String> {
    let frames = site["frames"].as_array().unwrap().iter();
    let text = |value: &Json| value.as_str().unwrap_or("?").to_owned();
    frames.map(|it| format!("{} {}:{}", text(&it["name"]), text(&it["file"]), it["line"])).collect()
}

/// Compares the sites of `file` with what addr2line says of `whole`, which is not stripped.
fn assert_agrees(scratch: &Scratch, file: &str, whole: &str) {
    let sites = sites(&list(scratch, file));
    let mut depths = Vec::new();
    for site in &sites {
        let address = site["address"].as_u64().unwrap();
        let said = run(scratch, &format!("addr2line -fiC -e {whole} {address:#x}")).stdout;
        // Without parameters and discriminators.
        let lines: Vec<&str> =
            said.lines().map(|it| it.split('(').next().unwrap().trim()).collect();
        let expected: Vec<String> = lines.chunks(2).map(|frame| frame.join(" ")).collect();
        assert_eq!(frames(site), expected, "{file}");
        depths.push(expected.len());
    }
    depths.sort_unstable();
    assert_eq!(depths, [1, 2, 2, 3], "{file}");
}

fn source_lines_agree_with_addr2line() {
    let scratch = Scratch::default();
    let builds: [(&str, &[&str]); 4] = [
        ("pie", &["-fPIE", "-pie"]),
        ("fixed", &["-fno-PIE", "-no-pie"]),
        ("shared.so", &["-fPIC", "-shared"]),
        ("packed", &["-gdwarf-4", "-gz"]),
    ];
    for (name, flags) in builds {
        build(&scratch, flags, name);
        assert_agrees(&scratch, name, name);
    }
    let listed = sdt_trace(&scratch, &["list", "--srcline", "-e", "lines:priced", "pie"]).exits(0);
    listed
        .says("        in shop::price at /")
        .says("lines.cc:15 (inlined)\n        in shop::Till::ring at /");
    sdt_trace(&scratch, &["list", "-v", "pie"]).exits(0).says("\n        in shop::Till::ring\n");
}

fn source_lines_agree_for_clang_and_lld() {
    let scratch = Scratch::default();
    // binutils 2.40 misreads the inlined functions in clang's DWARF 5.
    scratch.compile("clang++", "c/system/lines.cc", &["-O2", "-gdwarf-4", "-fuse-ld=lld"], "app");
    assert_agrees(&scratch, "app", "app");
}

/// Makes `whole`, its debug file `app.dbg`, a stripped `bare`, and `linked`, which has a debuglink.
fn split(flags: &[&str]) -> Scratch {
    let scratch = Scratch::default();
    build(&scratch, flags, "whole");
    run(&scratch, "objcopy --only-keep-debug whole app.dbg");
    run(&scratch, "objcopy --strip-all --keep-section=.note.stapsdt whole bare");
    run(&scratch, "objcopy --add-gnu-debuglink=app.dbg bare linked");
    scratch
}

fn assert_nameless(listed: &Ran) {
    let found: Vec<Vec<String>> = sites(listed).iter().map(frames).collect();
    assert_eq!(found, [[""; 0]; 4]);
}

fn a_debug_file_is_found_in_each_usual_place() {
    let scratch = split(&["-Wl,--build-id=0xab12cd34ef567890"]);
    assert_nameless(&list(&scratch, "bare").says("it has no debug information"));
    let mirrored = format!("debug{}/app.dbg", text(&scratch.dir().canonicalize().unwrap()));
    let places = [
        ("linked", "app.dbg"),
        ("linked", ".debug/app.dbg"),
        ("linked", &mirrored),
        ("bare", ".debug/bare"),
        ("bare", "debug/.build-id/ab/12cd34ef567890.debug"),
    ];
    let mut now = scratch.path("app.dbg");
    for (binary, place) in places {
        let next = scratch.path(place);
        fs::create_dir_all(next.parent().unwrap()).unwrap();
        fs::rename(std::mem::replace(&mut now, next), &now).unwrap();
        assert_agrees(&scratch, binary, "whole");
    }
}

fn a_debug_file_of_another_build_is_never_used() {
    let scratch = split(&["-Wl,--build-id=0x11111111"]);
    build(&scratch, &["-Wl,--build-id=0x22222222"], "app.dbg");
    // Even a debuglink with the right checksum does not outweigh the build id.
    run(&scratch, "objcopy --add-gnu-debuglink=app.dbg bare linked");
    assert_nameless(&list(&scratch, "linked").says("app.dbg was not used: its build id differs"));
    scratch.write("app.dbg", b"\x7fELF");
    assert_nameless(&list(&scratch, "linked").says("it is not a whole ELF file"));
}

fn without_a_build_id_the_checksum_decides() {
    let scratch = split(&["-Wl,--build-id=none"]);
    assert_agrees(&scratch, "linked", "whole");
    build(&scratch, &["-Wl,--build-id=none", "-O1"], "app.dbg");
    assert_nameless(&list(&scratch, "linked").says("its checksum differs"));
}

fn rust_names_are_demangled() {
    let tour = cargo_bin("evloop-tour");
    let listed = sdt_trace(&Scratch::default(), &["list", "-v", "-e", "libev:ev_new", text(&tour)]);
    let listed = listed.exits(0).says("        in evloop::");
    assert!(!listed.stdout.contains("_ZN") && !listed.stdout.contains("::h"), "{listed:?}");
}

fn a_stack_has_the_lines_of_its_calls(backend: &str) {
    let scratch = Scratch::default();
    build(&scratch, &["-O0", "-fno-omit-frame-pointer"], "app");
    let args = ["script", "--stack", "--srcline", "-e", "lines:priced", "--backend", backend];
    let printed = sdt_trace(&scratch, &[&args[..], &["--", "./app"]].concat()).exits(0).stdout;
    let source = sdt_test_support::fixture("c/system/lines.cc");
    let code = fs::read_to_string(&source).unwrap();
    let calls =
        [("shop::price", "priced"), ("shop::Till::ring", "return price"), ("main", ".ring(")];
    for ((function, call), frame) in calls.into_iter().zip(printed.lines().skip(1).chain([""; 3])) {
        let line = code.lines().position(|line| line.contains(call)).unwrap() + 1;
        assert!(frame.contains(&format!("{function} at {}:{line}", source.display())), "{printed}");
    }
}

fn kernel_frames_are_named_as_perf_names_them() {
    let scratch = Scratch::default();
    perf_record(
        &scratch,
        &["-g", "-e", "raw_syscalls:sys_enter", "--filter", "id == 9999", named()],
    );
    let stock = stock_perf()
        .args(["script", "-F", "ip,sym", "-i"])
        .arg(scratch.path("perf.data"))
        .run()
        .exits(0)
        .stdout;
    let frames = stock.lines().filter_map(|line| line.trim().split_once(' '));
    let kernel: Vec<_> = frames.filter(|(address, _)| address.starts_with("ffff")).collect();
    assert!(!kernel.is_empty(), "{stock}");
    let ours = sdt_trace(&scratch, &["script", "--stack", "-i", "perf.data"]).exits(0).stdout;
    for ((_, name), frame) in kernel.iter().zip(ours.lines().skip(1).chain([""])) {
        assert!(frame.split(' ').any(|word| word == *name), "{ours}\n{stock}");
    }
}
