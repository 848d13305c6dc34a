//! Fields by name, in a live run and in its recording. `tests/files` has the forms of DWARF.

use sdt_test_support::Scratch;
use serde_json::{Value as Json, json};

use crate::common::*;

fn arguments(backend: &str, event: &str) -> Vec<Json> {
    let (_, hits) = clean(script(backend, &["-e", event, "--", &FIELDS]));
    hits.iter().map(|hit| hit["args"].clone()).collect()
}

/// Asserts the value of each field in the first hit, and returns all hits.
#[track_caller]
fn assert_fields(backend: &str, event: &str, fields: &[(&str, Json)]) -> Vec<Json> {
    let list: Vec<&str> = fields.iter().map(|(field, _)| *field).collect();
    let hits = arguments(backend, &format!("{event}(it: struct item, {})", list.join(", ")));
    for (field, expected) in fields {
        assert_eq!(&hits[0][field.split([' ', ':']).next().unwrap()], expected, "{field}");
    }
    hits
}

pub(crate) fn numbers_have_the_type_of_their_field(backend: &str) {
    let fields = [
        ("flags at it->flags", json!(-3)),
        ("bits: u32 at it->flags", json!(u32::MAX - 2)),
        ("cas at it->header.cas", json!(u64::MAX)),
        ("high at it->high", json!(7)),
        ("both at it->both", json!(7 << 16 | 6)),
        ("colour at it->colour", json!(-2)),
        ("live at it->live", json!(1)),
        ("ratio at it->ratio", json!(0.5)),
        ("weight at it->weight", json!(-2.25)),
        ("cell at it->grid[1][2]", json!(6)),
        ("corner at it->corners[1].y", json!(13)),
    ];
    assert_fields(backend, "fields:item", &fields);
}

pub(crate) fn text_and_bytes_are_read_in_the_struct_or_behind_it(backend: &str) {
    let fields = [
        ("name at it->name", json!("first")),
        ("hash at it->hash", json!({ "bytes": "0100ff" })),
        ("key: str[nkey] at it->key", json!("key")),
        ("nkey at it->nkey", json!(3)),
        ("flexible at it->key", json!("keyed")),
        ("corner: bytes[4] at it->corners[0]", json!({ "bytes": "0a000b00" })),
        ("high at it->high", json!(7)),
        ("too_long: str[high] at it->full", json!({ "text": "full", "cut": true })),
    ];
    assert_fields(backend, "fields:item", &fields);
    let hits = arguments(backend, "fields:old(old: struct old, text: str at old->text)");
    assert_eq!(hits[0]["text"], "longer");
}

pub(crate) fn text_in_an_array_ends_at_its_nul_or_with_the_array(backend: &str) {
    let fields = [("tag at it->tag", json!("tag")), ("full at it->full", json!("full"))];
    assert_eq!(assert_fields(backend, "fields:item", &fields)[1]["tag"], "");
}

pub(crate) fn pointers_are_followed_until_one_is_null(backend: &str) {
    let fields = [
        ("name at it->next->next->name", json!("last")),
        ("y at it->path[1].y", json!(4)),
        ("x at it->path->x", json!(1)),
    ];
    let hits = assert_fields(backend, "fields:item", &fields);
    assert_eq!(hits[1]["name"]["unreadable"], "it is a null pointer");
    let event = "fields:item(it: struct item_t *, next at it->next, flags at next->flags, \
                 any: struct point at it->any, y at any->y, raw: i32 at next+0) if flags == 8";
    let hits = arguments(backend, event);
    assert_eq!((hits.len(), &hits[0]["y"], &hits[0]["raw"]), (1, &json!(2), &json!(8)));
}

pub(crate) fn a_functions_argument_and_result_have_fields(backend: &str) {
    for event in ["fn:store", "ret:store"] {
        assert_fields(backend, event, &[("cas at it->header.cas", json!(u64::MAX))]);
    }
}

pub(crate) fn a_recording_has_only_the_fields_that_were_named(backend: &str) {
    let scratch = Scratch::default();
    let path = scratch.path("fields.trace");
    let path = path.to_str().unwrap();
    let event = "fields:item(it: struct item, name at it->name, cas at it->header.cas)";
    tracer(&["record", "--backend", backend, "-o", path, "-e", event, "--", &FIELDS]).exits(0);
    let read = |event: &str| tracer(&["script", "--format=jsonl", "-i", path, "-e", event]);
    let renamed = "fields:item(p: struct item, who at p->name) if who == 'last'";
    assert_eq!(read(renamed).exits(0).json_lines()[0]["args"]["cas"], 0);
    let other = "fields:item(it: struct item, cas at it->flags)";
    read(other).exits(2).says("`cas at it->flags` of fields:item was not captured");
}
