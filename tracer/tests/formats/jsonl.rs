use sdt_test_support::{Scratch, Tests, test};
use serde_json::json;

use crate::{numbered, script, sdt_trace, times};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(lines_as_people_save_them_read_like_clean_ones),
        test!(arguments_keep_their_place_when_a_line_omits_or_reorders_them),
        test!(lines_are_sorted_by_time_and_equal_times_keep_their_order),
        test!(a_line_too_late_to_be_sorted_makes_the_result_incomplete),
        test!(loss_and_distortion_survive_a_trip_through_json_lines),
        test!(stacks_survive_a_trip_through_a_recording),
        test!(a_last_line_that_was_cut_makes_the_result_incomplete),
        test!(bad_lines_are_refused_with_their_number_and_cause),
    ]
}

fn lines_as_people_save_them_read_like_clean_ones() {
    let clean = "{\"time\":1,\"event\":\"café:début\",\"args\":{\"où\":\"Zoë\"}}\n\
                 {\"time\":2,\"event\":\"café:fin\"}\n";
    let expected = script(clean, &[]).exits(0);
    assert_eq!(expected.json_lines()[0]["args"], json!({ "où": "Zoë" }));
    assert_eq!(times(&expected), [1, 2]);
    for saved in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("\n \n{}", clean.replace('\n', " \t\n\n")),
        clean.trim_end().to_owned(),
        clean.replace('é', "\\u00e9"),
        clean.replace("{\"time\"", "\u{feff}{\"level\":\"info\", \"time\""),
        clean.replace(":1,", ":1.0,").replace(":2,", ":\"2\","),
    ] {
        assert_eq!(script(&saved, &[]).exits(0).stdout, expected.stdout, "{saved:?}");
    }
}

fn arguments_keep_their_place_when_a_line_omits_or_reorders_them() {
    let input = r#"{"time":1,"event":"a:b","args":{"x":1}}
                   {"time":2,"event":"a:b","args":{"y":20,"x":2}}"#;
    let hits = script(input, &["-e", "a:b(first, second)"]).exits(0).json_lines();
    let absent = json!({ "unreadable": "the line gives no value" });
    assert_eq!(hits[0]["args"], json!({ "first": 1, "second": absent }));
    assert_eq!(hits[1]["args"], json!({ "first": 2, "second": 20 }));
}

fn lines_are_sorted_by_time_and_equal_times_keep_their_order() {
    let input = [(5, "a:z"), (5, "a:y"), (1, "a:first"), (5, "a:x")]
        .map(|(time, event)| json!({ "time": time, "event": event }).to_string());
    let hits = script(input.join("\n"), &[]).exits(0).json_lines();
    let names: Vec<_> = hits.iter().map(|hit| hit["event"].as_str().unwrap()).collect();
    assert_eq!(names, ["a:first", "a:z", "a:y", "a:x"]);
}

fn a_line_too_late_to_be_sorted_makes_the_result_incomplete() {
    let filler = format!("{{\"time\":9,\"event\":\"a:b\"{}}}\n", " ".repeat(1 << 20));
    let input = filler.repeat(34) + r#"{"time":1,"event":"a:late"}"#;
    let ran = script(input, &[]).exits(1).says("1 event came too far out of time order");
    assert_eq!(times(&ran).len(), 35);
}

fn loss_and_distortion_survive_a_trip_through_json_lines() {
    let input = r#"{"time":1,"event":"a:b","distorted":true}
                   {"time":2,"lost":12}
                   {"time":3,"lost":0,"why":"the logger was restarted"}"#;
    let once = script(input, &[]).exits(1);
    script(once.stdout, &[])
        .exits(1)
        .says("lost 12 events")
        .says("incomplete: the logger was restarted")
        .says("times are distorted");
}

fn stacks_survive_a_trip_through_a_recording() {
    let scratch = Scratch::default();
    let input = r#"{"time":1,"event":"a:b","stack":[4096,18446744073709551615],"frames":[]}
                   {"time":2,"event":"a:b","stack":[8192],"stack_cut":true}
                   {"time":3,"event":"a:b","stack":["at main (app.js:1)"]}"#;
    scratch.write("events", input);
    sdt_trace(&scratch, &["record", "-i", "events"]).exits(0).says("read as addresses");
    let args = ["script", "--stack", "--format=jsonl", "-i", "sdt.trace"];
    let hits = sdt_trace(&scratch, &args).exits(0).json_lines();
    let stacks: Vec<_> = hits.iter().map(|hit| [&hit["stack"], &hit["stack_cut"]]).collect();
    assert_eq!(json!(stacks), json!([[[4096, u64::MAX], null], [[8192], true], [null, null]]));
}

fn a_last_line_that_was_cut_makes_the_result_incomplete() {
    let whole = numbered(3);
    let ran = script(&whole[..whole.len() - 9], &[]).exits(1).says("cut short in line 3");
    assert_eq!(times(&ran), [0, 1]);
}

fn bad_lines_are_refused_with_their_number_and_cause() {
    let second = |line: &str| format!("{}{line}\n", numbered(1)).into_bytes();
    let with_args = |args: &str| second(&format!(r#"{{"time":1,"event":"a:b","args":{args}}}"#));
    for (input, message) in [
        (Vec::new(), "it is empty"),
        (b"time,event\n1,a:b\n".to_vec(), "not a recording, perf.data or JSON Lines"),
        (b"\xff\xfe{\0".to_vec(), "save JSON Lines as UTF-8"),
        (b"\x1f\x8b\x08\0".to_vec(), "it is compressed"),
        (b"[{\"time\":1}]".to_vec(), "starts with a JSON array"),
        (b"{\"time\":1,\"event\":\"caf\xe9\"}\n".to_vec(), "line 1: it is not UTF-8"),
        (second("{\"time\":1,}"), "line 2: it is not JSON"),
        (second("17"), "line 2: it is not a JSON object"),
        (second(r#"{"event":"a:b"}"#), "line 2: it has no \"time\""),
        (second(r#"{"time":1}"#), "line 2: it has no \"event\""),
        (second(r#"{"time":1.5,"event":"a:b"}"#), "times are whole nanoseconds"),
        (second(r#"{"time":-1,"event":"a:b"}"#), "\"time\" is -1"),
        (second(r#"{"time":1,"event":"a:b","pid":4294967296}"#), "\"pid\" is 4294967296"),
        (with_args("3"), "\"args\" is not an object"),
        (with_args(&json!(vec![0; 257]).to_string()), "the limit of 256 arguments"),
        (with_args(&"[".repeat(100_000)), "recursion limit"),
        (second(&" ".repeat(5 << 20)), "line 2: it is longer than the limit"),
    ] {
        script(input, &[]).exits(2).says(message);
    }
}
