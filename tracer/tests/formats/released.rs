//! The recordings and the baseline in `fixtures/compat`, which every later release must open whole.

use std::fs;

use sdt_test_support::{Ran, Scratch, Tests, fixture, test};
use sdt_tracer::{Context, Event, Status, What};
use serde_json::Value as Json;

use crate::{script, sdt_trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(each_recording_gives_the_events_that_its_release_printed),
        test!(version_1_keeps_forks_programs_mappings_and_the_status),
        test!(version_1_gives_its_call_tree),
        test!(a_recording_keeps_its_signals_deaths_and_cut_stacks),
        test!(a_recording_gives_the_system_calls_and_states_that_its_release_reported),
        test!(a_stored_baseline_is_read_whole_and_judged),
    ]
}

fn each_recording_gives_the_events_that_its_release_printed() {
    let recordings = [
        ("v1-markers", "", 0),
        ("v1-calls", "", 0),
        ("v1-loss", "", 1),
        ("0c3f5de-markers", "", 0),
        ("0c3f5de-calls", "", 0),
        ("0c3f5de-loss", "", 1),
        ("0c3f5de-system", "--stack -e fn:in_child -e ret:in_child -e frames:here", 0),
    ];
    for (name, args, status) in recordings {
        let file = |extension: &str| fixture(&format!("compat/{name}.{extension}"));
        let args = Vec::from_iter(args.split_whitespace());
        let read = script(fs::read(file("trace")).unwrap(), &args).exits(status).json_lines();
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

const DELAY: &str = "delay -e fn:in_child -e ret:in_child --states";

fn stored(name: &str) -> Json {
    serde_json::from_slice(&fs::read(fixture("compat").join(name)).unwrap()).unwrap()
}

/// `sdt-trace WORDS MORE…` in JSON, on the recording that has switches, signals and cut stacks.
fn report(words: &str, more: &[&str]) -> Ran {
    let recording = fixture("compat/0c3f5de-system.trace");
    let mut args = Vec::from_iter(words.split(' '));
    args.extend(["--format", "json", "-i", recording.to_str().unwrap()]);
    sdt_trace(&Scratch::default(), &[&args, more].concat())
}

/// Keys may be added to a row, but none may change. The exception is `near_hit_cost`, which rested
/// on a guess: these recordings hold no measured cost.
fn assert_keeps(now: &Json, then: &Json) {
    for (key, value) in then.as_object().unwrap() {
        let value = if key == "near_hit_cost" { &Json::Null } else { value };
        assert_eq!(&now[key], value, "{key} of {then}");
    }
}

fn a_recording_keeps_its_signals_deaths_and_cut_stacks() {
    let mut signals = Vec::new();
    let mut deaths = Vec::new();
    let mut cuts = Vec::new();
    let mut sink = |cx: &Context, event: &Event| {
        match event.what {
            What::Signal { number, code } if number != libc::SIGCHLD => {
                signals.push((number, code));
            }
            What::Killed(signal) => deaths.push(signal),
            What::Hit(kind) if cx.kinds()[kind.index()].name == "frames:here" => {
                cuts.push((event.stack.len(), event.stack_cut));
            }
            _ => {}
        }
        Ok(())
    };
    let cx = sdt_tracer::read(fixture("compat/0c3f5de-system.trace"), &mut sink).unwrap();
    assert!(cx.quality().is_complete());
    const SEGV_MAPERR: i32 = 1;
    assert_eq!(signals, [(libc::SIGUSR1, libc::SI_TKILL), (libc::SIGSEGV, SEGV_MAPERR)]);
    // perf is not told the signal of a death that dumps no core.
    assert_eq!(deaths, [Some(libc::SIGSEGV), None]);
    assert_eq!(cuts, [(2, true), (4, false)]);
}

fn a_recording_gives_the_system_calls_and_states_that_its_release_reported() {
    for (words, name) in [("syscalls", "0c3f5de-syscalls.json"), (DELAY, "0c3f5de-baseline.json")] {
        let now = report(words, &[]).exits(0).json();
        let mut then = stored(name);
        // Reports no longer have intervals over spans.
        then["rows"][0].as_object_mut().unwrap().shift_remove("intervals");
        let [now, then] = [&now, &then].map(|report| report["rows"].as_array().unwrap());
        assert_eq!(now.len(), then.len(), "{name}");
        for (now, then) in now.iter().zip(then) {
            assert_keeps(now, then);
        }
    }
}

fn a_stored_baseline_is_read_whole_and_judged() {
    let baseline = fixture("compat/0c3f5de-baseline.json");
    let baseline = baseline.to_str().unwrap();
    let row = &report(DELAY, &["--baseline", baseline]).exits(0).json()["rows"][0];
    assert_eq!(row["baseline"], stored("0c3f5de-baseline.json")["rows"][0]);
    for figure in ["calls", "p99", "blocked"] {
        assert_eq!(row["change"][figure]["percent"], 0.0, "{figure}");
    }
    let pair = |n: u64| {
        format!(
            "{{\"time\":{n}0,\"event\":\"fn:in_child\"}}\n{{\"time\":{n}5,\"event\":\"ret:in_child\"}}\n"
        )
    };
    // The baseline has 3 calls.
    for (calls, status) in [(3, 0), (6, 3)] {
        let scratch = Scratch::default();
        scratch.write("input", String::from_iter((1..=calls).map(pair)));
        let mut args = Vec::from_iter("delay -e fn:in_child -e ret:in_child -i input".split(' '));
        args.extend(["--baseline", baseline, "--fail-if", "calls > +10%"]);
        sdt_trace(&scratch, &args).exits(status);
    }
}
