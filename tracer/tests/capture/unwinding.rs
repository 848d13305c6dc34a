//! The analyses, on calls that are unwound or that share a return.

use sdt_test_support::{Ran, Scratch};
use serde_json::{Value as Json, json};

use crate::common::*;

/// Runs `sdt-trace WORDS… REST…`, where `words` is split at spaces.
fn run(words: &str, rest: &[&str]) -> Ran {
    tracer(&words.split(' ').chain(rest.iter().copied()).collect::<Vec<_>>())
}

/// Checks that the call with n = 0 is the unpaired one, live and from a recording.
fn assert_inner_call_is_unwound(backend: &str, function: &str, command: &[&str]) {
    let scratch = Scratch::default();
    let path = scratch.path("trace");
    let path = path.to_str().unwrap();
    let events = format!("-e fn:{function}(n) -e ret:{function}(n)");
    let live = [&["--backend", backend, "--"], command].concat();
    run(&format!("record {events} -o {path}"), &live).exits(0);
    for source in [&live[..], &["-i", path]] {
        for key in ["@tid", "n"] {
            let report = run(&format!("pair {events} -k {key} --format json"), source).json();
            let [start] = &report["unpaired"].as_array().unwrap()[..] else { panic!("{report}") };
            assert_eq!(json!([start["args"]["n"], start["reason"]]), json!([0, "unwound"]));
            assert_eq!(report["paired"], 1);
        }
    }
    run(&format!("delay {events} -i {path} --fail-if"), &["calls > 1"]).exits(0);
}

pub(crate) fn a_return_ends_its_own_call_after_a_throw_or_longjmp(backend: &str) {
    for function in ["throws", "jumps"] {
        assert_inner_call_is_unwound(backend, function, &[&UNWINDING, "recursion"]);
    }
}

pub(crate) fn a_return_ends_its_own_call_after_a_panic(backend: &str) {
    let scratch = Scratch::default();
    let program = scratch.compile("rustc", "c/capture/panics.rs", &["--edition=2024"], "panics");
    assert_inner_call_is_unwound(backend, "panics", &[program.to_str().unwrap()]);
}

pub(crate) fn calls_after_a_throw_have_their_own_callers(backend: &str) {
    let events =
        ["catcher", "guarded", "thrower", "work"].map(|it| format!("-e fn:{it} -e ret:{it}"));
    let words = format!("calls --backend {backend} --format json {}", events.join(" "));
    let report = run(&words, &["--", &UNWINDING, "cleanup"]).exits(0).json();
    let tree = report["tree"].as_array().unwrap();
    let line = |row: &Json| {
        let caller = row["parent"].as_u64().map(|at| &tree[at as usize]["name"]);
        json!([caller, row["name"], row["unfinished"]]).to_string()
    };
    let mut lines: Vec<String> = tree.iter().map(line).collect();
    lines.sort();
    let expected = [
        r#"["catcher","guarded",1]"#,
        r#"["catcher","work",0]"#,
        r#"["guarded","thrower",1]"#,
        r#"["guarded","work",0]"#,
        r#"[null,"catcher",0]"#,
    ];
    assert_eq!(lines, expected);
}

pub(crate) fn returns_out_of_order_are_a_gap_for_what_pairs_them(backend: &str) {
    const GAP: &str = "incomplete: calls returned out of order";
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/complete/coroutines.c", &[], "coroutines");
    let [trace, lines] = ["trace", "lines"].map(|it| scratch.path(it).display().to_string());
    let live = ["--backend", backend, "--", program.to_str().unwrap()];
    let steps = "-e fn:step -e ret:step";
    run(&format!("record {steps} -e fn:puts -e ret:puts -o {trace}"), &live).exits(0);
    run(&format!("script --format jsonl -i {trace} -o {lines}"), &[]).exits(0);
    run(&format!("delay {steps}"), &live).exits(1).says(GAP);
    for input in [&trace, &lines] {
        for command in ["delay", "pair", "calls", "script --format chrome"] {
            let ran = run(&format!("{command} {steps} -i {input}"), &[]).says(GAP);
            assert_ne!(ran.code, Some(0), "{ran:?}");
        }
        // Counts need no order, and `puts` never yields.
        run(&format!("count {steps} -i {input}"), &[]).exits(0);
        run(&format!("delay -e fn:puts -e ret:puts -i {input}"), &[]).exits(0);
    }
    let in_another_thread = ["--backend", backend, "--", &RETURNS, "migrate"];
    run("delay -e fn:yields -e ret:yields", &in_another_thread).exits(1).says(GAP);
}

pub(crate) fn an_allocator_that_throws_hides_no_later_block(backend: &str) {
    let events = "-e fn:take(size) -e ret:take(ptr) -e fn:give(ptr) --size size -k ptr";
    let words = format!("alloc --backend {backend} {events} --format folded");
    let ran = run(&words, &["--", &UNWINDING, "allocate"]).exits(0);
    assert!(ran.stdout.ends_with(" 24\n"), "{ran:?}");
}

pub(crate) fn each_tail_call_of_a_cycle_returns(backend: &str) {
    let events = "fn:even, ret:even, ret:odd";
    let (_, hits) = clean(script(backend, &["-e", events, "--", &UNWINDING, "tail", "5"]));
    let names: Vec<&Json> = hits.iter().map(|hit| &hit["event"]).collect();
    assert_eq!(names, [["fn:even"; 3].to_vec(), ["ret:odd", "ret:even"].repeat(3)].concat());

    // The code shows no cycle here, so the second entry could also follow an unseen longjmp.
    let (ran, hits) = script(backend, &["-e", "ret:indirect", "--", &UNWINDING, "indirect"]);
    ran.exits(1).says("ret:indirect may have extra hits");
    assert_eq!(hits.len(), 3);
}

pub(crate) fn a_return_beside_builtin_setjmp_is_in_doubt(backend: &str) {
    let (ran, _) = script(backend, &["-e", "ret:leaves", "--", &UNWINDING, "builtin"]);
    ran.exits(1).says("ret:leaves may have extra hits: a caller uses __builtin_setjmp");
}

pub(crate) fn too_many_tail_calls_are_a_gap() {
    let ran = run("count --backend jump -e ret:even --", &[&UNWINDING, "tail", "200000"]);
    ran.exits(1).says("over 65536 tail calls shared one frame");
}

pub(crate) fn no_gate_passes_inside_a_call_that_never_ended() {
    let scratch = Scratch::default();
    let hit = |(time, event)| format!("{}\n", json!({ "time": time, "event": event, "tid": 7 }));
    scratch.write("input", [(0, "fn:f"), (200, "fn:f"), (230, "ret:f")].map(hit).concat());
    let words = format!("delay -e fn:f -e ret:f -i {}", scratch.path("input").display());
    run(&words, &[]).exits(0).says("1 span lay inside a call that never ended");
    let ran = run(&words, &["--fail-if", "max > 100ns"]).exits(1);
    assert!(format!("{ran:?}").contains("returns may be paired with the wrong calls"), "{ran:?}");
}
