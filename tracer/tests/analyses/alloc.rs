//! `alloc`, against a program's own books.

use sdt_test_support::{Run, Scratch};
use serde_json::{Value as Json, json};

use crate::common::{build, column, hit, on_events, trace};

/// Checks the totals against those that `family.c` prints, and returns the report.
fn traced_family(backend: &str, program: &std::path::Path, args: &[&str]) -> Json {
    let mut command = trace(&format!("alloc --format json --backend {backend} --"));
    let ran = command.arg(program).args(args).run().exits(0);
    let books = ran.stderr.lines().find(|line| line.starts_with('{')).expect("its books");
    let books = serde_json::from_str::<Json>(books).unwrap();
    let report = ran.json();
    for (key, value) in books.as_object().unwrap() {
        assert_eq!(&report[key], value, "{key} in {report}");
    }
    report
}

pub(crate) fn the_malloc_family_adds_up_to_the_programs_own_totals(backend: &str) {
    let scratch = Scratch::default();
    let report = traced_family(backend, &build(&scratch, "family"), &["fork"]);
    let stacks = report["stacks"].as_array().unwrap();
    for (allocator, bytes, caller) in [
        ("malloc", 101, "use_each"),
        ("calloc", 102, "use_each"),
        ("realloc", 103, "use_each"),
        ("reallocarray", 104, "use_each"),
        ("posix_memalign", 107 + 108, "aligned"),
        ("pvalloc", 110, "use_each"),
    ] {
        let stack = stacks.iter().find(|stack| stack["held_bytes"] == bytes).expect(allocator);
        assert_eq!([&stack["allocator"], &stack["frames"][0]["name"]], [allocator, caller]);
    }
}

pub(crate) fn an_allocators_own_function_can_be_named(backend: &str) {
    let scratch = Scratch::default();
    let events = "-e fn:calloc(_,size) -e ret:calloc(ptr) -e fn:free(ptr)";
    let mut command = trace(&format!("alloc {events} --format json --backend {backend} --"));
    let report = command.arg(build(&scratch, "leak")).run().exits(0).json();
    assert_eq!([&report["freed_bytes"], &report["held_bytes"]], [100 * 16, 0]);
}

pub(crate) fn by_default_a_tight_loop_of_allocations_is_counted_exactly() {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/analyses/churn.c", &["-O2", "-fno-builtin"], "churn");
    let report = trace("alloc --format json --").arg(program).arg("100000").run().exits(0).json();
    let churned: u64 = (0..100_000).map(|round| 64 + round % 64).sum();
    let totals = ["freed_objects", "freed_bytes", "held_objects", "held_bytes", "unknown_objects"];
    assert_eq!(totals.map(|key| &report[key]), [100_000, churned, 1000, 100_000, 0]);
    assert_eq!(report["stacks"][0]["frames"][0]["name"], "leak");
}

pub(crate) fn glibc_s_frees_at_a_thread_s_exit_are_not_unmatched(backend: &str) {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/analyses/thread_cache.c", &["-pthread"], "app");
    let mut command = trace(&format!("alloc --format json --backend {backend} --"));
    let ran = command.arg(program).run().exits(0);
    assert!(!ran.stderr.contains("lengthens"), "{ran:?}");
    let report = ran.json();
    assert_eq!([&report["freed_bytes"], &report["unmatched_frees"]], [7 * 40, 0]);
}

fn call(time: u64, tid: u32, name: &str, args: Json) -> Json {
    json!({ "time": time, "event": name, "pid": 1, "tid": tid, "args": args })
}

fn malloc(time: u64, tid: u32, size: u64, block: u64) -> Vec<Json> {
    vec![call(time, tid, "fn:malloc", json!([size])), call(time, tid, "ret:malloc", json!([block]))]
}

pub(crate) fn another_thread_may_get_the_old_address_before_realloc_returns() {
    let events = [
        malloc(0, 1, 10, 0x100),
        vec![call(1, 1, "fn:realloc", json!([0x100, 200]))],
        malloc(2, 2, 3000, 0x100),
        vec![call(3, 1, "ret:realloc", json!([0x900])), call(4, 1, "fn:free", json!([0x900]))],
    ];
    let report = on_events("alloc --format json", &events.concat()).exits(0).json();
    assert_eq!([&report["freed_bytes"], &report["held_bytes"]], [210, 3000]);
}

pub(crate) fn a_block_whose_free_may_have_been_missed_is_never_called_a_leak() {
    let free = vec![call(9, 1, "fn:free", json!([0]))];
    let aligned = vec![
        call(0, 1, "fn:posix_memalign", json!([0x50, 64, 10])),
        call(0, 1, "ret:posix_memalign", json!([0])),
    ];
    for (first, flags, why) in [
        ([malloc(0, 1, 10, 0x100), vec![json!({ "time": 1, "lost": 2 })]].concat(), "", "lost 2"),
        (malloc(0, 1, 10, 0x100), "--max-open 1", "--max-open"),
        (malloc(0, 1, 10, 0x200), "", "given out again"),
        (aligned, "", "posix_memalign"),
    ] {
        let events = [first, malloc(5, 1, 200, 0x200), free.clone()].concat();
        let report =
            on_events(&format!("alloc --format json {flags}"), &events).exits(1).says(why).json();
        assert_eq!([&report["unknown_bytes"], &report["held_bytes"]], [10, 200], "{why}");
    }
}

pub(crate) fn markers_allocate_by_any_key_and_size() {
    let take =
        |time, name, slot, length| hit(time, name, 1, json!({ "slot": slot, "length": length }));
    let events = [
        take(0, "take", 0, 5),
        take(1, "take", 1, 30),
        take(2, "borrow", 2, 10),
        hit(3, "give", 2, json!({ "slot": 0 })),
        hit(4, "give", 2, json!({ "slot": 0 })),
    ];
    let args = "alloc -e t:take,t:borrow -e t:give -k slot --size length --format json";
    let report = on_events(args, &events).exits(0).json();
    assert_eq!([&report["freed_bytes"], &report["unmatched_frees"]], [5, 1]);
    assert_eq!(column(&report["stacks"], "allocator"), json!(["t:take", "t:borrow"]));
    assert_eq!(column(&report["stacks"], "percent"), json!([75.0, 25.0]));
}

pub(crate) fn the_peak_is_what_the_largest_process_held_at_once() {
    let steps =
        [("x", 1, 10), ("y", 2, 30), ("x", 3, 5), ("free", 2, 0), ("x", 4, 20), ("free", 1, 0)];
    let mut events: Vec<Json> = (0..)
        .zip(steps)
        .map(|(time, (name, ptr, size))| hit(time, name, 1, json!({ "ptr": ptr, "size": size })))
        .collect();
    events.push(json!({ "time": 9, "event": "t:y", "pid": 2, "args": { "ptr": 1, "size": 44 } }));
    let args = "alloc -e t:x,t:y -e t:free";
    let report = on_events(&format!("{args} --format json"), &events).exits(0).json();
    assert_eq!(
        [&report["peak_bytes"], &report["peak_objects"], &report["held_bytes"]],
        [45, 3, 69]
    );
    assert_eq!(column(&report["peak_stacks"], "peak_bytes"), json!([30, 15]));
    let folded = on_events(&format!("{args} --sort peak --format folded"), &events).exits(0);
    assert_eq!(folded.says("largest of 2 processes").stdout, "t:x 15\nt:y 30\n");
}
