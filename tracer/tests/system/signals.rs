//! Signals and deaths in `trace`.

use sdt_test_support::{Scratch, Tests, on_backends};
use serde_json::json;

use crate::{sdt_trace, text};

pub(crate) fn tests() -> Vec<Tests> {
    vec![on_backends!(signals_and_deaths_show_live_and_from_a_recording)]
}

fn signals_and_deaths_show_live_and_from_a_recording(backend: &str) {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/system/signals.c", &["-pthread", "-w"], "signals");
    let args = ["trace", "--name", "tgkill", "--backend", backend, "--save", "saved", "--"];
    let live = sdt_trace(&scratch, &[&args[..], &[text(&program)]].concat()).exits(1).stdout;
    let replay = |flags: &[&str]| {
        sdt_trace(&scratch, &[&["trace", "--name", "tgkill", "-i", "saved"], flags].concat())
            .exits(1)
    };
    assert_eq!(replay(&[]).stdout, live);

    // Only a tracer is told of a signal that is ignored, as SIGCHLD is here.
    let lines = live.lines().filter(|line| !line.contains("SIGCHLD"));
    let marked: Vec<&str> =
        lines.filter_map(|line| Some(&line[line.find("--- ").or(line.find("+++ "))?..])).collect();
    let mut expected = vec![
        "--- SIGUSR1 (SI_TKILL) ---",
        "--- SIGSEGV (SEGV_MAPERR) ---",
        "+++ killed by SIGSEGV +++",
    ];
    match backend {
        "perf" => expected.push("+++ killed by a signal; perf is not told which +++"),
        _ => expected.extend(["--- SIGTERM (SI_USER) ---", "+++ killed by SIGTERM +++"]),
    }
    assert_eq!(marked, expected, "{live}");

    let lines = replay(&["--format", "jsonl"]).json_lines();
    assert_eq!([&lines[0]["syscall"], &lines[1]["signal"]], ["tgkill", "SIGUSR1"]);
    assert_eq!([&lines[3]["killed"], &lines[3]["signal"]], [&json!(true), &json!("SIGSEGV")]);
    assert_eq!(replay(&["--no-signals"]).stdout.lines().count(), 1);
}
