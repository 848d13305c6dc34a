//! Hidden result pointers and structs passed by value: an argument is right, or is unreadable.

use sdt_test_support::{Scratch, Tests, for_this_machine, on_backends, test};

use crate::{build, count, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(positions_that_count_registers_are_read),
        test!(positions_that_count_parameters_are_right_or_unreadable),
        test!(a_name_needs_no_abi_tag),
        test!(a_type_or_a_name_that_contradicts_dwarf_is_unreadable),
        test!(a_unit_parameter_takes_no_register),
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
    assert_eq!(ran.stderr.contains("some arguments are unreadable"), !are_all_read, "{ran:?}");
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
        let (ran, hits) = trace(&app, "auto", &wrong.map(|(spec, _)| spec).join(", "));
        assert_eq!(hits.len(), wrong.len(), "{ran:?}");
        ran.says("some arguments are unreadable");
        for (hit, (spec, remedy)) in hits.iter().zip(wrong) {
            let why = hit["args"]["n"]["unreadable"].as_str().unwrap_or_default();
            assert!(why.contains(remedy), "{spec}: {hit}");
        }
    }
}

fn a_unit_parameter_takes_no_register() {
    let app = build("rustc", "unit.rs", &["-g"]);
    assert_reads(&app, "auto", &[("fn:unit::after_unit(_, n)", false)]);
    assert_reads(&app, "auto", &[("fn:unit::after_unit(n)", true)]);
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
