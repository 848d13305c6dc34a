//! Rows that can be read: `--normalize`, the top rows in a terminal, and where a page is from.

use std::fs;
use std::process::Command;

use sdt_test_support::{Need, Run, Scratch, Tests, test};
use serde_json::{Value as Json, json};

use crate::common::{column, hit, on_events, trace};
use crate::display::in_terminal;

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(normalized_texts_share_a_row_in_every_analysis),
        test!(a_key_is_never_normalized),
        test!(bench_normalizes_too),
        test!(a_terminal_shows_the_top_rows_and_counts_the_rest).needs(Need::Program("script")),
        test!(a_terminal_shows_the_top_rows_of_every_link).needs(Need::Program("script")),
        test!(a_page_names_the_run_and_never_its_reader),
        test!(a_time_range_of_a_report_is_refused_with_the_reason),
    ]
}

/// A span from `t:a` to `t:b` for each text, each longer than the last, and then a hit of `t:c`.
fn spans(texts: impl IntoIterator<Item = String>) -> Vec<Json> {
    let span = |(text, n): (String, u64)| {
        let hit = |time: u64, name| hit(n * 10_000 + time, name, 1, json!({ "text": text }));
        [hit(0, "a"), hit(n, "b"), hit(n + 1, "c")]
    };
    texts.into_iter().zip(1..).flat_map(span).collect()
}

fn normalized_texts_share_a_row_in_every_analysis() {
    let events = spans(["put t1 'x'", "get -1", "get 22", "get 3.5"].map(String::from));
    for (args, list, name, count) in [
        ("delay -e t:a -e t:b", "rows", "text", "calls"),
        ("count -e t:a", "rows", "text", "count"),
        ("calls -e t:a -e t:b", "functions", "name", "calls"),
    ] {
        let args = format!("{args} --by text --normalize --format json");
        let rows = &on_events(&args, &events).exits(0).json()[list];
        assert_eq!(column(rows, name), json!(["get ?", "put t1 ?"]), "{args}");
        assert_eq!(column(rows, count), json!([3, 1]), "{args}");
    }
    on_events("count --normalize", &events).exits(2).says("--by");
}

fn a_key_is_never_normalized() {
    let events = spans(["get 1", "get 2"].map(String::from));
    let args = "delay -e t:a -e t:b -k text --perins --by text --normalize --format json";
    let rows = &on_events(args, &events).exits(0).json()["rows"];
    assert_eq!(column(rows, "text"), json!(["get 2", "get 1"]));
    assert_eq!(column(rows, "arg_text"), json!(["get ?", "get ?"]));
}

/// A directory with `app`, which fires `t:a` with two queries, each followed by `t:b`.
fn app() -> Scratch {
    let source = r#"#include <sys/sdt.h>
        int main(void) {
            const char *queries[] = { "get 1", "get 2" };
            for (int n = 0; n < 2; n++) { STAP_PROBE1(t, a, queries[n]); STAP_PROBE(t, b); }
        }"#;
    let scratch = Scratch::default();
    scratch.compile("gcc", scratch.write("app.c", source), &[], "app");
    scratch
}

fn bench_normalizes_too() {
    let scratch = app();
    let mut bench =
        trace("bench -e t:a(text:str) -e t:b --by text --normalize --runs 2 --format json ./app");
    let report = bench.current_dir(scratch.dir()).run().exits(0).json();
    assert_eq!(column(&report["rows"], "text"), json!(["get ?"]));
}

/// A file of 100 spans, each with a text of its own. The last is the longest.
fn hundred_rows(scratch: &Scratch) -> String {
    let events = spans((1..=100).map(|n| format!("row{n}.")));
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    scratch.write("events", lines).display().to_string()
}

fn a_terminal_shows_the_top_rows_and_counts_the_rest() {
    let scratch = Scratch::default();
    let input = hundred_rows(&scratch);
    let rows = |text: &str| {
        text.lines().filter(|line| line.contains(".\"") || line.ends_with('.')).count()
    };
    for (args, tables, top) in [
        ("delay -e t:a -e t:b", 1, "row100."),
        ("delay -e t:a -e t:b --sort max", 1, "row100."),
        ("count -e t:a", 1, "row1."),
        ("calls -e t:a -e t:b", 2, "row100."),
    ] {
        let args = format!("{args} --by text -i {input}");
        let text = in_terminal(200, &args);
        assert_eq!([rows(&text), text.matches(top).count()], [25 * tables, tables], "{text}");
        assert_eq!(text.matches("and 75 more rows, which --wide shows").count(), tables, "{text}");
        assert_eq!(rows(&in_terminal(200, &format!("{args} --wide"))), 100 * tables);
        assert_eq!(rows(&trace(&args).run().exits(0).stdout), 100 * tables);
        assert!(in_terminal(200, &format!("{args} --format csv")).lines().count() > 100);
    }
    for args in ["delay -e t:a -e t:b", "count -e t:a"] {
        assert_eq!(rows(&in_terminal(200, &format!("{args} --by text --top 60 -i {input}"))), 60);
    }
}

fn a_terminal_shows_the_top_rows_of_every_link() {
    let scratch = Scratch::default();
    let args = format!("delay -e t:a -e t:b -e t:c --by text -i {}", hundred_rows(&scratch));
    let text = in_terminal(200, &args);
    assert_eq!(["t:a => t:b", "t:b => t:c"].map(|it| text.matches(it).count()), [12, 12], "{text}");
    assert!(text.contains("and 176 more rows"), "{text}");
}

fn a_page_names_the_run_and_never_its_reader() {
    let scratch = app();
    let run = |args: &str| trace(args).current_dir(scratch.dir()).run().exits(0).stdout;
    let origin = |page: String| {
        page.lines().find(|line| line.starts_with("<p><code>")).map(String::from).expect(&page)
    };
    let delay = "delay -e t:a -e t:b --format html";
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let today = || Command::new("date").args(["-u", "+ at %FT"]).run().stdout;
    let before = today();
    let live = origin(run(&format!("{delay} --save live.trace -- ./app <b>")));
    assert!(live.contains("./app") && live.contains("&lt;b&gt;"), "{live}");
    assert!(live.contains(&format!(" on {} at ", host.trim())), "{live}");
    assert!([before, today()].iter().any(|date| live.contains(date.trim_end())), "{live}");

    // A copy of the recording keeps the run's own description too.
    run("record -i live.trace -o copy.trace");
    assert_eq!(origin(run(&format!("{delay} -i copy.trace"))), live);
    run("record -o other.trace -- ./app other");
    assert!(origin(run(&format!("{delay} -i other.trace"))).contains("./app other"));
    assert!(origin(run("bench -e t:a -e t:b --runs 2 --format html ./app")).contains(host.trim()));

    let page = run(&format!("{delay} -i {}", hundred_rows(&scratch)));
    assert!(page.contains("does not give its command, host or date") && !page.contains("<code>"));
}

fn a_time_range_of_a_report_is_refused_with_the_reason() {
    let scratch = Scratch::default();
    let report = on_events("delay -e t:a -e t:b --format json", &spans(["x".to_owned()])).stdout;
    let mut delay = trace("delay -e t:a -e t:b --fail-if p50>1s --from 1s -i");
    let ran = delay.arg(scratch.write("report.json", report)).run();
    ran.exits(2).says("is a report, which has no hits for --from or --to");
}
