//! `count`, and the flags that every analysis shares.

use std::fs;

use sdt_test_support::{Run, Scratch, Tests, on_backends, test};
use serde_json::{Value as Json, json};

use crate::GCC;
use crate::common::{SDT_TRACE, build, column, hit, hits, on_events, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(rows_have_counts_rates_and_exact_sums),
        test!(a_histogram_has_every_value_in_its_power_of_two),
        test!(a_value_that_is_no_number_is_never_summed_in_silence),
        test!(periods_of_counts_add_up_to_the_whole),
        test!(a_time_range_keeps_its_start_and_not_its_end),
        on_backends!(markers_are_counted_by_value_and_those_that_never_fire_show).needs(GCC),
        on_backends!(the_ready_descriptor_gets_one_line_and_the_command_never_has_it).needs(GCC),
    ]
}

fn rows_have_counts_rates_and_exact_sums() {
    let put = |time, key: &str, size: u64| hit(time, "put", 1, json!({ "key": key, "size": size }));
    let events =
        [put(0, "a", 1), put(1, "b", u64::MAX), put(2, "b", 2), put(2_000_000_000, "b", 0)];
    let report = on_events("count --by key --sum size --format json", &events).exits(0).json();
    assert_eq!(column(&report["rows"], "key"), json!(["b", "a"]));
    assert_eq!(column(&report["rows"], "count"), json!([3, 1]));
    assert_eq!(column(&report["rows"], "per_second"), json!([1.5, 0.5]));
    assert_eq!(column(&report["rows"], "sum"), json!(["18446744073709551617", 1]));
    let top = on_events("count --by key --top 1 --format json", &events).exits(0).json();
    assert_eq!([&top["rows"][0]["count_percent"], &top["rows_omitted"]], [&json!(75.0), &json!(1)]);
    on_events("count --sum key", &events).exits(2).says("--sum needs a number");
    on_events("count --by keys", &events).exits(2).says("no event has what --by names");
}

fn a_histogram_has_every_value_in_its_power_of_two() {
    let buckets = |values: Json| {
        let events: Vec<Json> =
            values.as_array().unwrap().iter().map(|n| hit(1, "x", 1, json!({ "n": n }))).collect();
        let report = on_events("count --hist n --format json", &events).exits(0).json();
        ["min", "max", "count"].map(|key| column(&report["rows"][0]["histogram"], key))
    };
    assert_eq!(
        buckets(json!([-4, -1, 0, 1, 4, 7])),
        [
            json!([-7, -3, -1, 0, 1, 2, 4]),
            json!([-4, -2, -1, 0, 1, 3, 7]),
            json!([1, 0, 1, 1, 1, 0, 2])
        ]
    );
    assert_eq!(
        buckets(json!([0.25, 0.49, 0.5])),
        [json!([0.25, 0.5]), json!([0.5, 1.0]), json!([2, 1])]
    );
}

fn a_value_that_is_no_number_is_never_summed_in_silence() {
    let events = [hit(1, "x", 1, json!({ "n": 2 })), hit(2, "x", 1, json!({ "n": null }))];
    let ran = on_events("count --sum n --format json", &events).exits(1).says("left out 1 hit");
    assert_eq!([&ran.json()["rows"][0]["count"], &ran.json()["rows"][0]["sum"]], [2, 2]);
}

fn periods_of_counts_add_up_to_the_whole() {
    let events = hits(&[(5, "a"), (14, "a"), (15, "a"), (95, "a"), (100, "a")]);
    let lines = on_events("count --interval 10ns --format json", &events).exits(0).json_lines();
    let counts: Vec<&Json> = lines.iter().map(|line| &line["rows"][0]["count"]).collect();
    assert_eq!(counts, [2, 1, 2, 5]);
    // The last period is cut short, and its rate is over the part that was seen.
    assert_eq!(column(&lines.into(), "duration_ns"), json!([10, 10, 5, 95]));
}

fn a_time_range_keeps_its_start_and_not_its_end() {
    let second = 1_000_000_000;
    let events = hits(&[0, 1, 2, 3, 4].map(|n| ((7 + n) * second, "a")));
    for range in ["--from 1s --to 3s", "--from 8.0 --to 10.000000000", "--from 8.0 --to 3s"] {
        let report = on_events(&format!("count {range} --format json"), &events).exits(0).json();
        assert_eq!(
            [&report["rows"][0]["count"], &report["duration_ns"]],
            [2, 2 * second],
            "{range}"
        );
    }
    let spans = on_events("delay -e t:a --cycle --from 2s --format json", &events).exits(0).json();
    assert_eq!(spans["rows"][0]["calls"], 2);
    on_events("script --to 2.5", &events).exits(0).says("no hit lies between");
    on_events("count --from 2s --to 1s", &events).exits(2).says("--from is not before --to");
}

fn markers_are_counted_by_value_and_those_that_never_fire_show(backend: &str) {
    let scratch = Scratch::default();
    let args = "count -e jobs:begin(id,size:str) -e fn:abort --by size,@comm --format json";
    let mut command = trace(&format!("{args} --backend {backend} --"));
    let report = command.arg(build(&scratch, "jobs")).run().exits(0).json();
    assert_eq!(column(&report["rows"], "size"), json!(["small", "large", null]));
    assert_eq!(column(&report["rows"], "count"), json!([15, 5, 0]));
    assert_eq!(report["rows"][0]["comm"], "jobs");
}

fn the_ready_descriptor_gets_one_line_and_the_command_never_has_it(backend: &str) {
    let scratch = Scratch::default();
    build(&scratch, "jobs");
    // The command waits for the reader, which sees the end of the pipe only once nobody holds it.
    let script = format!(
        "mkfifo ready go
         sdt-trace count -e jobs:begin -x jobs --backend {backend} --ready-fd 7 --duration 30s \
             -- sh -c 'cat go; ./jobs' 7>ready &
         cat ready >seen; echo >go; wait $!"
    );
    scratch.shell(SDT_TRACE, &script).run().exits(0).says("20 hits");
    assert_eq!(fs::read_to_string(scratch.path("seen")).unwrap(), "ready\n");
    trace("count --ready-fd 77 -- true").run().exits(2).says("not a descriptor that is open");
}
