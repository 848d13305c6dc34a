//! Rust's emitters: our macro, and the `probe` and `usdt` crates.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use sdt_test_support::{Need, Run, Tests, on_backends, test, workspace};

use crate::linkers::rustc;
use crate::listing::sites;
use crate::verify::trace;
use crate::{readelf, scratch};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(each_rust_crate_gives_its_values),
        on_backends!(lazy_arguments_are_evaluated_only_for_the_marker_that_is_traced),
        test!(our_macro_notes_each_type),
        test!(our_sites_are_a_short_nop_and_a_long_one).needs(Need::X86_64),
        test!(our_macro_leaves_nothing_on_another_target),
    ]
}

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    // A guest has no cargo.
    if let Some(directory) = std::env::var_os("SDT_BIN") {
        return PathBuf::from(directory).join("sdt-emitters");
    }
    let args = ["build", "--package=sdt-emitters", "--features=peers", "--message-format=json"];
    let built = Command::new(env!("CARGO")).args(args).current_dir(workspace()).run().exits(0);
    let messages = built.json_lines();
    messages.iter().find_map(|message| message["executable"].as_str()).unwrap().into()
});

fn each_rust_crate_gives_its_values(backend: &'static str) {
    let counted = "ours:counted(_, _: str[a], a, _: str[b], b)";
    let events = [counted, "ours:text(_: str)", "by_usdt:text(_: str)", "ours:*", "by_*:*"];
    trace(backend, &events, &[PROGRAM.clone().into()]).agrees().says("evaluations: 2");
}

fn lazy_arguments_are_evaluated_only_for_the_marker_that_is_traced(backend: &'static str) {
    let traced = trace(backend, &["ours:none"], &[PROGRAM.clone().into()]);
    let ran = traced.agrees_on(|marker| marker == "ours:none").exits(0);
    assert_eq!(ran.stderr.matches("evaluations: 0").count(), 3, "{}", ran.stderr);
}

fn our_macro_notes_each_type() {
    let notes = readelf::notes(&PROGRAM);
    for (marker, expected, has_semaphore) in [
        ("ours:none", "", false),
        ("ours:twelve", "-1 1 -2 2 -4 4 -8 8 8 -8 1 1", false),
        ("ours:floats", "4f 8f", false),
        ("ours:pointers", "8 8 8", false),
        ("ours:counted", "-1 8 8 8 8 4f", false),
        ("ours:lazy", "-4 -4", true),
    ] {
        let note = notes.iter().find(|note| note.marker == marker).expect(marker);
        let sizes: Vec<_> = note.arguments.split(' ').flat_map(|a| a.split('@').next()).collect();
        assert_eq!((&*sizes.join(" "), note.semaphore != 0), (expected, has_semaphore), "{marker}");
    }
}

fn our_sites_are_a_short_nop_and_a_long_one() {
    let bytes = std::fs::read(&*PROGRAM).unwrap();
    let mut ours = sites(&PROGRAM);
    ours.retain(|(marker, _)| marker.starts_with("ours:"));
    assert_eq!(ours.len(), 7);
    for (marker, site) in ours {
        let code = &bytes[site["file_offset"].as_u64().unwrap() as usize..][..11];
        assert_eq!(code, [0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0], "{marker}");
    }
}

/// The `miri` setting selects the same code as another processor, and needs no second toolchain.
fn our_macro_leaves_nothing_on_another_target() {
    let library = scratch().path("libunsupported.rlib");
    let object = scratch().path("unmarked.o");
    let flags = ["--cfg=miri", "--crate-type=rlib", "--crate-name=sdt_marker"];
    rustc().args(flags).args(["evloop/marker/src/lib.rs", "-o"]).arg(&library).run().exits(0);
    let mut command = rustc();
    command.args(["--crate-type=lib", "--emit=obj", "fixtures/emitters/linked.rs", "-o"]);
    command.arg(&object).arg(format!("--extern=sdt_marker={}", library.display())).run().exits(0);
    let sections = Command::new("readelf").arg("-SW").arg(object).run().says("fire_rust").stdout;
    assert!(!sections.contains("stapsdt") && !sections.contains(".probes"), "{sections}");
}
