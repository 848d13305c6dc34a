//! The event grammar in a live run: values, filters, stacks, and recordings of them.

use sdt_test_support::Scratch;
use sdt_test_support::for_this_machine;
use serde_json::{Value as Json, json};

use crate::common::*;

fn is_unreadable(value: &Json) -> bool {
    value["unreadable"].is_string()
}

pub(crate) fn strings_are_whole_cut_or_unreadable_as_at_the_hit(backend: &str) {
    let args = ["-e", "cap:text(id, text: str, head: bytes[4])", "--", &SUBJECT, "strings"];
    let (_, hits) = clean(script(backend, &args));
    let (text, head) = (column(&hits, "cap:text", "text"), column(&hits, "cap:text", "head"));
    assert_eq!(hits.len(), 10);
    // Null, unmapped, and mapped with no access.
    for id in [0, 2, 8] {
        assert!(is_unreadable(&text[id]) && is_unreadable(&head[id]), "{}", hits[id]);
    }
    assert_ne!(text[0], text[2], "null and unmapped have different reasons");
    assert_eq!((&text[1], &head[1]), (&json!(""), &json!({ "bytes": "00000000" })));
    let start = text[3]["text"].as_str().unwrap_or_default();
    assert!(start.len() >= 64 && start.bytes().all(|byte| byte == b'y'), "{}", text[3]);
    assert_eq!(text[3]["cut"], true);
    assert_eq!((&text[4]["hex"], &head[4]["bytes"]), (&json!("61fffe7a"), &json!("61fffe7a")));
    assert_eq!([&text[5], &text[6], &text[7]], ["before", "after", "edge"]);
    // It runs into a page with no access, and so has no end.
    let is_cut = text[9]["cut"] == true
        && text[9]["text"].as_str().is_some_and(|start| "xxx".starts_with(start));
    assert!(is_cut || is_unreadable(&text[9]), "{}", text[9]);
    assert!(is_unreadable(&head[9]), "{}", head[9]);
}

pub(crate) fn an_unreadable_string_passes_no_filter(backend: &str) {
    let event = "cap:text(id, text: str) if id < 3 && text != 'something'";
    let (ran, hits) = script(backend, &["-e", event, "--", &SUBJECT, "strings"]);
    ran.exits(1).says("incomplete");
    // A null pointer is known to differ from any text.
    assert_eq!(column(&hits, "cap:text", "id"), json!([0, 1]));
}

const EVENTS: [&str; 8] = [
    "-e",
    "%cap:item(n, parity: str, low: u8) if n > 1 && parity == 'even'",
    "-e",
    "sdt_cap:h?t",
    "-e",
    "fn:branch(n) if n <= 2, ret:bra*(result: i32) if result > 30",
    "-e",
    // The number is that of `close`.
    for_this_machine(
        "tp:raw_syscalls:sys_enter if args0 == 12345 && id == 3",
        "tp:raw_syscalls:sys_enter if args0 == 12345 && id == 57",
    ),
];

pub(crate) fn names_types_globs_filters_functions_and_tracepoints_work_together(backend: &str) {
    let (_, hits) = clean(script(backend, &[&EVENTS[..], &["--", &SUBJECT, "items"]].concat()));
    let seen: Vec<Json> = hits.iter().map(|hit| json!([hit["event"], hit["args"]])).collect();
    let expected = [
        json!(["fn:branch", { "n": 1 }]),
        json!(["fn:branch", { "n": 2 }]),
        json!(["cap:item", { "n": 2, "parity": "even", "low": 254 }]),
        json!(["ret:branch", { "result": 31 }]),
        json!(["cap:item", { "n": 4, "parity": "even", "low": 252 }]),
        json!(["ret:branch", { "result": 41 }]),
        json!(["cap:hit", { "arg1": 1 }]),
    ];
    let (call, rest) = seen.split_last().unwrap();
    assert_eq!(rest, expected);
    assert_eq!(call[0], "tp:raw_syscalls:sys_enter");
}

pub(crate) fn stacks_name_the_callers(backend: &str) {
    let events = "cap:item(n) if n == 1, fn:leaf(n) if n == 1";
    let (_, hits) = clean(script(backend, &["--stack", "-e", events, "--", &SUBJECT, "items"]));
    assert_eq!(hits.len(), 2);
    for hit in hits {
        let frames = hit["frames"].as_array().unwrap().iter();
        let names: Vec<&Json> = frames.map(|frame| &frame["name"]).take(4).collect();
        assert_eq!(names, ["leaf", "branch", "items", "main"], "{hit}");
    }
}

pub(crate) fn a_recording_reads_as_the_live_run_did(backend: &str) {
    let scratch = Scratch::default();
    let path = scratch.path("run.trace");
    let path = path.to_str().unwrap();
    let command = ["--stack", "--", &SUBJECT, "items"];
    // All but the system call, whose spare registers hold addresses.
    let events = &EVENTS[..6];
    tracer(&[&["record", "--backend", backend, "-o", path], events, &command].concat()).exits(0);
    let read = tracer(&["script", "--stack", "--format=jsonl", "-i", path]).exits(0).json_lines();
    let (_, live) = clean(script(backend, &[events, &command].concat()));
    let lasting = |hits: &[Json]| -> Vec<Json> {
        let keep = |hit: &Json| {
            json!([hit["event"], hit["args"], hit["comm"], hit["distorted"], hit["frames"][0]])
        };
        hits.iter().map(keep).collect()
    };
    assert_eq!(lasting(&read), lasting(&live));
    assert_eq!(live.len(), 7);
    assert_eq!(live[0]["distorted"] == true, backend == "ptrace");
}

pub(crate) fn floats_of_functions_are_read(backend: &str) {
    let events = "fn:scale(count, factor: f64), ret:scale(product: f64)";
    let (_, hits) = clean(script(backend, &["-e", events, "--", &SUBJECT, "items"]));
    let args: Json = hits.iter().map(|hit| hit["args"].clone()).collect();
    assert_eq!(args, json!([{ "count": 3, "factor": 0.5 }, { "product": 1.5 }]));
}

pub(crate) fn other_tracepoints_are_refused_with_the_remedy(backend: &str) {
    for event in ["tp:sched:sched_switch", "tp:*:sys_enter"] {
        let (ran, _) = script(backend, &["-e", event, "--", &SUBJECT, "exit"]);
        assert_eq!(ran.exits(2).says(event).says("--backend perf").stdout, "");
    }
}
