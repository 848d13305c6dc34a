use std::fs;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdt_test_support::{Need, Run, Scratch, Tests, test};
use sdt_tracer::{Context, Event, Recorder, Sink};
use serde_json::{Value as Json, json};

use crate::{SDT_TRACE, numbered, script, sdt_trace, times};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_recording_written_from_the_specification_opens),
        test!(any_events_come_back_from_a_recording_unchanged),
        test!(a_recording_cut_at_any_byte_gives_its_whole_events_and_says_so),
        test!(no_flipped_bit_gives_a_wrong_event_in_silence),
        test!(a_discount_that_comes_before_its_loss_does_not_hide_it),
        test!(a_newer_format_is_refused_with_the_remedy),
        test!(the_previous_recording_is_kept_and_a_failed_start_displaces_nothing),
        test!(a_full_disk_gives_an_error_and_a_file_that_reads_up_to_the_cut)
            .needs(Need::Namespaces),
    ]
}

/// `events` as a recording, with each event in a block of its own.
fn record(events: &str) -> Vec<u8> {
    let scratch = Scratch::default();
    let mut recorder = Recorder::new(Vec::new()).unwrap();
    let mut sink = |cx: &Context, event: &Event| {
        recorder.event(cx, event)?;
        recorder.advance(cx, event.time)
    };
    let cx = sdt_tracer::read(scratch.write("events", events), &mut sink).unwrap();
    recorder.finish(&cx).unwrap()
}

/// The events of a recording and whether they are complete, unless it is refused.
fn open(scratch: &Scratch, recording: &[u8]) -> Option<(Vec<Event>, bool)> {
    let mut events = Vec::new();
    let cx = sdt_tracer::read(scratch.write("in", recording), &mut |_: &Context, event: &Event| {
        events.push(event.clone());
        Ok(())
    });
    Some((events, cx.ok()?.quality().is_complete()))
}

/// The example that docs/formats.md links to.
fn a_recording_written_from_the_specification_opens() {
    let listing = include_str!("../../../fixtures/recordings/annotated.hex");
    let digits = listing.lines().flat_map(|line| line.split('#').next().unwrap().split(' '));
    let bytes: Vec<u8> = digits
        .filter(|pair| !pair.is_empty())
        .map(|pair| u8::from_str_radix(pair, 16).unwrap())
        .collect();
    let hit = |time: u64, n: Json| {
        json!({ "time": time, "event": "a:b", "pid": 7, "tid": 8, "cpu": 0, "comm": null,
                "args": { "n": n } })
    };
    assert_eq!(
        script(bytes, &[]).exits(0).json_lines(),
        [hit(1000, json!(5)), hit(1010, json!(-1)), hit(1011, json!({ "unreadable": "no" }))]
    );
}

fn any_events_come_back_from_a_recording_unchanged() {
    let hex = || "([0-9a-f]{2}){1,9}";
    let value = prop_oneof![
        any::<i64>().prop_map(Json::from),
        any::<u64>().prop_map(Json::from),
        Just(json!(i64::MIN)),
        prop::num::f64::NORMAL.prop_map(Json::from),
        Just(json!({ "float": "NaN" })),
        prop_oneof!["same", ".{0,300}"].prop_map(Json::from),
        ".{0,9}".prop_map(|text| json!({ "text": text, "cut": true })),
        Just(json!({ "text": "a\u{fffd}", "hex": "61ff" })),
        hex().prop_map(|digits| json!({ "bytes": digits })),
        ".{0,9}".prop_map(|why| json!({ "unreadable": why })),
    ];
    let ids = (any::<u32>(), 1..3_u32, prop::option::of(any::<u32>()));
    let line = (any::<u64>(), "a:[xy\"\n]", ids, value.clone(), value);
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&prop::collection::vec(line, 1..40), |mut lines| {
        lines.sort_by_key(|line| line.0);
        let lines = lines.into_iter().map(|(time, event, (pid, tid, cpu), first, second)| {
            json!({ "time": time, "event": event, "pid": pid, "tid": tid, "cpu": cpu,
                    "comm": format!("c{}", time % 2), "args": { "p": first, "q": second } })
        });
        let lines: Vec<Json> = lines.collect();
        let text: String = lines.iter().map(|line| format!("{line}\n")).collect();
        prop_assert_eq!(script(record(&text), &[]).exits(0).json_lines(), lines);
        Ok(())
    });
    result.unwrap();
}

fn a_recording_cut_at_any_byte_gives_its_whole_events_and_says_so() {
    const HEADER: usize = 12;
    let scratch = Scratch::default();
    let recording = record(&numbered(6));
    let (all, complete) = open(&scratch, &recording).unwrap();
    assert!(complete && all.len() == 6);
    let mut counts = Vec::new();
    for length in 0..recording.len() {
        let opened = open(&scratch, &recording[..length]);
        assert_eq!(opened.is_some(), length >= HEADER, "at {length}");
        if let Some((events, complete)) = opened {
            assert!(!complete && all.starts_with(&events), "at {length}");
            counts.push(events.len());
        }
    }
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3, 4, 5, 6]);
}

fn no_flipped_bit_gives_a_wrong_event_in_silence() {
    let scratch = Scratch::default();
    let recording = record(&numbered(3));
    for bit in 0..recording.len() * 8 {
        let mut damaged = recording.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(open(&scratch, &damaged).is_none_or(|(_, complete)| !complete), "bit {bit}");
    }
}

fn a_discount_that_comes_before_its_loss_does_not_hide_it() {
    // A quality record which says that 4 lost events were not hits; a loss of 1; the end.
    let records = [1, 7, 0, 0, 0, 0, 0, 0, 4, 4, 3, 0, 1, 0, 0, 0];
    let [length, sum] = [records.len() as u32, crc32fast::hash(&records)].map(u32::to_le_bytes);
    let scratch = Scratch::default();
    scratch.write("first", [&b"SDTTRACE\x01\0\0\0"[..], &length, &sum, &records].concat());
    sdt_trace(&scratch, &["record", "-i", "first", "-o", "copy"]).exits(1).says("lost 1 event");
    let (_, complete) = open(&scratch, &fs::read(scratch.path("copy")).unwrap()).unwrap();
    assert!(!complete);
}

fn a_newer_format_is_refused_with_the_remedy() {
    script(b"SDTTRACE\x02\0\0\0", &[]).exits(2).says("version 2").says("install a newer");
}

fn the_previous_recording_is_kept_and_a_failed_start_displaces_nothing() {
    let scratch = Scratch::default();
    for count in [1, 2] {
        scratch.write("events", numbered(count));
        sdt_trace(&scratch, &["record", "-i", "events"]).exits(0);
    }
    sdt_trace(&scratch, &["record", "--", "./absent"]).exits(2).says("no such file");
    let held = |name| times(&script(fs::read(scratch.path(name)).unwrap(), &[]).exits(0));
    assert_eq!((held("sdt.trace.old"), held("sdt.trace")), (vec![0], vec![0, 1]));
}

fn a_full_disk_gives_an_error_and_a_file_that_reads_up_to_the_cut() {
    let scratch = Scratch::default();
    scratch.write("events", numbered(9000));
    let steps = r#"mkdir small && mount -t tmpfs -o size=32k none small || exit 99
                   "$0" record -i events -o small/trace; status=$?; cp small/trace .; exit $status"#;
    Command::new("unshare")
        .args(["--map-root-user", "--mount", "sh", "-c", steps, SDT_TRACE])
        .current_dir(scratch.dir())
        .run()
        .exits(2)
        .says("small/trace: No space left on device")
        .says("can be read up to the cut");
    let ran = script(fs::read(scratch.path("trace")).unwrap(), &[]).exits(1).says("cut short");
    let kept = times(&ran);
    assert!(kept.len() > 2000 && kept.iter().copied().eq(0..kept.len() as u64));
}
