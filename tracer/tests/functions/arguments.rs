//! Hidden result pointers and structs passed by value: an argument is right, or is unreadable.

use sdt_test_support::{Scratch, Tests, for_this_machine, on_backends, test};

use crate::{build, count, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(positions_that_count_registers_are_read),
        test!(positions_that_count_parameters_are_right_or_unreadable),
        test!(a_name_needs_no_abi_tag),
        test!(a_type_or_a_name_that_contradicts_dwarf_is_unreadable),
        test!(a_rust_result_of_over_two_scalars_takes_a_hidden_pointer),
        test!(an_argument_after_any_rust_value_is_right_or_unreadable),
        test!(a_result_is_read_only_if_it_is_in_one_register),
        test!(an_argument_that_a_caller_may_not_load_is_unreadable),
        test!(another_calling_convention_is_unreadable),
    ]
}

/// Asserts that each event has one hit. Its `n` or `count` must be 5 if the event's flag is true,
/// and unreadable if not.
#[track_caller]
fn assert_reads(app: &Scratch, backend: &str, events: &[(&str, bool)]) {
    let specs: Vec<&str> = events.iter().map(|(spec, _)| *spec).collect();
    let (ran, hits) = trace(app, backend, &specs.join(", "));
    assert_eq!(hits.len(), events.len(), "{ran:?}");
    let are_all_read = events.iter().all(|&(_, is_read)| is_read);
    assert_eq!(ran.stderr.contains("some values are unreadable"), !are_all_read, "{ran:?}");
    for (hit, &(spec, is_read)) in hits.iter().zip(events) {
        let value = hit["args"].get("n").unwrap_or(&hit["args"]["count"]);
        assert!(
            if is_read { value.as_f64() == Some(5.0) } else { value["unreadable"].is_string() },
            "{spec}: {hit}"
        );
    }
}

fn positions_that_count_registers_are_read(backend: &str) {
    let events = [
        for_this_machine("fn:pad(out, count)", "fn:pad(count)"),
        for_this_machine("fn:big(_, n)", "fn:big(n)"),
        for_this_machine("fn:Maker::make(_, this, n)", "fn:Maker::make(this, n)"),
        for_this_machine("fn:after_big(n)", "fn:after_big(_, n)"),
        "fn:after_pair(a, b, count)",
        "fn:after_float(count)",
    ];
    for compiler in ["g++", "clang++"] {
        let app = build(compiler, "by_value.cc", &["-O2", "-g"]);
        assert_reads(&app, backend, &events.map(|spec| (spec, true)));
    }
}

fn positions_that_count_parameters_are_right_or_unreadable() {
    // aarch64 passes a result's address in a register of its own, and a large struct by address.
    let on_aarch64 = for_this_machine("x86-64", "aarch64") == "aarch64";
    let events = [
        ("fn:pad(n)", on_aarch64),
        ("fn:big(count)", on_aarch64),
        ("fn:pair(count)", true),
        ("fn:holder(n, _)", on_aarch64),
        ("fn:Maker::make(this, n)", on_aarch64),
        ("fn:after_big(big, n)", on_aarch64),
        ("fn:after_pair(_, count)", false),
        ("fn:after_id(_, count)", true),
        ("fn:after_holder(_, count)", true),
        ("fn:after_float(x, n)", false),
    ];
    for (compiler, flags) in [
        ("g++", ["-O0", "-gdwarf-4"]),
        ("g++", ["-O2", "-flto"]),
        ("clang++", ["-O2", "-gdwarf-5"]),
    ] {
        let app = build(compiler, "by_value.cc", &["-g", flags[0], flags[1]]);
        assert_reads(&app, "auto", &events);
    }
}

fn a_type_or_a_name_that_contradicts_dwarf_is_unreadable() {
    let right = [
        "fn:Maker::add(_, n)",
        "ret:Maker::add(n)",
        "fn:as_float(n: f32)",
        "ret:as_float(n: f32)",
        "ret:as_double(n: f64)",
    ];
    let wrong = [
        ("fn:Maker::add(n)", "takes `n` at position 2"),
        ("ret:Maker::add(n: f64)", "give it an integer type"),
        ("fn:as_float(n: f64)", "give it the type f32"),
        ("ret:as_float(n: f64)", "give it the type f32"),
        ("ret:as_double(n)", "give it the type f64"),
        ("ret:as_long_double(n: f64)", "neither f32 nor f64"),
    ];
    for compiler in ["g++", "clang++"] {
        let app = build(compiler, "by_value.cc", &["-O2", "-g"]);
        assert_reads(&app, "auto", &right.map(|spec| (spec, true)));
        assert_reads(&app, "auto", &[("fn:after_holder(count: i32)", false)]);
        let (ran, hits) = trace(&app, "auto", &wrong.map(|(spec, _)| spec).join(", "));
        assert_eq!(hits.len(), wrong.len(), "{ran:?}");
        ran.says("some values are unreadable");
        for (hit, (spec, remedy)) in hits.iter().zip(wrong) {
            let why = hit["args"]["n"]["unreadable"].as_str().unwrap_or_default();
            assert!(why.contains(remedy), "{spec}: {hit}");
        }
    }
}

/// The types in `shapes.rs` that are returned in registers, and in memory on x86-64.
const IN_REGISTERS: &str = "unit id small_pair small_triple unit_or_int text option option_text option_float nested_option io_result mixed_pair";
const IN_MEMORY: &str = "result int_or_float text_or_int option_pair string triple array";

fn a_rust_result_of_over_two_scalars_takes_a_hidden_pointer() {
    let on_aarch64 = for_this_machine("x86-64", "aarch64") == "aarch64";
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        let app = build("rustc", "shapes.rs", &["--edition=2024", "-g", level]);
        for (shapes, arguments, is_read) in [
            (IN_REGISTERS, "n", true),
            (IN_MEMORY, "n", on_aarch64),
            (IN_MEMORY, "_, n", !on_aarch64),
        ] {
            let spec = |shape| format!("fn:shapes::{shape}::returns({arguments})");
            let specs: Vec<String> = shapes.split(' ').map(spec).collect();
            let events: Vec<_> = specs.iter().map(|spec| (&**spec, is_read)).collect();
            assert_reads(&app, "auto", &events);
        }
        let by_parameter = ["fn:unmangled(n)", "fn:shapes::future(n)"];
        assert_reads(&app, "auto", &by_parameter.map(|spec| (spec, on_aarch64)));
        let by_register = ["fn:unmangled(_, n)", "fn:shapes::future(_, n)"];
        assert_reads(&app, "auto", &by_register.map(|spec| (spec, !on_aarch64)));
    }
}

fn an_argument_after_any_rust_value_is_right_or_unreadable() {
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        let app = build("rustc", "shapes.rs", &["--edition=2024", "-g", level]);
        let (ran, hits) = trace(&app, "auto", "fn:shapes::*::takes(_, n)");
        assert_eq!(hits.len(), 19, "{ran:?}");
        for hit in hits {
            let n = &hit["args"]["n"];
            assert!(*n == 5 || n["unreadable"].is_string(), "{hit}");
        }
        let by_register = [
            "fn:shapes::unit::takes(n)",
            "fn:shapes::id::takes(_, n)",
            "fn:shapes::text::takes(_, _, n)",
        ];
        assert_reads(&app, "auto", &by_register.map(|spec| (spec, true)));
    }
}

fn a_result_is_read_only_if_it_is_in_one_register() {
    let app = build("rustc", "shapes.rs", &["--edition=2024", "-g"]);
    let (_, hits) = trace(&app, "auto", "ret:shapes::id::returns(n)");
    assert_eq!(hits[0]["args"]["n"], 1);
    let specs = [
        "ret:shapes::unit::returns(n)",
        "ret:shapes::small_pair::returns(n)",
        "ret:shapes::option::returns(n)",
        "ret:shapes::unit_or_int::returns(n: u32)",
        "ret:shapes::result::returns(n)",
        "ret:shapes::small_future(n: u32)",
    ];
    assert_reads(&app, "auto", &specs.map(|spec| (spec, false)));

    let app = build("g++", "by_value.cc", &["-O2", "-g"]);
    let specs = ["ret:pair(n)", "ret:big(n)", "ret:pad(n)", "ret:as_seconds(n)"];
    assert_reads(&app, "auto", &specs.map(|spec| (spec, false)));
    assert_reads(&app, "auto", &[("ret:as_seconds(n: f64)", true)]);
}

fn an_argument_that_a_caller_may_not_load_is_unreadable() {
    for (compiler, level, is_read) in
        [("gcc", "-O2", true), ("clang", "-O0", true), ("clang", "-O2", false)]
    {
        let app = build(compiler, "conventions.c", &["-g", level, "-w"]);
        assert_reads(&app, "auto", &[("fn:ignores(n)", is_read)]);
        if compiler == "clang" {
            assert_reads(&app, "auto", &[("fn:loops(n)", is_read), ("fn:loads(n)", is_read)]);
        }
        assert_reads(&app, "auto", &[("fn:ignores(_, count)", true)]);
    }
}

fn another_calling_convention_is_unreadable() {
    let on_aarch64 = for_this_machine("x86-64", "aarch64") == "aarch64";
    for (compiler, level) in [("gcc", "-O2"), ("clang", "-O0")] {
        let app = build(compiler, "conventions.c", &["-g", level, "-w"]);
        assert_reads(
            &app,
            "auto",
            &[("fn:old_style(n: f64)", true), ("fn:windows(n)", on_aarch64)],
        );
        assert_reads(&app, "auto", &[("fn:old_style(n: f32)", false)]);
    }
}

fn a_name_needs_no_abi_tag() {
    let app = build("g++", "by_value.cc", &["-O2"]);
    for (events, name) in [
        ("fn:pad", "fn:pad"),
        ("fn:pad, fn:pad*", "fn:pad"),
        ("\"fn:pad[abi:cxx11]\"", "fn:pad[abi:cxx11]"),
    ] {
        let (ran, hits) = trace(&app, "auto", events);
        ran.exits(0);
        assert_eq!([count(&hits, name), hits.len()], [1, 1], "{events}");
    }
}
