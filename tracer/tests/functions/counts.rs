//! Clones, inlined copies, loops and other languages: the count is true, or a gap says why not.

use std::process::Command;

use sdt_test_support::{IS_X86_64, Need, Run, Scratch, Tests, fixture, on_backends, test};
use serde_json::Value as Json;

use crate::{SDT_TRACE, build, count, run_in, trace};

pub(crate) fn tests() -> Vec<Tests> {
    let tests = [
        on_backends!(clones_count_as_their_function_and_have_no_arguments),
        test!(clones_in_cpp_and_after_lto_count_too),
        on_backends!(an_alias_has_the_clones_and_inlined_copies_of_its_target),
        on_backends!(a_part_that_its_own_function_calls_is_no_second_call),
        test!(a_part_with_another_caller_is_a_gap),
        on_backends!(an_inlined_copy_is_a_gap),
        test!(inlined_copies_are_found_in_every_form_of_dwarf),
        test!(inlined_copies_are_found_in_a_debug_file_and_after_dwz).needs(Need::Program("dwz")),
        test!(a_glob_only_notes_inlining),
        test!(a_function_that_is_always_inlined_is_an_error_that_says_so),
        test!(a_fortify_wrapper_is_no_inlined_copy),
        test!(arguments_that_llvm_changed_are_unreadable),
        test!(a_value_after_a_struct_with_floats_is_never_one_of_its_fields),
        on_backends!(a_loop_at_the_first_instruction_is_a_gap_and_recursion_is_not),
        test!(a_folded_function_is_a_gap_and_an_alias_is_not),
        test!(functions_that_rustc_merged_are_a_gap_if_they_keep_their_symbols),
        on_backends!(constructors_and_destructors_count_once_for_each_object),
        test!(a_destructor_that_may_call_itself_through_the_plt_is_a_gap),
        test!(a_dotted_name_has_no_arguments),
        on_backends!(go_counts_each_call_once_and_has_no_arguments).needs(Need::Program("go")),
    ];
    tests.into_iter().map(|tests| tests.needs(Need::Program("nm"))).collect()
}

fn has_symbol(app: &Scratch, part: &str) -> bool {
    run_in(app, "nm", &["app"]).stdout.contains(part)
}

#[track_caller]
fn assert_unreadable(value: &Json, why: &str) {
    assert!(value["unreadable"].as_str().is_some_and(|it| it.contains(why)), "{value}");
}

fn clones_count_as_their_function_and_have_no_arguments(backend: &str) {
    let app = build("gcc", "clones.c", &["-O3", "-g"]);
    assert!(has_symbol(&app, "scale.constprop") && has_symbol(&app, "only.constprop"));
    let (ran, hits) = trace(&app, backend, "fn:scale(k, v), ret:scale, fn:onl*(k, v)");
    let ran = ran.exits(0);
    for (event, line) in [("fn:scale", "scale "), ("ret:scale", "scale "), ("fn:only", "only ")] {
        assert_eq!(count(&hits, event), ran.stdout.matches(line).count(), "{event}");
    }
    assert_eq!([&hits[0]["args"]["k"], &hits[0]["args"]["v"]], [1, 50]);
    assert_unreadable(&hits[2]["args"]["k"], "scale.constprop");
    assert_unreadable(&hits.last().unwrap()["args"]["v"], "only.constprop");
    let listed = run_in(&app, SDT_TRACE, &["list", "--funcs", "-e", "fn:only", "app"]);
    assert!(listed.stdout.contains("fn:only.constprop"), "{listed:?}");
}

fn clones_in_cpp_and_after_lto_count_too() {
    for (compiler, flag) in [("g++", "-g"), ("gcc", "-flto")] {
        let app = build(compiler, "clones.c", &["-O3", flag]);
        assert!(has_symbol(&app, ".constprop"));
        let (ran, hits) = trace(&app, "auto", "fn:scale, fn:only");
        ran.exits(0);
        assert_eq!([count(&hits, "fn:scale"), count(&hits, "fn:only")], [4, 2]);
    }
}

fn an_alias_has_the_clones_and_inlined_copies_of_its_target(backend: &str) {
    let app = build("gcc", "aliases.c", &["-O3", "-g"]);
    assert!(has_symbol(&app, "scale.constprop"));
    let (ran, hits) = trace(&app, backend, "fn:resize(k), ret:resiz?, fn:scale");
    ran.exits(0);
    assert_eq!(["fn:resize", "ret:resize", "fn:scale"].map(|it| count(&hits, it)), [4; 3]);
    let last = hits.iter().rfind(|hit| hit["event"] == "fn:resize").unwrap();
    assert_unreadable(&last["args"]["k"], "scale.constprop");
    trace(&app, backend, "fn:digest").0.exits(1).says("some calls of digest are not seen");
    // Only on x86-64 does the result pointer take the register of an argument.
    if IS_X86_64 {
        let (_, hits) = trace(&app, backend, "fn:create(n)");
        assert_unreadable(&hits[0]["args"]["n"], "hidden result pointer");
    }
}

fn a_value_after_a_struct_with_floats_is_never_one_of_its_fields() {
    for level in ["-O0", "-O2"] {
        let app = build("gcc", "float_struct.c", &[level, "-g"]);
        for positions in ["factor:f64", "_:f64, factor:f64, n, _", "_, _, factor:f64"] {
            let (_, hits) = trace(&app, "auto", &format!("fn:scale({positions})"));
            assert_unreadable(&hits[0]["args"]["factor"], "cannot work out");
        }
        let (_, hits) = trace(&app, "auto", "fn:scale(x:f64, y:f64, by:f64, n)");
        assert_eq!(hits[0]["args"]["by"], 2.5);
        assert_eq!(hits[0]["args"]["n"], 42);
        let (_, hits) = trace(&app, "auto", "fn:weigh(n)");
        assert_unreadable(&hits[0]["args"]["n"], "one position for each register");
    }
}

fn a_part_that_its_own_function_calls_is_no_second_call(backend: &str) {
    let app = build("gcc", "own_part.c", &["-O2"]);
    for events in ["fn:work, ret:work", "fn:work*, ret:work*"] {
        let (ran, hits) = trace(&app, backend, events);
        ran.exits(0);
        assert_eq!([count(&hits, "fn:work"), count(&hits, "ret:work"), hits.len()], [6, 6, 12]);
    }
    assert_eq!(trace(&app, backend, "fn:work.part.0").1.len(), 3);
}

fn a_part_with_another_caller_is_a_gap() {
    for debug in ["-g0", "-g"] {
        let app = build("gcc", "parts.c", &["-O2", debug]);
        assert!(has_symbol(&app, "direct.part"));
        trace(&app, "auto", "fn:direct").0.exits(1).says("split from direct.part.0");
        let (ran, hits) = trace(&app, "auto", "fn:by_pointer");
        ran.exits(0);
        assert_eq!(hits.len(), 6);
    }
}

/// Asserts that `hash` has a gap, and `kept` has none. `scope` is their namespace.
#[track_caller]
fn assert_only_hash_is_inlined(app: &Scratch, backend: &str, scope: &str) {
    let (ran, hits) = trace(app, backend, &format!("fn:{scope}hash, fn:{scope}kept"));
    ran.exits(1).says(&format!("incomplete: some calls of {scope}hash are not seen"));
    assert_eq!(hits.len(), 20);
}

fn an_inlined_copy_is_a_gap(backend: &str) {
    let app = build("gcc", "inlined.c", &["-O2", "-g"]);
    assert_only_hash_is_inlined(&app, backend, "");
    trace(&app, backend, "fn:kept").0.exits(0);
}

fn inlined_copies_are_found_in_every_form_of_dwarf() {
    for (compiler, flags, scope) in [
        ("gcc", ["-gdwarf-4", "-gz"], ""),
        ("gcc", ["-g", "-flto"], ""),
        ("g++", ["-g", "-flto"], "app::"),
        ("g++", ["-g1", "-w"], "app::"),
        ("clang", ["-gdwarf-5", "-w"], ""),
        ("clang", ["-gline-tables-only", "-w"], ""),
        ("clang++", ["-g", "-w"], "app::"),
    ] {
        let app = build(compiler, "inlined.c", &["-O2", flags[0], flags[1]]);
        assert_only_hash_is_inlined(&app, "auto", scope);
    }
    // These tables have no scopes, so the inlined `hash` could be another function.
    let app = build("clang++", "inlined.c", &["-O2", "-gline-tables-only", "-w"]);
    trace(&app, "auto", "fn:app::hash").0.exits(0).says("calls of app::hash may be missed");
}

fn inlined_copies_are_found_in_a_debug_file_and_after_dwz() {
    let app = build("g++", "inlined.c", &["-O2", "-g"]);
    let script = "objcopy --only-keep-debug app app.debug && cp app.debug twin.debug && \
                  dwz -m shared.debug app.debug twin.debug && \
                  objcopy --strip-all --add-gnu-debuglink=app.debug app";
    run_in(&app, "sh", &["-c", script]).exits(0);
    assert_only_hash_is_inlined(&app, "auto", "app::");
}

fn a_glob_only_notes_inlining() {
    let app = build("gcc", "inlined.c", &["-O2", "-g"]);
    trace(&app, "auto", "fn:has?").0.exits(0).says("note: some calls of hash are not seen");
}

fn a_function_that_is_always_inlined_is_an_error_that_says_so() {
    for (compiler, event) in [("gcc", "fn:vanished"), ("g++", "fn:app::vanished")] {
        let app = build(compiler, "inlined.c", &["-O2", "-g"]);
        trace(&app, "auto", event).0.exits(2).says("vanished` is inlined wherever");
    }
}

fn a_fortify_wrapper_is_no_inlined_copy() {
    let app = build("gcc", "inlined.c", &["-O2", "-g", "-D_FORTIFY_SOURCE=2"]);
    let (ran, hits) = trace(&app, "auto", "fn:read(fd: i32) if fd == -1");
    ran.exits(0);
    assert_eq!(hits.len(), 1);
}

fn arguments_that_llvm_changed_are_unreadable() {
    let app = build("rustc", "rewritten.rs", &["-O", "-g", "-Ccodegen-units=1"]);
    let (_, hits) = trace(&app, "auto", "fn:rewritten::second(unused, value)");
    assert_unreadable(&hits[0]["args"]["value"], "the optimizer changed");
}

fn a_loop_at_the_first_instruction_is_a_gap_and_recursion_is_not(backend: &str) {
    let app = build("gcc", "loops.c", &["-O2", "-fcf-protection=none"]);
    for event in ["fn:wait_for", "ret:wait_for", "fn:wait_f*"] {
        trace(&app, backend, event).0.exits(1).says("wait_for jumps back to its first instruction");
    }
    let (ran, hits) = trace(&app, backend, "fn:depth");
    ran.exits(0);
    assert_eq!(hits.len(), 3);

    // The remedy that the gap names.
    let app = build("gcc", "loops.c", &["-O2", "-fpatchable-function-entry=1"]);
    let (ran, hits) = trace(&app, backend, "fn:wait_for");
    ran.exits(0);
    assert_eq!(hits.len(), 1);
}

fn a_folded_function_is_a_gap_and_an_alias_is_not() {
    let folded = "incomplete: calls of seven count as calls of three";
    let app = build("gcc", "folded.c", &["-O2", "-g"]);
    for event in ["fn:three", "fn:thre?"] {
        trace(&app, "auto", event).0.exits(1).says(folded);
    }
    trace(&app, "auto", "fn:named").0.exits(0).says("note: named shares its address with other_n");
    let ran = trace(&app, "auto", "fn:malloc").0.exits(0);
    assert!(!ran.stderr.contains("shares"), "{ran:?}");

    // Without DWARF, only mangled names show that the functions differ.
    trace(&build("g++", "folded.c", &["-O2"]), "auto", "fn:three").0.exits(1).says(folded);
    let app = build("gcc", "folded.c", &["-O2"]);
    trace(&app, "auto", "fn:three").0.exits(0).says("note: three shares its address with seven");

    let app = build("gcc", "folded.c", &["-O2", "-g", "-fno-ipa-icf"]);
    let (ran, hits) = trace(&app, "auto", "fn:three");
    ran.exits(0);
    assert_eq!(hits.len(), 3);
}

fn functions_that_rustc_merged_are_a_gap_if_they_keep_their_symbols() {
    let app = Scratch::default();
    let flags = ["-O", "-g", "--crate-type=lib", "--emit=obj", "-Cpanic=abort"];
    app.compile("rustc", "c/functions/merged.rs", &flags, "merged.o");
    app.write("main.c", "long left(long); int main(void) { return left(1) != 7; }");
    run_in(&app, "gcc", &["main.c", "merged.o", "-o", "app"]).exits(0);
    // Only DWARF shows that these two are Rust's.
    trace(&app, "auto", "fn:left").0.exits(1).says("calls of right count as calls of left");
    run_in(&app, "strip", &["--strip-debug", "app"]).exits(0);
    for event in ["fn:merged::three", "fn:merged::thr*"] {
        trace(&app, "auto", event).0.exits(1).says("calls of merged::seven count as calls of");
    }
}

fn constructors_and_destructors_count_once_for_each_object(backend: &str) {
    let events =
        ["fn:Plain::Plain", "fn:Plain::~Plain", "fn:Diamond::Diamond", "ret:Diamond::~Diamond"];
    for (compiler, level) in [("g++", "-O0"), ("g++", "-O2"), ("clang++", "-O0")] {
        let app = build(compiler, "structors.cc", &[level]);
        let (ran, hits) = trace(&app, backend, &events.join(", "));
        ran.exits(0);
        assert_eq!(events.map(|event| count(&hits, event)), [7; 4], "{compiler} {level}");
    }
}

fn a_destructor_that_may_call_itself_through_the_plt_is_a_gap() {
    let app = Scratch::default();
    app.compile("g++", "c/functions/structors.cc", &["-shared", "-fPIC"], "libapp.so");
    run_in(&app, "g++", &["-L.", "-lapp", "-Wl,-rpath,$ORIGIN", "-o", "app"]).exits(0);
    trace(&app, "auto", "fn:Plain::~Plain").0.exits(1).says("may count twice for one object");
    let (ran, hits) = trace(&app, "auto", "fn:_ZN5PlainD1Ev");
    ran.exits(0);
    assert_eq!(hits.len(), 7);
}

/// Zig names its functions `module.function`, and gives them a calling convention of its own.
fn a_dotted_name_has_no_arguments() {
    let app = build("gcc", "loops.c", &["-O2"]);
    run_in(&app, "objcopy", &["--redefine-sym", "depth=main.depth", "app"]).exits(0);
    let (_, hits) = trace(&app, "auto", "fn:main.depth(n)");
    assert_unreadable(&hits[0]["args"]["n"], "its own calling convention");
}

fn go_counts_each_call_once_and_has_no_arguments(backend: &str) {
    let app = Scratch::default();
    let mut go = Command::new("go");
    go.args(["build", "-o", "app"]).arg(fixture("go/calls.go")).current_dir(app.dir());
    go.env("GOCACHE", app.path("cache")).env("GOPATH", app.path("go")).run().exits(0);
    let (ran, hits) = trace(&app, backend, "fn:main.deep, fn:main.wide, fn:main.add(a, b)");
    ran.exits(0);
    assert_eq!(
        ["fn:main.deep", "fn:main.wide", "fn:main.add"].map(|it| count(&hits, it)),
        [1000, 20, 2]
    );
    assert_unreadable(&hits.last().unwrap()["args"]["a"], "written in Go");
    trace(&app, backend, "fn:main.twice").0.exits(1).says("it is inlined");
}
