//! Counted values, fields behind pointers, null and portable types, in a live run.

use sdt_test_support::Scratch;
use sdt_test_support::for_this_machine;
use serde_json::{Value as Json, json};

use crate::common::*;

const NULL: &str = "it is a null pointer";
const ITEM: &str = "arg:item(item: ptr, flags: i32 at item, cas: u64 at item+8, \
    name: str at item+16, next: ptr at item+24, next_length: u8 at next+48, tag: str in item+32, \
    ratio: f64 at item+40, length: u8 at item+0x30, start: str[length] at item+16)";

fn arguments(backend: &str, event: &str, mode: &str) -> Vec<Json> {
    let (_, hits) = clean(script(backend, &["-e", event, "--", &ARGUMENTS, mode]));
    hits.iter().map(|hit| hit["args"].clone()).collect()
}

fn hex(text: &str) -> Json {
    json!({ "bytes": text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>() })
}

fn is_null(value: &Json) -> bool {
    value["unreadable"] == NULL
}

fn is_unreadable(value: &Json) -> bool {
    value["unreadable"].is_string() && !is_null(value)
}

pub(crate) fn counted_values_have_their_length_or_are_unreadable(backend: &str) {
    let hits = arguments(backend, "arg:counted(_, text: str[n], data: bytes[n], n)", "lengths");
    let long: String = (0..4096).map(|at| char::from(b'a' + (at % 23) as u8)).collect();
    for (id, expected) in [(0, "GET"), (1, "a\0b\0"), (2, ""), (5, &long)] {
        assert_eq!([&hits[id]["text"], &hits[id]["data"]], [&json!(expected), &hex(expected)]);
    }
    assert!(is_null(&hits[3]["text"]) && is_null(&hits[3]["data"]), "{}", hits[3]);
    assert_eq!(hits[6]["text"], json!({ "text": long, "cut": true }));
    assert!(is_unreadable(&hits[6]["data"]), "{}", hits[6]);
    // It ends with its page. A kernel may copy nothing of a word that goes on past there.
    let is_excused = backend == "perf" && is_unreadable(&hits[7]["text"]);
    assert!(hits[7]["text"] == "end" || is_excused, "{}", hits[7]);
    for hit in [&hits[4], &hits[8], &hits[9]] {
        assert!(is_unreadable(&hit["text"]) && is_unreadable(&hit["data"]), "{hit}");
    }
    let limited = "arg:counted(id, text: str[n <= 2], _, n) if id == 0";
    assert_eq!(arguments(backend, limited, "lengths")[0]["text"], json!({"text":"GE","cut":true}));
}

pub(crate) fn long_values_belong_to_their_own_hit(backend: &str) {
    let hits = arguments(backend, "arg:two(letter, key: str[k], k, value: str[v], v)", "threads");
    assert_eq!(hits.len(), 40);
    for hit in hits {
        let letter = hit["letter"].as_u64().unwrap() as u8;
        assert_eq!(hit["key"], char::from(letter).to_string().repeat(3000));
        assert_eq!(hit["value"], char::from(letter + 1).to_string().repeat(4096));
    }
}

pub(crate) fn fields_are_right_null_or_unreadable(backend: &str) {
    let hits = arguments(backend, ITEM, "items");
    let of = |id: usize, names: &[&str]| -> Vec<Json> {
        names.iter().map(|name| hits[id][name].clone()).collect()
    };
    let all = ["flags", "cas", "name", "next_length", "tag", "ratio", "start"];
    assert_eq!(json!(of(0, &all)), json!([-3, u64::MAX, "first", 1, "tag", 0.5, "fi"]));
    assert_eq!(json!(of(1, &["flags", "cas", "next", "tag", "ratio"])), json!([0, 0, 0, "", 0.0]));
    for nulls in [of(1, &["name", "next_length", "start"]), of(2, &all), of(5, &all)] {
        assert!(nulls.iter().all(is_null), "{nulls:?}");
    }
    for unreadable in [of(3, &all), of(4, &["name", "next_length", "start"])] {
        assert!(unreadable.iter().all(is_unreadable), "{unreadable:?}");
    }
}

pub(crate) fn portable_types_and_a_functions_counted_argument_are_read(backend: &str) {
    let hits = arguments(backend, "arg:portable(a: usize, b: isize, c: char, d: bool)", "types");
    assert_eq!(hits, [json!({ "a": u64::MAX, "b": -2, "c": for_this_machine(-2, 254), "d": 1 })]);
    let hits =
        arguments(backend, "fn:counted(id: i32, text: str[n], n: i32) if id == 0", "lengths");
    assert_eq!(hits, [json!({ "id": 0, "text": "GET", "n": 3 })]);
}

pub(crate) fn a_recording_keeps_fields_and_knows_where_they_came_from(backend: &str) {
    let scratch = Scratch::default();
    let path = scratch.path("items.trace");
    let path = path.to_str().unwrap();
    tracer(&["record", "--backend", backend, "-o", path, "-e", ITEM, "--", &ARGUMENTS, "items"])
        .exits(0);
    let read = |event: &str| tracer(&["script", "--format=jsonl", "-i", path, "-e", event]);
    let hits = read("arg:item(p, version: u64 at p+8) if version > 2").exits(1).json_lines();
    assert_eq!(hits[0]["args"]["version"], u64::MAX);
    let nameless = read("arg:item if flags == 0 && name == null").says("left out 1 hit");
    assert_eq!(nameless.json_lines()[0]["args"]["length"], 1);
    read("arg:item(item, cas: u64 at item+12)").exits(2).says("was not captured");
    read("arg:item(item, flags: i64 at item)").exits(2).says("was captured as i32");
}

pub(crate) fn a_number_is_refused_as_a_pointer() {
    let event = "arg:counted(id, flags: u32 at id+4)";
    let (ran, _) = script("ptrace", &["-e", event, "--", &ARGUMENTS, "lengths"]);
    ran.exits(2).says("argument 1 of arg:counted is i32, which cannot be read as a pointer");
}
