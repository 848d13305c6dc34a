//! Notes that are moved, repeated, wrong or missing: see `notes.S`.

use std::path::PathBuf;
use std::sync::LazyLock;

use sdt_test_support::{Ran, Run, Tests, on_backends, test};
use serde_json::json;

use crate::listing::sites;
use crate::verify::trace;
use crate::{GCC, readelf, scratch, sdt_trace, source, text};

pub(crate) fn tests() -> Vec<Tests> {
    let tests = [
        on_backends!(a_moved_base_shifts_site_and_semaphore),
        on_backends!(a_base_of_zero_means_no_shift_and_a_warning),
        on_backends!(a_site_noted_twice_counts_once),
        on_backends!(two_markers_at_one_nop_both_fire),
        on_backends!(each_site_of_a_name_is_decoded_its_own_way),
        on_backends!(bad_sites_are_reported_and_left_alone_and_the_good_one_fires),
        on_backends!(a_semaphore_with_no_place_in_the_file_is_raised_or_reported),
        on_backends!(a_build_without_markers_is_an_error),
        test!(the_list_shows_each_fault_and_each_site_once),
    ];
    tests.into_iter().map(|test| test.needs(GCC)).collect()
}

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| scratch().compile("gcc", source("notes.c"), &[&source("notes.S")], "notes"));

#[track_caller]
fn agrees_on(backend: &'static str, prefix: &str) -> Ran {
    let traced = trace(backend, &[&format!("{prefix}*")], &[PROGRAM.clone().into()]);
    traced.agrees_on(|marker| marker.starts_with(prefix))
}

fn a_moved_base_shifts_site_and_semaphore(backend: &'static str) {
    agrees_on(backend, "asm:moved").exits(0);
}

fn a_base_of_zero_means_no_shift_and_a_warning(backend: &'static str) {
    agrees_on(backend, "asm:no_base").exits(0).says("no base address");
}

fn a_site_noted_twice_counts_once(backend: &'static str) {
    agrees_on(backend, "asm:twice").exits(0);
}

/// They fire at the same moment, so in no order.
fn two_markers_at_one_nop_both_fire(backend: &'static str) {
    let args = ["script", "--format=jsonl", "--backend", backend, "-e", "asm:shared*", "--"];
    let hits = sdt_trace(&args).arg(&*PROGRAM).run().exits(0).json_lines();
    let mut hits: Vec<_> =
        hits.iter().map(|hit| format!("{} {}", hit["event"], hit["args"])).collect();
    hits.sort();
    assert_eq!(hits, [r#""asm:shared_a" {"arg1":4}"#, r#""asm:shared_b" {"arg1":4}"#]);
}

fn each_site_of_a_name_is_decoded_its_own_way(backend: &'static str) {
    agrees_on(backend, "asm:several").exits(0);
}

fn bad_sites_are_reported_and_left_alone_and_the_good_one_fires(backend: &'static str) {
    let ran = agrees_on(backend, "asm:faulty").exits(1).says("not a nop");
    ran.says("2 sites were not armed, because they lie outside the code");
}

fn a_semaphore_with_no_place_in_the_file_is_raised_or_reported(backend: &'static str) {
    let traced = trace(backend, &["asm:zeroed"], &[PROGRAM.clone().into()]);
    if backend == "perf" && traced.ran.code == Some(1) {
        traced.ran.says("semaphore");
    } else {
        traced.agrees_on(|marker| marker == "asm:zeroed").exits(0);
    }
}

fn a_build_without_markers_is_an_error(backend: &'static str) {
    let name = format!("unmarked-{backend}");
    let program = scratch().compile("gcc", source("main.c"), &["-DFIRE=srand", "-w"], &name);
    sdt_trace(&["list"]).arg(&program).run().says("no markers");
    for events in [&[][..], &["-e", "c:*"]] {
        let mut command = sdt_trace(&["script", "--backend", backend]);
        command.args(events).args(["--", text(&program)]).run().exits(2).says("no marker");
    }
}

fn the_list_shows_each_fault_and_each_site_once() {
    let listed = sites(&PROGRAM);
    let of = |name: &str, key: &str| -> Vec<_> {
        let sites = listed.iter().filter(|(marker, _)| marker == name);
        sites.map(|(_, site)| site[key].clone()).collect()
    };
    let outside = json!("not in executable code");
    assert_eq!(
        of("asm:faulty", "fault"),
        [outside.clone(), json!(null), json!("not a nop"), outside]
    );
    assert_eq!(of("asm:faulty", "nop"), [false, true, false, false]);
    let symbols = readelf::symbols(&PROGRAM);
    let address = |name: &str| symbols.iter().find(|symbol| symbol.2 == name).unwrap().0;
    assert_eq!(of("asm:twice", "address"), [address("twice")]);
    assert_eq!(of("asm:moved", "semaphore"), [address("moved_semaphore")]);
    assert_eq!(of("asm:no_base", "semaphore"), [address("no_base_semaphore")]);
}
