//! Code that must not move, calls that stand in for markers, and notes that point into live code.

use std::path::Path;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, on_backends, test};

use crate::{hits, sdt_trace, sites};

pub(crate) fn tests() -> Vec<Tests> {
    let mut tests = vec![
        test!(a_jump_table_is_not_cut_short),
        test!(a_retpoline_is_an_indirect_jump),
        test!(a_table_leads_into_a_cold_part),
        test!(the_commit_of_an_rseq_section_stays_in_it),
        on_backends!(a_dead_site_in_live_code_is_not_armed)
            .needs(Need::Program("ld.lld"))
            .needs(Need::Program("ld.mold")),
    ];
    for compiler in ["gcc", "clang"] {
        let name = format!("a_call_stands_in_for_the_marker_before_it::{compiler}");
        tests.push(Tests::one(name, move || markers_before_calls(compiler)));
        let name = format!("a_marker_that_ends_a_loop_or_a_function_jumps::{compiler}");
        tests.push(Tests::one(name, move || markers_at_ends(compiler)));
    }
    tests.into_iter().map(|test| test.needs(Need::X86_64)).collect()
}

/// The one marker of `source` stays a trap for the reason `why`, and has its 100 hits.
#[track_caller]
fn stays_a_trap(source: &str, flags: &[&str], why: &str) {
    let scratch = Scratch::default();
    for variant in ["-UCOUNT", "-DCOUNT"] {
        let flags = [&["-O2", variant], flags].concat();
        let program = scratch.compile("gcc", Path::new("c/jump").join(source), &flags, "program");
        let (ran, found) = hits("jump", &["-e", "t:hit", "--", program.to_str().unwrap()]);
        assert_eq!(ran.stdout, Command::new(&program).run().exits(0).stdout, "{flags:?}");
        assert_eq!(found.len(), 100, "{flags:?}");
        ran.says(why);
    }
}

fn a_jump_table_is_not_cut_short() {
    stays_a_trap("switch_cut.c", &[], "has an indirect jump");
}

fn a_retpoline_is_an_indirect_jump() {
    let flags = |kind| ["-fcf-protection=none", kind];
    stays_a_trap("label_diff.c", &flags("-mindirect-branch=thunk-inline"), "has an indirect jump");
    stays_a_trap("label_diff.c", &flags("-mindirect-branch=thunk"), "may jump anywhere");
}

fn a_table_leads_into_a_cold_part() {
    stays_a_trap("cold_case.c", &[], "is joined to code that may jump anywhere");
    stays_a_trap("cold_case.c", &["-DNO_DEFAULT"], "a jump table may lead into it");
}

fn the_commit_of_an_rseq_section_stays_in_it() {
    Need::File("/usr/include/x86_64-linux-gnu/sys/rseq.h").require();
    for model in
        [["-fPIE", "-pie"], ["-fno-pie", "-no-pie"], ["-pie", "-Wl,-z,pack-relative-relocs"]]
    {
        stays_a_trap("rseq_commit.c", &[&model[..], &["-pthread"]].concat(), "a call follows");
    }
}

fn markers_before_calls(compiler: &str) {
    const EVENTS: &str = "app:begin, app:done, app:odd, app:arguments(a, b, text: str)";
    let scratch = Scratch::default();
    for level in ["-O0", "-O2"] {
        let program = scratch.compile(compiler, "c/jump/calls.c", &[level], "program");
        let path = program.to_str().unwrap();
        let must_jump = ["begin", "done", if level == "-O2" { "arguments" } else { "begin" }];
        for (name, jumps) in sites(&program) {
            assert!(jumps || !must_jump.contains(&&name[..]), "{name} is a trap at {level}");
        }
        let untraced = Command::new(path).arg("2000").run().exits(0);
        let (_, expected) = hits("ptrace", &["-e", EVENTS, "--", path, "2000"]);
        let (ran, found) = hits("jump", &["-e", EVENTS, "--", path, "2000"]);
        assert_eq!(ran.stdout, untraced.stdout, "{level}");
        assert!(found.len() == 7000 && found == expected, "{} hits at {level}", found.len());

        // Enough rounds for many signals to come in a trampoline.
        let mut count = sdt_trace(&["count", "--format=json", "--backend=jump", "-m", "16M"]);
        let report = scratch.path("report");
        count.arg("-o").arg(&report).args(["-e", "app:begin,app:done", "--", path, "100000"]);
        let ran = count.run().exits(0);
        assert_eq!(ran.stdout, Command::new(path).arg("100000").run().stdout);
        assert!(!ran.stderr.contains("stopped their thread"), "{}", ran.stderr);
        let report: serde_json::Value =
            serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap();
        assert_eq!([&report["rows"][0]["count"], &report["rows"][1]["count"]], [100_000; 2]);
    }
}

fn markers_at_ends(compiler: &str) {
    let scratch = Scratch::default();
    for level in ["-O0", "-O2"] {
        let program = scratch.compile(compiler, "c/jump/done.c", &[level], "program");
        let report = scratch.path("report");
        let mut count = sdt_trace(&["count", "--format=json", "--backend=jump", "-m", "16M"]);
        // Enough rounds for many signals to come at a relay, and in displaced code.
        count.arg("-o").arg(&report).args(["-e", "app:begin,app:done", "--"]);
        let ran = count.arg(&program).arg("100000").run().exits(0);
        assert_eq!((&ran.stdout[..], &ran.stderr[..]), ("200000\n", ""), "{level}");
        let report: serde_json::Value =
            serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap();
        assert_eq!([&report["rows"][0]["count"], &report["rows"][1]["count"]], [200_000; 2]);
    }
}

fn a_dead_site_in_live_code_is_not_armed(backend: &'static str) {
    let scratch = Scratch::default();
    let ways = [
        ["-fuse-ld=lld", "-fasynchronous-unwind-tables"],
        ["-fuse-ld=mold", "-fasynchronous-unwind-tables"],
        ["-fuse-ld=lld", "-fno-asynchronous-unwind-tables"],
    ];
    for way in ways {
        let build = |skip: &str| {
            let flags = ["-O2", "-pie", "-ffunction-sections", "-Wl,--gc-sections", skip];
            scratch.compile("gcc", "c/jump/dead_site.c", &[&flags[..], &way].concat(), "program")
        };
        let symbols = Command::new("nm").arg(build("-DSKIP=1")).run().exits(0).stdout;
        let constant = symbols.lines().find(|line| line.ends_with(" constant")).unwrap();
        let program = build(&format!("-DSKIP=0x{}", &constant[..16]));
        let script = |event: &str| {
            sdt_trace(&["script", "--backend", backend, "-e", event, "--"]).arg(&program).run()
        };
        let ran = script("t:hit").exits(1).says("in the middle of an instruction");
        assert!(ran.stdout.lines().any(|line| line == "1291"), "{way:?}: {}", ran.stdout);
        assert_eq!(ran.stdout.matches("t:hit").count(), 1, "{way:?}: {}", ran.stdout);
        script("t:other").exits(0).says("may be left from dropped code too");
    }
}
