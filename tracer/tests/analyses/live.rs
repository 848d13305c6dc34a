//! The analyses on a running program.

use std::fs;

use sdt_test_support::{Run, Scratch, fixture};
use serde_json::{Value as Json, json};

use crate::common::{build, column, trace};

/// Runs `args` on a fixture, and again on the recording that this saves. Both must say the same.
#[track_caller]
fn live_and_recorded(backend: &str, program: &str, args: &str) -> String {
    let scratch = Scratch::default();
    let program = build(&scratch, program);
    let saved = scratch.path("saved");
    let mut live = trace(args);
    live.args(["--backend", backend, "--save"]).arg(&saved).arg("--").arg(program);
    let live = live.run().exits(0).stdout;
    assert_eq!(trace(args).arg("-i").arg(saved).run().exits(0).stdout, live);
    live
}

#[track_caller]
fn last_json(text: &str) -> Json {
    serde_json::from_str(text.lines().last().unwrap_or_default()).unwrap()
}

pub(crate) fn delay_reports_the_same_live_and_from_its_recording(backend: &str) {
    let steps = "-e jobs:begin(id,size:str) -e jobs:done(id) -k id --by size --sort calls";
    let flags = "--interval 200us --hist --than 0 --detail --after 50us --format json";
    let report = last_json(&live_and_recorded(backend, "jobs", &format!("delay {steps} {flags}")));
    assert_eq!(column(&report["rows"], "size"), json!(["small", "large"]));
    assert_eq!(column(&report["rows"], "calls"), json!([15, 5]));
    assert_eq!(report["distorted"], backend == "ptrace");
}

pub(crate) fn alloc_reports_the_same_live_and_from_its_recording(backend: &str) {
    let folded = live_and_recorded(backend, "leak", "alloc --format folded");
    assert!(folded.ends_with("main;open_session;copy_name;malloc 480\n"), "{folded}");
}

pub(crate) fn pair_says_that_a_thread_ended_in_mid_span(backend: &str) {
    let args = "pair -e jobs:nap -e jobs:awake --format json";
    let report = last_json(&live_and_recorded(backend, "jobs", args));
    assert_eq!(report["paired"], 1);
    assert_eq!(column(&report["unpaired"], "reason"), json!(["exited"]));
}

pub(crate) fn a_slow_span_is_explained_by_its_own_system_calls(backend: &str) {
    let args = "delay -e jobs:nap -e jobs:awake --than 19ms --detail --syscalls --format json";
    let report = last_json(&live_and_recorded(backend, "jobs", args));
    let mut outliers = report["outliers"].as_array().unwrap().iter();
    let detail = &outliers.find(|outlier| outlier["end"].is_object()).unwrap()["detail"];
    assert_eq!(column(detail, "syscall"), json!([null, "clock_nanosleep", "close", null]));
    assert!(detail[1]["duration_ns"].as_u64().unwrap() >= 20_000_000);
    assert_eq!(detail[2]["error"], "EBADF");
}

pub(crate) fn script_prints_stacks_with_source_lines(backend: &str) {
    let source = fs::read_to_string(fixture("c/analyses/jobs.c")).unwrap();
    let line = |text: &str| source.lines().position(|line| line.contains(text)).unwrap() + 1;
    let text = live_and_recorded(backend, "jobs", "script -e jobs:nap --srcline");
    let path = fixture("c/analyses/jobs.c");
    let [inner, outer] = ["the line of the nap", "    doze();"]
        .map(|text| format!("{}:{}", path.display(), line(text)));
    assert!(
        text.contains(&format!("jobs:nap\n    doze at {inner}\n    main at {outer}\n")),
        "{text}"
    );
}

pub(crate) fn one_recording_gives_named_stacks_and_a_timeline(backend: &str) {
    let scratch = Scratch::default();
    let saved = scratch.path("saved");
    let mut record =
        trace(&format!("record -e fn:doze,ret:doze,jobs:awake --stack --backend {backend} -o"));
    record.arg(&saved).arg("--").arg(build(&scratch, "jobs")).run().exits(0);
    let script = |args: &str| trace(&format!("script {args} -i")).arg(&saved).run().exits(0);
    assert_eq!(script("-e jobs:awake --stack --format jsonl").json()["frames"][0]["name"], "doze");
    assert!(script("-e jobs:awake --format folded").stdout.ends_with(";main;doze;jobs:awake 1\n"));
    let timeline: Json = serde_json::from_str(&script("--format chrome").stdout).unwrap();
    let entries = &timeline["traceEvents"];
    assert_eq!(column(entries, "ph"), json!(["i", "i", "i", "X", "M", "M"]));
    assert_eq!([&entries[3]["name"], &entries[3]["ts"]], [&json!("doze"), &entries[0]["ts"]]);
    assert!(entries[3]["dur"].as_f64().unwrap() >= 20_000.0);
}
