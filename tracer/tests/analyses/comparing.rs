//! `--baseline` and `--fail-if`.

use std::path::Path;

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, on_backends, test};
use serde_json::{Value as Json, json};

use crate::common::{SDT_TRACE, build, column, feed, hit, on_events, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_rule_trips_only_past_its_limit),
        test!(a_rule_judges_the_figure_that_the_report_gives),
        test!(counts_past_different_thresholds_are_not_compared),
        test!(events_and_their_report_are_the_same_baseline),
        test!(one_run_against_one_never_says_that_a_time_got_worse),
        test!(two_saved_reports_compare_as_their_events_do),
        test!(a_saved_report_is_refused_where_it_has_no_answer),
        test!(a_rule_never_passes_on_what_it_cannot_judge),
        test!(a_row_that_is_gone_trips_calls_and_leaves_other_rules_undecided),
        test!(a_row_that_is_new_trips_counts_and_leaves_other_rules_undecided),
        on_backends!(a_program_that_fails_passes_no_rule).needs(Need::SdtHeader),
        test!(a_rule_or_baseline_that_makes_no_sense_is_refused),
    ]
}

const DELAY: &str = "delay -e t:a -e t:b";
const BASELINE_FAILED: &str = "undecided: calls < -5%: the baseline's program failed";

/// `count` spans of `kind`, spread evenly from 1 to 2 times `scale` nanoseconds.
fn spans(count: u64, scale: u64, kind: &str) -> Vec<Json> {
    let span = |at: u64| {
        let start = 10 * scale * at;
        [
            hit(start, "a", 1, json!({ "kind": kind })),
            hit(start + scale + scale * at / count, "b", 1, json!({})),
        ]
    };
    (0..count).flat_map(span).collect()
}

fn lines(events: &[Json]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

fn against(baseline: &Path, flags: &str, events: &[Json]) -> Ran {
    feed(trace(&format!("{DELAY} {flags} --baseline")).arg(baseline), events)
}

fn compare(old: &[Json], flags: &str, new: &[Json]) -> Ran {
    against(&Scratch::default().write("old", lines(old)), flags, new)
}

fn a_rule_trips_only_past_its_limit() {
    let events = spans(100, 1000, "x");
    let rule = |rule: &str| on_events(&format!("{DELAY} --than 1900ns --fail-if {rule}"), &events);
    rule("p99>1980ns").exits(0).says("passed: p99>1980ns");
    rule("p99>=1980ns").exits(3).says("failed: p99>=1980ns: t:a => t:b: p99 is 1.980 us");
    rule("calls<100").exits(0);
    rule("calls<101").exits(3);
    rule("than_percent>9%").exits(0);
    rule("than_percent>8% --fail-if max>1s").exits(3).says("passed: max>1s");
}

fn counts_past_different_thresholds_are_not_compared() {
    let scratch = Scratch::default();
    let events = spans(100, 1000, "x");
    for (flag, rule) in [("--than", "than>+0"), ("--lower", "lower<-0")] {
        let report = on_events(&format!("{DELAY} {flag} 1500ns --format json"), &events);
        let baseline = scratch.write("old.json", report.exits(0).stdout);
        let judge = |time: &str| {
            let args =
                format!("{DELAY} {flag} {time} --baseline {} --fail-if {rule}", baseline.display());
            on_events(&args, &events)
        };
        judge("1500ns").exits(0);
        judge("1100ns").exits(1).says("another threshold");
        judge("1900ns").exits(1).says("another threshold");
    }
}

fn a_rule_judges_the_figure_that_the_report_gives() {
    let events = spans(2000, 10_000, "x");
    let args = format!("{DELAY} --than 19us --lower 12us --format json");
    let report = on_events(&args, &events).exits(0).json();
    let counts = ["calls", "than", "than_percent", "lower", "lower_percent"];
    let times = ["total", "min", "avg", "p50", "p95", "p99", "p999", "max"];
    let row = &report["rows"][0];
    let counts =
        counts.map(|name| format!("--fail-if {name}>={0} --fail-if {name}>{0}", row[name]));
    let times = times.map(|name| {
        format!("--fail-if {name}>={0}ns --fail-if {name}>{0}ns", row[format!("{name}_ns")])
    });
    let args = format!("{args} {} {}", counts.join(" "), times.join(" "));
    let judged = on_events(&args, &events).exits(3).json();
    assert_eq!(column(&judged["rules"], "verdict"), json!(["failed", "passed"].repeat(13)));
}

fn events_and_their_report_are_the_same_baseline() {
    let scratch = Scratch::default();
    let old = spans(1000, 1000, "x");
    let new = spans(1000, 1250, "x");
    let report = on_events(&format!("{DELAY} --by kind --format json"), &old).exits(0).json();
    let flags = "--by kind --format json --fail-if p99>+10% --fail-if p50>+30%";
    let from_events = compare(&old, flags, &new).exits(1).json();
    // As `jq` and an editor on Windows would leave it.
    let edited = format!("\u{feff}{report:#}").replace('\n', "\r\n");
    for text in [report.to_string(), edited] {
        assert_eq!(
            against(&scratch.write("report", text), flags, &new).exits(1).json(),
            from_events
        );
    }
    let row = &from_events["rows"][0];
    assert_eq!(row["baseline"], report["rows"][0]);
    let percent = row["change"]["p99"]["percent"].as_f64().unwrap();
    assert!(24.9 < percent && percent < 25.1, "{row}");
    assert_eq!(
        [&from_events["rules"][0]["verdict"], &from_events["rules"][1]["verdict"]],
        ["undecided", "passed"]
    );
    compare(&old, "--format csv", &new).exits(0).says("baseline_p99_ns,p99_change_percent");
}

fn one_run_against_one_never_says_that_a_time_got_worse() {
    let old = spans(2000, 1000, "x");
    let new = spans(2400, 2000, "x");
    for rule in ["p50>+5%", "max>+5%", "total>+1us"] {
        let ran = compare(&old, &format!("--fail-if {rule}"), &new).exits(1);
        let text = ran.says(&format!("undecided: {rule}")).says("`sdt-trace bench`").stdout;
        assert!(text.contains("+100.1%") && !text.contains("slower"), "{text}");
        assert!(!text.contains("interval"), "{text}");
    }
    compare(&new, "--fail-if p50<-100ns", &old).exits(1).says("`sdt-trace bench`");
    compare(&old, "--fail-if p50>+150%", &new).exits(0);
    compare(&old, "--fail-if p50>2us", &new).exits(3);
    compare(&old, "--fail-if calls>+5%", &new).exits(3);
}

fn two_saved_reports_compare_as_their_events_do() {
    let scratch = Scratch::default();
    let old = spans(100, 1000, "x");
    let mut new = spans(120, 1100, "x");
    new[0]["args"]["kind"] = json!("rare");
    new[0]["trapped"] = json!(true);
    new.push(json!({ "time": u32::MAX, "lost": 1 }));
    let save = |name: &str, events: &[Json]| {
        scratch.write(name, on_events(&format!("{DELAY} --by kind --format json"), events).stdout)
    };
    let [old_report, new_report] = [save("old", &old), save("new", &new)];
    for format in ["text", "json", "csv"] {
        let flags = format!("--by kind --format {format} --fail-if calls>+10% --fail-if p50>+5%");
        let of_events = compare(&old, &flags, &new).exits(3);
        let mut command = trace(&format!("{DELAY} {flags} --baseline"));
        let of_reports = command.arg(&old_report).arg("-i").arg(&new_report).run().exits(3);
        assert_eq!((of_reports.stdout, of_reports.stderr), (of_events.stdout, of_events.stderr));
    }
}

fn a_saved_report_is_refused_where_it_has_no_answer() {
    let scratch = Scratch::default();
    let mut events = spans(10, 1000, "x");
    events[0]["args"]["kind"] = json!("y");
    let judge = |made_with: &str, args: &str| {
        let report = on_events(&format!("{DELAY} --format json {made_with}"), &events).stdout;
        trace(&format!("{args} --fail-if max>1s -i")).arg(scratch.write("new", report)).run()
    };
    assert!(!judge("", DELAY).exits(0).stderr.contains("not applied"));
    let ran = judge("", &format!("{DELAY} -k nosuch --outermost")).exits(0);
    ran.says("not applied").says("-k, --outermost");
    judge("", &format!("{DELAY} --from 1us")).exits(2);
    judge("", "delay -e t:a -e t:c").exits(2).says("which -e does not name");
    judge("--by kind", DELAY).exits(2).says("--by does not tell apart");
    judge("", &format!("{DELAY} --by kind")).exits(2).says("no `kind`");
    judge("--than 1us", &format!("{DELAY} --than 2us")).exits(2).says("this --than");
    judge("", &format!("{DELAY} --hist")).exits(2).says("give a recording");
    judge("--by kind --top 1", &format!("{DELAY} --by kind")).exits(1).says("--top left rows out");
}

fn a_rule_never_passes_on_what_it_cannot_judge() {
    let good = spans(1000, 1000, "x");
    let with = |key: &str| {
        let mut events = good.clone();
        events[0][key] = json!(true);
        events
    };
    let lossy = [good.clone(), vec![json!({ "time": u32::MAX, "lost": 1 })]].concat();
    let unpaired = [hit(1, "b", 1, json!({})), hit(2, "a", 1, json!({ "kind": "x" }))];
    let rule = "--by kind --fail-if p99>+10%";
    compare(&good, rule, &good).exits(0);
    for (old, new, why) in [
        (&good[..], &lossy[..], "this run is incomplete"),
        (&lossy, &good, "the baseline is incomplete"),
        (&good, &with("distorted"), "this run's times are distorted"),
        (&with("distorted"), &good, "the baseline's times are distorted"),
        (&good, &with("trapped"), "its times are distorted"),
        (&good, &unpaired, "it has no spans"),
        (&good, &spans(1000, 1000, "y"), "no row is in the baseline too"),
    ] {
        compare(old, rule, new).exits(1).says("undecided: p99>+10%").says(why);
    }
    on_events(&format!("{DELAY} --fail-if p99>1s"), &unpaired).exits(1).says("it has no spans");
}

fn a_row_that_is_gone_trips_calls_and_leaves_other_rules_undecided() {
    let gets = spans(100, 1000, "get");
    let with = |kind: &str| {
        let late = [hit(1 << 30, "a", 1, json!({ "kind": kind })), hit(1 << 31, "b", 1, json!({}))];
        [&gets[..], &late].concat()
    };
    let old = with("put");
    let judge = |rule: &str, new| compare(&old, &format!("--by kind --fail-if {rule}"), new);
    let renamed = with("store");
    for new in [&gets, &renamed] {
        for rule in ["calls<-5%", "calls<=-1", "calls<1"] {
            judge(rule, new).exits(3).says(r#"t:a => t:b kind="put": calls went from 1 to 0"#);
        }
        for rule in ["p50>+10%", "max>10s", "total<-5%", "calls>+5"] {
            judge(rule, new).exits(1).says(r#"kind="put": only the baseline has this row"#);
        }
    }
    judge("calls<-5%", &old).exits(0);
    // A report that omits the row cannot show that it is gone.
    let top = on_events(&format!("{DELAY} --by kind --top 1 --format json"), &old).exits(0);
    let scratch = Scratch::default();
    let flags = "--by kind --fail-if calls<-5%";
    against(&scratch.write("top", top.stdout), flags, &old).exits(1).says("--top left rows out");
}

fn a_row_that_is_new_trips_counts_and_leaves_other_rules_undecided() {
    let old = spans(100, 1000, "get");
    let late = [hit(1 << 30, "a", 1, json!({ "kind": "put" })), hit(1 << 31, "b", 1, json!({}))];
    let new = [&old[..], &late].concat();
    let judge = |rule: &str| compare(&old, &format!("--by kind --fail-if {rule}"), &new);
    for rule in ["calls>+10%", "calls>=+1", "than>+0 --than 1ms"] {
        judge(rule).exits(3).says("went from 0 to 1");
    }
    for rule in ["p50>+10%", "total>+1ns", "calls<-5%", "calls>+1"] {
        judge(rule).exits(1).says("the baseline does not have this row");
    }
    judge("max>10s").exits(0);
    // These reports do not show that the row had no spans.
    let scratch = Scratch::default();
    for made_with in ["--by kind --top 1", ""] {
        let report = on_events(&format!("{DELAY} --format json {made_with}"), &new).exits(0);
        let baseline = scratch.write("old", report.stdout);
        against(&baseline, "--by kind --fail-if calls>+10%", &new).exits(1);
    }
}

fn a_program_that_fails_passes_no_rule(backend: &str) {
    let scratch = Scratch::default();
    build(&scratch, "failing_benchmark");
    let run = |flags: &str| {
        let script = format!("sdt-trace {DELAY} {flags}");
        scratch.shell(SDT_TRACE, &script).run()
    };
    let rule = "--fail-if 'calls > 100'";
    let live = |flags: &str| run(&format!("--backend {backend} {rule} {flags}"));
    live("--save good -- ./failing_benchmark 0").exits(0).says("passed: calls > 100");
    for (command, why) in [
        ("./failing_benchmark abort", "the command failed"),
        ("./failing_benchmark 3", "the command failed"),
        ("sh -c './failing_benchmark abort; true'", "a traced process crashed"),
    ] {
        let undecided = format!("undecided: calls > 100: {why}");
        live(&format!("--save bad -- {command}")).exits(1).says(&undecided);
        run(&format!("{rule} -i bad")).exits(1).says(&undecided);
        run("--fail-if 'calls < -5%' --baseline bad -i good").exits(1).says(BASELINE_FAILED);
    }
    live("--format json -o report -- ./failing_benchmark abort").exits(1);
    run("--fail-if 'calls < -5%' --baseline report -i good").exits(1).says(BASELINE_FAILED);
    // Our own SIGTERM is no failure of the command.
    let stopped = live("--duration 100ms -- ./failing_benchmark wait").says("was stopped");
    assert!(!stopped.stderr.contains("the command failed"), "{stopped:?}");
}

fn a_rule_or_baseline_that_makes_no_sense_is_refused() {
    let scratch = Scratch::default();
    let events = spans(2, 1000, "x");
    for (rule, why) in [
        ("p99>+10%", "needs --baseline"),
        ("blocked>1ms", "needs --states"),
        ("p99>10%", "a change needs its sign"),
        ("p99>5", "is not a time"),
        ("maxx>1s", "did you mean `max`"),
        ("p99", "in quotes"),
    ] {
        on_events(&format!("{DELAY} --fail-if {rule}"), &events).exits(2).says(why);
    }
    let counts = scratch.write("counts", on_events("count --format json", &events).stdout);
    against(&counts, "", &events).exits(2).says("not that of a whole run of `delay`");
    against(&scratch.write("empty", ""), "", &events).exits(2).says("in the baseline");
    let old = scratch.write("old", lines(&events));
    against(&old, &format!("-o {}", old.display()), &events).exits(2).says("would replace");
}
