//! From a slow span to its cause: `--states`, `--breakdown`, `--worst`, and what pairs with what.

use sdt_test_support::{Need, Run, Scratch, Tests, fixture, on_backends, stock_perf, test};
use sdt_tracer::Nanos;
use serde_json::{Value as Json, json};

use crate::GCC;
use crate::common::{build, column, hit, hits, on_events, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(computing_sleeping_and_preempted_spans_are_told_apart).needs(GCC).needs(Need::Perf),
        test!(a_stock_perf_data_gives_states_too).needs(Need::StockPerf),
        test!(states_are_refused_where_they_cannot_be_known).needs(GCC),
        on_backends!(one_command_names_the_wait_that_made_a_span_slow).needs(GCC),
        test!(a_breakdown_counts_what_lies_inside_once),
        test!(the_worst_spans_come_slowest_first),
        test!(nested_starts_get_a_note_and_outermost_leaves_them_out),
        test!(a_value_carries_along_the_chain),
        test!(hiding_keeps_the_marker_before_a_system_call_that_waits),
        test!(pairing_the_schedulers_events_gets_a_warning).needs(Need::Perf),
        test!(a_timeline_has_each_span_as_a_bar_with_its_arguments),
    ]
}

const SPANS: &str = "delay -e app:begin(cause:str) -e app:done(cpu_ns)";

fn number(json: &Json) -> f64 {
    json.as_f64().unwrap_or_else(|| panic!("{json} is no number"))
}

fn states(span: &Json) -> [f64; 3] {
    ["running_ns", "runnable_ns", "blocked_ns"].map(|key| number(&span[key]))
}

fn computing_sleeping_and_preempted_spans_are_told_apart() {
    let scratch = Scratch::default();
    let saved = scratch.path("saved");
    let args = format!("{SPANS} --by cause --states --than 0 --format json");
    let mut live = trace(&format!("{args} --backend perf --save"));
    let live = live.arg(&saved).arg("--").arg(build(&scratch, "slow_spans")).run().exits(0);
    assert_eq!(trace(&args).arg("-i").arg(saved).run().exits(0).stdout, live.stdout);
    let report = live.json();
    for row in report["rows"].as_array().unwrap() {
        assert_eq!(states(row).iter().sum::<f64>(), number(&row["total_ns"]), "{row}");
    }
    for state in ["running", "runnable", "blocked"] {
        let time = &report["rows"][0][format!("{state}_ns")];
        let rules = format!("--by cause --states --fail-if {state}<={time}ns -i");
        let judged = trace(&format!("{SPANS} {rules}")).arg(scratch.path("saved")).run().exits(3);
        judged.says(&format!("{state} is {}", Nanos(time.as_u64().unwrap())));
    }
    let [compute, sleep, preempt] = [0, 1, 2].map(|at| &report["outliers"][at]);
    // Other tests may preempt any of them, so only what no load can change is asserted.
    for (cause, span) in [("compute: ", compute), ("sleep: ", sleep), ("preempt: ", preempt)] {
        // The program read its task clock just inside the markers, and just outside them.
        let inner = number(&span["end"]["args"]["cpu_ns"]);
        let outer = live.stderr.lines().find_map(|line| line.strip_prefix(cause)).unwrap();
        let outer: f64 = outer.parse().unwrap();
        let [running, ..] = states(span);
        assert!(inner > 0.0 && inner - 5e6 < running && running < outer + 5e6, "{outer}: {span}");
    }
    let blocked = [compute, sleep, preempt].map(|span| states(span)[2]);
    assert!(blocked[0] < 6e6 && blocked[1] > 55e6 && blocked[2] < 6e6, "{blocked:?}");
    let [running, runnable, _] = states(preempt);
    assert!(runnable > 1.5 * running, "{preempt}");
}

fn a_stock_perf_data_gives_states_too() {
    let scratch = Scratch::default();
    let record = "record -N --no-bpf-event --switch-events -e raw_syscalls:* -o data sleep 0.05";
    stock_perf().args(record.split(' ')).current_dir(scratch.dir()).run().exits(0);
    let args = "delay -e raw_syscalls:sys_enter -e raw_syscalls:sys_exit --by id --states";
    let ran = trace(&format!("{args} --format json -i")).arg(scratch.path("data")).run().exits(0);
    let report = ran.json();
    let mut rows = report["rows"].as_array().unwrap().iter();
    let sleep = rows.find(|row| row["id"] == libc::SYS_clock_nanosleep).unwrap();
    assert!(states(sleep)[2] > 45e6, "{sleep}");
}

fn states_are_refused_where_they_cannot_be_known() {
    let scratch = Scratch::default();
    let program = build(&scratch, "slow_spans");
    for args in [SPANS, "record -o /dev/null"] {
        let mut command = trace(&format!("{args} --states --backend ptrace --"));
        command.arg(&program).run().exits(2).says("which the ptrace back end cannot see");
    }
    let released = |flag: &str| {
        let mut command = trace(&format!("delay -e cap:item --cycle {flag} -i"));
        command.arg(fixture("compat/v1-markers.trace")).run()
    };
    released("--states").exits(2).says("the input has none").says("record --states");
    released("--breakdown").exits(0).says("no system calls").says("no thread states");
    released("--stack").exits(0).says("does not say which end early");
}

fn part<'a>(breakdown: &'a Json, name: &str) -> &'a Json {
    let mut parts = breakdown["parts"].as_array().unwrap().iter();
    parts.find(|part| part["name"] == name).unwrap_or(&Json::Null)
}

fn one_command_names_the_wait_that_made_a_span_slow(backend: &str) {
    let scratch = Scratch::default();
    let mut command =
        trace(&format!("delay --than 50ms --breakdown --format json --backend {backend}"));
    command.args(["-e", r#"app:begin(cause: str) if cause == "sleep""#, "-e", "app:done", "--"]);
    let report = command.arg(build(&scratch, "slow_spans")).run().exits(0).json();
    let breakdown = &report["breakdown"];
    assert_eq!(breakdown["parts"][0]["name"], "app:lock__wait", "{breakdown}");
    let mut waits = vec!["app:lock__wait", "app:query", "clock_nanosleep"];
    waits.extend((backend == "perf").then_some("blocked"));
    for name in waits {
        assert!(number(&part(breakdown, name)["total_ns"]) > 55e6, "{name}: {breakdown}");
    }
    assert_eq!(part(breakdown, "running").is_null(), backend != "perf");
}

fn a_breakdown_counts_what_lies_inside_once() {
    let mut events = hits(&[
        // It begins before the span, and so is not inside it.
        (0, "io_start"),
        (100, "a"),
        (110, "io_done"),
        // It never ends, and must not take the rest of the time.
        (115, "plan_start"),
        (120, "exec_start"),
        (130, "exec_start"),
        (140, "lock_start"),
        (170, "lock_done"),
        (180, "exec_done"),
        (190, "exec_done"),
        (200, "b"),
        // This span is not slow.
        (300, "a"),
        (301, "lock_start"),
        (302, "lock_done"),
        (303, "b"),
    ]);
    events.extend([hit(150, "lock_start", 2, json!({})), hit(160, "lock_done", 2, json!({}))]);
    for slow in ["--than 50ns", "--worst 1"] {
        let args = format!("delay -e t:a -e t:b {slow} --breakdown --format json");
        let breakdown = &on_events(&args, &events).exits(0).json()["breakdown"];
        assert_eq!([&breakdown["spans"], &breakdown["total_ns"]], [1, 100]);
        let parts =
            ["name", "percent", "self_ns", "calls"].map(|key| column(&breakdown["parts"], key));
        assert_eq!(
            parts,
            [json!(["t:exec", "t:lock"]), json!([70.0, 30.0]), json!([40, 30]), json!([2, 1])]
        );
    }
}

fn the_worst_spans_come_slowest_first() {
    let lengths = [3, 9, 1, 9, 7, 2];
    let spans =
        (0..).zip(lengths).flat_map(|(at, length)| [(100 * at, "a"), (100 * at + length, "b")]);
    let events = hits(&spans.chain([(900, "a"), (5000, "c")]).collect::<Vec<_>>());
    let listed = |flags: &str| {
        let args = format!("delay -e t:a -e t:b --format json {flags}");
        let report = on_events(&args, &events).exits(0).json();
        assert_eq!(report["rows"][0]["calls"], 6);
        column(&report["outliers"], "span_ns")
    };
    assert_eq!(listed("--worst 3"), json!([9, 9, 7]));
    assert_eq!(listed("--worst 3 --detail --context t:c --after 150ns"), json!([9, 9, 7]));
    assert_eq!(listed("--worst 5 --than 7ns"), json!([9, 9]));
}

fn nested_starts_get_a_note_and_outermost_leaves_them_out() {
    let nested =
        hits(&[(0, "a"), (1, "a"), (2, "a"), (3, "b"), (4, "b"), (9, "b"), (10, "a"), (12, "b")]);
    on_events("delay -e t:a -e t:b", &nested).exits(0).says("2 spans lay inside others");
    let report =
        on_events("delay -e t:a -e t:b --outermost --format json", &nested).exits(0).json();
    let row = &report["rows"][0];
    assert_eq!([&row["calls"], &row["total_ns"], &report["unpaired_starts"]], [2, 11, 0]);
    assert_eq!(report["notes"], json!([]));

    // A start that never ends, as of a failed query, is no sign of nesting.
    let failed = hits(&[(0, "a"), (5, "a"), (6, "b")]);
    assert_eq!(on_events("delay -e t:a -e t:b", &failed).exits(0).stderr, "");
    on_events("delay -e t:a -e t:b --outermost", &failed).exits(0).says("left out 1 span inside");
}

fn a_value_carries_along_the_chain() {
    let request = |time: u64, tid: u32, path: &str| {
        let rest = [(1, "b"), (3, "c"), (7, "d")]
            .map(|(after, name)| hit(time + after * u64::from(tid), name, tid, json!({})));
        [hit(time, "a", tid, json!({ "path": path }))].into_iter().chain(rest)
    };
    // The last `b` has no `a` before it, and must not take an earlier request's value.
    let orphan = hits(&[(50, "b"), (51, "c")]);
    let events: Vec<Json> = request(0, 1, "/x").chain(request(1, 2, "/y")).chain(orphan).collect();
    let report = on_events("delay -e t:a -e t:b -e t:c -e t:d --by path --format json", &events)
        .exits(0)
        .json();
    let unknown = json!({ "unreadable": "the event has no such argument" });
    assert_eq!(
        column(&report["rows"], "path"),
        json!(["/y", "/x", "/y", "/x", unknown, "/y", "/x"])
    );
    assert_eq!(column(&report["rows"], "total_ns"), json!([2, 1, 4, 2, 1, 8, 4]));
}

fn hiding_keeps_the_marker_before_a_system_call_that_waits() {
    let call = |time: u64, side: &str, id: i64| {
        let args = json!({ "id": id, "ret": 0 });
        json!({ "time": time, "event": format!("tp:raw_syscalls:sys_{side}"), "pid": 1, "tid": 1, "args": args })
    };
    let mut events = hits(&[
        (0, "a"),
        (1, "x"),
        (2, "y"),
        (3, "wait"),
        (1010, "woken"),
        (1011, "x"),
        (1012, "y"),
        (1013, "b"),
    ]);
    events.extend([
        call(4, "enter", 39),
        call(5, "exit", 39),
        call(6, "enter", 35),
        call(1006, "exit", 35),
    ]);
    events.extend([call(1007, "enter", 39), call(1008, "exit", 39)]);
    let args = "delay -e t:a -e t:b --than 0 --detail --context t:* --syscalls --hide 100ns";
    let text =
        on_events(args, &events).exits(0).says("t:wait").says("nanosleep").says("t:woken").stdout;
    assert!(!text.contains("t:x") && !text.contains("t:y"), "{text}");
}

fn pairing_the_schedulers_events_gets_a_warning() {
    let args =
        "delay -e tp:sched:sched_wakeup -e tp:sched:sched_switch -k pid/next_pid --format json";
    let ran =
        trace(&format!("{args} -- true")).run().exits(0).says("warning: only the target is traced");
    assert!(ran.json()["notes"].to_string().contains("other tasks' delays"));
}

fn a_timeline_has_each_span_as_a_bar_with_its_arguments() {
    let events = [
        hit(1000, "a", 1, json!({ "id": 1, "n": 5 })),
        hit(2000, "a", 1, json!({ "id": 2, "n": 6 })),
        hit(3500, "b", 1, json!({ "id": 1, "n": 7 })),
        hit(4000, "b", 1, json!({ "id": 2, "n": 6 })),
    ];
    let entries = |flags: &str| {
        let text = on_events(&format!("delay -e t:a -e t:b --format chrome {flags}"), &events)
            .exits(0)
            .stdout;
        serde_json::from_str::<Json>(&text).unwrap()["traceEvents"].take()
    };
    let nested = entries("");
    assert_eq!(
        [column(&nested, "ph"), column(&nested, "dur")],
        [json!(["X", "X"]), json!([1.5, 3.0])]
    );
    // Spans that overlap cannot share their thread's track.
    let overlapping = entries("-k id");
    assert_eq!(column(&overlapping, "ph"), json!(["b", "e", "b", "e"]));
    assert_eq!(column(&overlapping, "ts"), json!([1.0, 3.5, 2.0, 4.0]));
    assert_eq!(overlapping[0]["args"], json!({ "id": 1, "n": 5, "end.n": 7 }));
}
