//! Files that keep their names, tables or libraries in unusual places.

use std::fs;

use object::{Object, ObjectSection};
use sdt_test_support::{Need, Scratch, Tests, for_this_machine, on_backends, test};
use serde_json::Value as Json;

use crate::{SDT_TRACE, build, count, run_in, script, trace};

pub(crate) fn tests() -> Vec<Tests> {
    let xz = Need::Program("xz");
    vec![
        on_backends!(mini_debug_info_names_functions_and_frames).needs(xz),
        test!(damaged_mini_debug_info_is_named_as_the_cause).needs(xz),
        test!(the_error_for_a_stripped_file_says_that_it_is_stripped),
        test!(a_mistyped_function_gets_the_nearest_name),
        on_backends!(an_eh_frame_hdr_needs_no_table),
        test!(dropped_functions_give_no_frames_and_no_lines),
        on_backends!(the_loader_can_be_run_by_hand),
        test!(a_half_float_in_a_register_has_the_true_reason).needs(Need::X86_64),
        test!(a_static_library_is_named_as_such),
        test!(resuming_a_coroutine_is_not_a_call),
        test!(an_unknown_suffix_is_a_gap),
    ]
}

/// The innermost frames of the first hit of `app:tick`.
fn frames(app: &Scratch, backend: &str, flags: &[&str]) -> Vec<Json> {
    let args = [&["--stack", "-e", "app:tick"], flags, &["--", "./app"]].concat();
    let (ran, hits) = script(app, backend, &args);
    ran.exits(0);
    hits[0]["frames"].as_array().unwrap().clone()
}

fn names(frames: &[Json]) -> Vec<&str> {
    frames.iter().map(|frame| frame["name"].as_str().unwrap_or_default()).collect()
}

/// `local.c`, stripped as Fedora does it. `edit` is a command to run on `mini.xz` first.
fn with_mini_debug_info(edit: &str) -> Scratch {
    let app = build("gcc", "local.c", &["-O2"]);
    let script = format!(
        "objcopy --only-keep-debug app mini && objcopy -S -K inner -K main mini && xz mini && \
         {edit} && strip app && objcopy --add-section .gnu_debugdata=mini.xz app"
    );
    run_in(&app, "sh", &["-c", &script]).exits(0);
    app
}

fn mini_debug_info_names_functions_and_frames(backend: &str) {
    let app = with_mini_debug_info("true");
    let (ran, hits) = trace(&app, backend, "fn:inner");
    ran.exits(0);
    assert_eq!(count(&hits, "fn:inner"), 1);
    assert_eq!(names(&frames(&app, backend, &[]))[..2], ["inner", "main"]);
}

fn damaged_mini_debug_info_is_named_as_the_cause() {
    for edit in ["truncate -s 100 mini.xz", "echo text | xz > mini.xz"] {
        let app = with_mini_debug_info(edit);
        trace(&app, "auto", "fn:inner").0.exits(2).says(".gnu_debugdata section cannot be read");
    }
}

fn the_error_for_a_stripped_file_says_that_it_is_stripped() {
    let app = build("gcc", "local.c", &["-O2", "-s"]);
    trace(&app, "auto", "fn:inner").0.exits(2).says("app is stripped");
}

fn a_mistyped_function_gets_the_nearest_name() {
    let app = build("gcc", "clones.c", &["-O3"]);
    let ran = trace(&app, "auto", "ret:onyl").0.exits(2).says("did you mean `ret:only`?");
    assert!(!ran.stderr.contains("stripped"), "{ran:?}");
}

fn an_eh_frame_hdr_needs_no_table(backend: &str) {
    const DW_EH_PE_OMIT: u8 = 0xff;
    let app = build("gcc", "local.c", &["-O2"]);
    let mut data = fs::read(app.path("app")).unwrap();
    let elf = object::File::parse(&*data).unwrap();
    let (header, _) = elf.section_by_name(".eh_frame_hdr").unwrap().file_range().unwrap();
    // These two bytes are the encodings of the table's length and of its entries.
    data[header as usize + 2..][..2].fill(DW_EH_PE_OMIT);
    app.write_executable("app", data);
    assert_eq!(names(&frames(&app, backend, &[]))[..2], ["inner", "main"]);
}

fn dropped_functions_give_no_frames_and_no_lines() {
    for (compiler, dwarf, linker) in [
        ("gcc", "-gdwarf-5", "-fuse-ld=bfd"),
        ("gcc", "-gdwarf-4", "-fuse-ld=bfd"),
        ("gcc", "-gdwarf-4", "-fuse-ld=gold"),
        ("clang", "-gdwarf-5", "-fuse-ld=bfd"),
    ] {
        let flags = ["-O1", "-ffunction-sections", "-Wl,--gc-sections", dwarf, linker];
        let frames = frames(&build(compiler, "dropped.c", &flags), "auto", &["--srcline"]);
        assert_eq!(names(&frames)[..3], ["fire", "work", "main"], "{compiler} {flags:?}");
        let lines: Vec<&Json> = frames[..3].iter().map(|frame| &frame["line"]).collect();
        assert_eq!(lines, [14, 17, 24], "{compiler} {flags:?}");
    }
}

fn the_loader_can_be_run_by_hand(backend: &str) {
    let loader = for_this_machine("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1");
    let app = Scratch::default();
    fs::create_dir(app.path("lib")).unwrap();
    app.compile("gcc", "c/functions/plugin.c", &["-shared", "-fPIC"], "lib/libplugin.so");
    app.compile("gcc", "c/functions/plugin.c", &["-DHOST", "-Llib", "-lplugin"], "app");
    let args = ["-e", "plugin:call", "--", loader, "--library-path", "lib", "./app"];
    let (ran, hits) = script(&app, backend, &args);
    ran.exits(0);
    assert_eq!(hits.len(), 1);
}

fn a_half_float_in_a_register_has_the_true_reason() {
    let (_, hits) = trace(&build("gcc", "half.c", &["-O2"]), "auto", "app:half");
    let value = &hits[0]["args"]["arg1"];
    assert!(value["unreadable"].as_str().unwrap().contains("_Float16"), "{value}");
}

fn a_static_library_is_named_as_such() {
    let app = build("gcc", "local.c", &["-c"]);
    for (mode, name) in [("rc", "plain.a"), ("rcT", "thin.a")] {
        run_in(&app, "ar", &[mode, name, "app"]).exits(0);
        run_in(&app, SDT_TRACE, &["list", name]).exits(2).says("it is a static library");
    }
}

fn resuming_a_coroutine_is_not_a_call() {
    for compiler in ["g++", "clang++"] {
        let app = build(compiler, "coroutine.cc", &["-std=c++20", "-O0", "-g"]);
        for event in ["fn:steps", "fn:step*"] {
            let (ran, hits) = trace(&app, "auto", event);
            ran.exits(0);
            assert_eq!(hits.len(), 1, "{compiler} {event}");
        }
        if compiler == "clang++" {
            assert_eq!(trace(&app, "auto", "fn:_Z5stepsi.resume").1.len(), 3);
        }
    }
}

fn an_unknown_suffix_is_a_gap() {
    let app = build("g++", "coroutine.cc", &["-std=c++20", "-O0"]);
    trace(&app, "auto", "fn:odd").0.exits(1).says("unknown suffix: _Z3oddv.unknown");
    trace(&app, "auto", "fn:_Z3oddv.unknown").0.exits(0);
}
