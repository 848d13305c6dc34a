//! The recordings in `fixtures/compat`, which every later release must open whole.

use std::fs;

use sdt_test_support::{Scratch, Tests, fixture, test};
use sdt_tracer::{Context, Event, Status, What};
use serde_json::Value as Json;

use crate::{script, sdt_trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(version_1_gives_the_events_that_its_run_printed),
        test!(version_1_keeps_forks_programs_mappings_and_the_status),
        test!(version_1_gives_its_call_tree),
    ]
}

fn version_1_gives_the_events_that_its_run_printed() {
    for (name, status) in [("markers", 0), ("calls", 0), ("loss", 1)] {
        let file = |extension: &str| fixture(&format!("compat/v1-{name}.{extension}"));
        let read = script(fs::read(file("trace")).unwrap(), &[]).exits(status).json_lines();
        let printed = fs::read_to_string(file("jsonl")).unwrap();
        assert_eq!(read.len(), printed.lines().count(), "{name}");
        for (now, then) in read.iter().zip(printed.lines()) {
            let then: Json = serde_json::from_str(then).unwrap();
            // Keys may be added. Frames are named from binaries that are not kept.
            for (key, value) in then.as_object().unwrap().iter().filter(|it| it.0 != "frames") {
                assert_eq!(&now[key], value, "{key} of {then}");
            }
        }
    }
}

fn version_1_keeps_forks_programs_mappings_and_the_status() {
    let mut lives = Vec::new();
    let mut build_ids = Vec::new();
    let mut sink = |_: &Context, event: &Event| {
        match &event.what {
            What::Fork { .. } => lives.push("fork".to_owned()),
            What::Exec(name) => lives.push(name.clone()),
            What::Exit => lives.push("exit".to_owned()),
            What::Map(map) if map.file.path.ends_with("subject") => {
                build_ids.push(map.file.build_id.len());
            }
            _ => {}
        }
        Ok(())
    };
    let cx = sdt_tracer::read(fixture("compat/v1-markers.trace"), &mut sink).unwrap();
    assert_eq!(lives.join(" "), "sh fork subject exit fork subject exit exit");
    assert_eq!(build_ids, [20, 20]);
    assert_eq!(cx.quality().status, Some(Status::Exited(3)));
    assert_eq!(cx.quality().backend.as_deref(), Some("perf"));
}

fn version_1_gives_its_call_tree() {
    let recording = fixture("compat/v1-calls.trace");
    let args = ["calls", "--format", "json", "-i", recording.to_str().unwrap()];
    let report = sdt_trace(&Scratch::default(), &args).exits(0).json();
    let calls = report["tree"].as_array().unwrap().iter().map(|row| &row["calls"]);
    // `main`, then each level of fib(5).
    assert_eq!(calls.collect::<Vec<_>>(), [1, 1, 2, 4, 6, 2]);
}
