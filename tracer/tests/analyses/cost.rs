//! The measured cost of a hit, and the rows that hits and stops distort.
//!
//! The machine may be busy, so each span here is either nearly all overhead or nearly none.

use std::process::Command;

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, on_backends, test};
use sdt_tracer::{Context, Event, What};
use serde_json::{Value as Json, json};

use crate::common::{column, hits, on_events, trace};

pub(crate) fn tests() -> Vec<Tests> {
    let live = [
        on_backends!(calls_ranks_by_true_time_and_marks_what_probes_dominate),
        on_backends!(the_measured_cost_is_kept_in_a_recording),
        on_backends!(hits_inside_a_span_count_even_if_they_are_no_step),
        on_backends!(copied_text_counts_in_a_span_s_overhead),
        on_backends!(system_calls_have_a_cost_of_their_own),
        on_backends!(an_event_that_never_fired_is_named),
        test!(by_default_the_heaviest_function_has_its_own_clock_s_time).needs(Need::Jump),
        test!(a_signal_a_fork_a_thread_or_a_library_in_a_short_span_distorts_it).needs(Need::Jump),
        test!(a_span_that_ends_at_a_thread_s_first_hit_is_distorted).needs(Need::Jump),
        test!(a_span_that_ends_at_a_trap_is_distorted).needs(Need::Jump).needs(Need::X86_64),
        test!(a_stop_in_a_long_span_lets_a_gate_pass).needs(Need::Jump),
        test!(a_stop_event_names_its_thread_and_lies_in_its_span).needs(Need::Jump),
    ];
    let mut all: Vec<Tests> = live.into_iter().map(|it| it.needs(Need::SdtHeader)).collect();
    all.push(test!(a_gate_is_undecided_only_where_overhead_could_decide_it));
    all.push(test!(a_distorted_time_never_fails_a_limit));
    all.push(test!(no_cost_is_claimed_for_input_that_has_none));
    all
}

const SPAN: &str = "-e t:begin -e t:end";
const FUNCTIONS: &str = "-e fn:outer,fn:leaf,fn:heavy -e ret:outer,ret:leaf,ret:heavy";

struct Program(Scratch);

impl Program {
    fn build(name: &str) -> Self {
        let scratch = Scratch::default();
        scratch.compile("gcc", format!("c/cost/{name}.c"), &["-O2", "-pthread", "-ldl"], name);
        Self(scratch)
    }

    fn command(&self, args: &str) -> Command {
        let mut command = trace(args);
        command.current_dir(self.0.dir());
        command
    }

    #[track_caller]
    fn run(&self, args: &str) -> Ran {
        self.command(args).run()
    }

    #[track_caller]
    fn row(&self, args: &str) -> Json {
        self.run(&format!("delay --format json {args}")).exits(0).json()["rows"][0].clone()
    }
}

#[track_caller]
fn number(json: &Json) -> u64 {
    json.as_u64().unwrap_or_else(|| panic!("{json} is no number"))
}

fn calls_ranks_by_true_time_and_marks_what_probes_dominate(backend: &str) {
    let ran = Program::build("ranking").run(&format!(
        "calls --format json --backend {backend} {FUNCTIONS} -- ./ranking 9 30000000"
    ));
    let report = ran.exits(0).json();
    let functions = &report["functions"];
    assert_eq!(functions[0]["name"], "heavy", "{functions}");
    assert_eq!(functions[0]["near_hit_cost"], false, "{functions}");
    for name in ["outer", "leaf"] {
        let row = functions.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        assert_eq!(row["near_hit_cost"], true, "{row}");
    }
    // `outer` pays for the hits of `leaf` too.
    let [outer, leaf] = [0, 1].map(|at| number(&report["tree"][at]["overhead_ns"]));
    assert!(outer > 25 * leaf, "{report}");
    let costs = report["hit_costs"].as_object().unwrap();
    assert!(costs.contains_key("entry_ns") && costs.contains_key("return_ns"), "{costs:?}");
    assert!(!costs.contains_key("marker_ns"), "{costs:?}");
}

fn by_default_the_heaviest_function_has_its_own_clock_s_time() {
    let command = format!("calls --format json {FUNCTIONS} -- ./ranking 21 3000000");
    let ran = Program::build("ranking").run(&command).exits(0);
    let report = ran.json();
    let first = &report["functions"][0];
    assert_eq!([&report["backend"], &first["name"]], ["jump", "heavy"], "{report}");
    // Both clocks time the same calls, so a busy machine lengthens both alike.
    let own = ran.stderr.lines().find_map(|line| line.strip_prefix("heavy_ns "));
    let own: u64 = own.unwrap().parse().unwrap();
    assert!(number(&first["p50_ns"]).abs_diff(own) < own / 10, "{own}: {first}");
    // The cost of a stop is given only if some hit was a trap.
    assert_eq!(report["hit_costs"]["stop_ns"], Json::Null, "{report}");
}

fn the_measured_cost_is_kept_in_a_recording(backend: &str) {
    let spans = Program::build("spans");
    let delay = format!("delay --format json {SPAN}");
    let live = spans.run(&format!("{delay} --backend {backend} --save saved -- ./spans - 200 0"));
    let live = live.exits(0).json();
    assert_eq!(spans.run(&format!("{delay} -i saved")).exits(0).json(), live);
    // An empty span is the cost of one hit, so that is the right value.
    let [cost, p50] = [&live["hit_cost_ns"], &live["rows"][0]["p50_ns"]].map(number);
    assert!(cost < 20 * p50 && p50 < 20 * cost, "{live}");
    let text = spans.run(&format!("delay {SPAN} -i saved")).exits(0);
    text.says(&format!("a hit costs about {} under {backend}", sdt_tracer::Nanos(cost)));
}

fn hits_inside_a_span_count_even_if_they_are_no_step(backend: &str) {
    let spans = Program::build("spans");
    spans.run(&format!("record --backend {backend} -o saved -- ./spans hits 21 0")).exits(0);
    let report = spans.run(&format!("delay --format json {SPAN} -i saved")).exits(0).json();
    let row = &report["rows"][0];
    assert!(number(&row["overhead_ns"]) > 5 * number(&report["hit_cost_ns"]), "{report}");
    assert_eq!(row["near_hit_cost"], true, "{report}");
    spans.run(&format!("delay {SPAN} -i saved")).says("! the hits and stops in its spans cost");
}

fn copied_text_counts_in_a_span_s_overhead(backend: &str) {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/cost/inner_hits.c", &["-O2", "-DHITS=20"], "inner");
    let program = Program(scratch);
    for text in ["str", "str[len]"] {
        let events = format!("-e t:begin,t:end -e t:inner(text:{text},len)");
        program.run(&format!("record --backend {backend} {events} -o saved -- ./inner")).exits(0);
        // The spans are all overhead.
        assert_eq!(program.row(&format!("{SPAN} -i saved"))["near_hit_cost"], true, "{text}");
    }
}

fn system_calls_have_a_cost_of_their_own(backend: &str) {
    let ran = Program::build("spans")
        .run(&format!("syscalls --format json --backend {backend} -- ./spans - 1 300000"));
    let report = ran.exits(0).json();
    assert_eq!(report["hit_costs"], json!({ "tracepoint_ns": number(&report["hit_cost_ns"]) }));
    let rows = report["rows"].as_array().unwrap();
    let sleep = rows.iter().find(|row| row["name"] == "clock_nanosleep").unwrap();
    assert_eq!(sleep["near_hit_cost"], false, "{report}");
}

fn an_event_that_never_fired_is_named(backend: &str) {
    let spans = Program::build("spans");
    let run = |args: &str| spans.run(&format!("{args} --backend {backend} -- ./spans - 3 0"));
    let said = "t:never was armed, but never fired";
    let text = run("delay -e t:begin -e t:never").exits(0).stdout;
    assert_eq!(text, format!("{said}\nunpaired: 3 starts, 0 ends\n"));
    let report = run("delay --format json -e t:never -e t:end").exits(0).json();
    assert_eq!(report["silent"], json!([said]));
    run("calls -e t:never -e t:end").exits(0).says(said);
    let mut filtered = spans.command(&format!("delay --backend {backend} -e t:begin -e"));
    let filtered = filtered.args(["t:end if arg1 > 9", "--", "./spans", "-", "3", "0"]).run();
    filtered.exits(0).says("t:end was armed, but had no hit that its filter accepts");
}

fn a_signal_a_fork_a_thread_or_a_library_in_a_short_span_distorts_it() {
    let spans = Program::build("spans");
    let row = |what: &str| spans.row(&format!("{SPAN} --backend jump -- ./spans {what} 41 0"));
    let plain = row("-");
    assert_eq!(plain["distorted"], false, "{plain}");
    let signal = row("signal");
    assert_eq!(signal["distorted"], true, "{signal}");
    // These take long by themselves, so only the presence of their stops is certain.
    for what in ["fork", "thread", "dlopen"] {
        let row = row(what);
        assert!(number(&row["overhead_ns"]) > 20 * number(&plain["overhead_ns"]), "{what}: {row}");
    }
}

fn a_span_that_ends_at_a_thread_s_first_hit_is_distorted() {
    let row = Program::build("spans")
        .row(&format!("{SPAN} -k arg1 --backend jump -- ./spans handoff 41 0"));
    assert_eq!(row["distorted"], true, "{row}");
}

fn a_span_that_ends_at_a_trap_is_distorted() {
    let program = Program::build("trapped_end");
    for span in [SPAN, "-e fn:begin -e t:end"] {
        let args = format!("{span} --backend jump");
        let row = program.row(&format!("{args} -- ./trapped_end"));
        assert_eq!([&row["distorted"], &row["near_hit_cost"]], [true, true], "{row}");
        let gate = program.run(&format!("delay {args} --fail-if p50>1us -- ./trapped_end"));
        gate.exits(1).says("stopped their thread");
    }
}

fn a_stop_in_a_long_span_lets_a_gate_pass() {
    let spans = Program::build("spans");
    let delay = format!("delay {SPAN} --backend jump");
    for (rounds, sleep, code) in [(3, 500_000, 0), (41, 0, 1)] {
        let command = format!("-- ./spans signal {rounds} {sleep}");
        spans.run(&format!("{delay} --format json -o baseline {command}")).exits(0);
        let gate = format!("{delay} --baseline baseline --fail-if p50>+100000% {command}");
        spans.run(&gate).exits(code).says(if code == 0 { "passed" } else { "times are distorted" });
    }
}

fn a_stop_event_names_its_thread_and_lies_in_its_span() {
    let spans = Program::build("spans");
    spans.run(&format!("record {SPAN} --backend jump -o saved -- ./spans signal 5 0")).exits(0);
    let mut events = Vec::new();
    let mut keep = |_: &Context, event: &Event| {
        if event.kind().is_some() || (!events.is_empty() && matches!(event.what, What::Stop { .. }))
        {
            events.push(event.clone());
        }
        Ok(())
    };
    sdt_tracer::read(spans.0.path("saved"), &mut keep).unwrap();
    // Five spans, and the stop at the exit.
    assert_eq!(events.len(), 16, "{events:?}");
    for span in events[..15].chunks(3) {
        let What::Stop { length, .. } = span[1].what else { panic!("{span:?}") };
        assert_eq!(span[1].tid, span[0].tid);
        assert!(length.0 > 0 && length < span[2].time.since(span[0].time), "{span:?}");
    }
}

fn a_gate_is_undecided_only_where_overhead_could_decide_it() {
    let scratch = Scratch::default();
    // A saved report whose spans all take `span`, but for the slowest.
    let save = |name: &str, [span, max, overhead, max_overhead]: [u64; 4]| {
        let events = hits(&[(0, "begin"), (span, "end")]);
        let mut report = on_events(&format!("delay {SPAN} --format json"), &events).json();
        report["rows"][0]["max_ns"] = json!(max);
        report["rows"][0]["overhead_ns"] = json!(overhead);
        report["rows"][0]["max_overhead_ns"] = json!(max_overhead);
        scratch.write(name, format!("{report}\n"));
    };
    for (old, new, rule, code) in [
        // The program's own part grew by 8%, by 13%, and by an amount that cannot be told.
        ([1000, 1000, 30, 30], [1080, 1080, 30, 30], "p50>+10%", 0),
        ([1000, 1000, 400, 400], [1080, 1080, 400, 400], "p50>+10%", 1),
        ([1000, 1000, 900, 900], [1000, 1000, 900, 900], "p50>+10%", 1),
        ([1000, 1000, 900, 900], [1000, 1000, 900, 900], "p50>+100ns", 0),
        // One long stop leaves the median true, and hides a change of the maximum.
        ([1000, 90_000, 30, 80_000], [1000, 90_000, 30, 30], "p50>+10%", 0),
        ([1000, 90_000, 30, 80_000], [1000, 90_000, 30, 30], "max>+10%", 1),
        // A small overhead matters too, near the limit: 9.8% is 10.1% of the program's own part.
        ([1000, 1000, 30, 30], [1098, 1098, 30, 30], "p50>+10%", 1),
        ([1000, 1000, 30, 30], [1000, 1000, 30, 30], "p50>980ns", 1),
        ([1000, 1000, 30, 30], [1000, 1000, 30, 30], "p50<980ns", 1),
        ([1000, 1000, 30, 30], [1000, 1000, 30, 30], "p50>900ns", 3),
        ([1000, 2000, 30, 200], [1000, 2000, 30, 200], "max>1900ns", 1),
        ([1000, 2000, 30, 200], [1000, 2000, 30, 200], "max>1500ns", 3),
        // Without its overhead, the span takes from 200 to 1000 ns.
        ([1000, 1000, 400, 400], [1000, 1000, 400, 400], "p50>2us", 0),
        ([1000, 1000, 400, 400], [1000, 1000, 400, 400], "p50>700ns", 1),
        ([1000, 1000, 400, 400], [1000, 1000, 400, 400], "p50>100ns", 3),
    ] {
        save("old", old);
        save("new", new);
        let mut gate = trace(&format!("delay {SPAN} -i new --baseline old --fail-if {rule}"));
        let ran = gate.current_dir(scratch.dir()).run();
        assert_eq!(ran.code, Some(code), "{old:?} {new:?} {rule}: {ran:?}");
    }
}

/// The figures are from a run on a busy machine, of a span that is nothing but a stop.
fn a_distorted_time_never_fails_a_limit() {
    let scratch = Scratch::default();
    let events = hits(&[(0, "begin"), (68_000, "end")]);
    let mut report = on_events(&format!("delay {SPAN} --format json"), &events).json();
    report["rows"][0]["overhead_ns"] = json!(24_500);
    report["rows"][0]["max_overhead_ns"] = json!(24_500);
    for (is_distorted, rule, code) in [
        (true, "p50>1us", 1),
        (true, "max>1us", 1),
        (true, "p50>70us", 0),
        (true, "calls>0", 3),
        (false, "p50>1us", 3),
    ] {
        report["rows"][0]["distorted"] = json!(is_distorted);
        scratch.write("report", format!("{report}\n"));
        let mut gate = trace(&format!("delay {SPAN} -i report --baseline report --fail-if {rule}"));
        let ran = gate.current_dir(scratch.dir()).run();
        assert_eq!(ran.code, Some(code), "{is_distorted} {rule}: {ran:?}");
    }
}

fn no_cost_is_claimed_for_input_that_has_none() {
    let events = hits(&[(0, "begin"), (1, "end")]);
    let report = on_events(&format!("delay {SPAN} --format json"), &events).exits(0).json();
    assert_eq!(column(&report["rows"], "near_hit_cost"), json!([null]));
    // This recording names its back end, but is older than measured costs.
    let old = sdt_test_support::fixture("compat/0c3f5de-system.trace");
    let text = trace("syscalls -i").arg(old).run().exits(0).stdout;
    assert!(text.contains("calls") && !text.contains("a hit costs"), "{text}");
}
