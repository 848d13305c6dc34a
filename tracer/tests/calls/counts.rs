//! Counts and times, against what the program itself counted and timed.

use sdt_test_support::{Need, Run, Scratch, Tests, on_backends, test};
use serde_json::Value as Json;

use crate::{MODES, SDT_TRACE, command, counts, fib, hard, outline, program, sdt_trace, trace};

pub(crate) fn tests() -> Vec<Tests> {
    let builds =
        [("gcc", "-O0"), ("gcc", "-O3"), ("clang", "-O2"), ("g++", "-O2"), ("clang++", "-O0")];
    let exact = builds.map(|(compiler, level)| {
        let name = format!("counts_are_the_programs_own_in_both_modes::{compiler}{level}");
        Tests::one(name, move || counts_are_exact(compiler, level)).needs(Need::Program(compiler))
    });
    let rest = [
        test!(fast_mode_waits_when_its_buffer_is_full_and_loses_nothing),
        test!(the_call_site_is_the_return_address_and_times_are_on_the_monotonic_clock),
        test!(a_recording_gives_the_report_of_its_run_in_under_16_bytes_a_call),
        test!(the_rings_of_ended_threads_are_used_again),
        test!(the_flat_table_stays_exact_when_there_are_too_many_paths),
        test!(deep_recursion_keeps_folded_stacks_short),
        on_backends!(markers_come_between_the_entry_and_exit_of_their_function),
    ];
    exact.into_iter().chain(rest).collect()
}

fn counts_are_exact(compiler: &str, level: &str) {
    let library = program(compiler, "counted.c", &[level, "-DLIBRARY", "-shared", "-fPIC"]);
    let counted = program(compiler, "counted.c", &[level, library.to_str().unwrap()]);
    let [fast, verbose] = MODES.map(|mode| {
        let [own, report] = trace(mode, &counted, &[]).exits(0).json_lines().try_into().unwrap();
        assert_eq!(counts(&report), own, "{mode}");
        outline(&report)
    });
    assert_eq!(fast, verbose);
    assert!(!fast.iter().any(|line| line.contains('!')), "{fast:#?}");
    for line in ["main/worker/shared/hidden/fib 1", "worker/wide/wide/wide/wide 4", "worker/many 8"]
    {
        assert!(fast.iter().any(|found| found == line), "no {line} in {fast:#?}");
    }
}

fn fast_mode_waits_when_its_buffer_is_full_and_loses_nothing() {
    let ran = command("fast", &["-m", "1"], &fib(), &["21"]).run().exits(0);
    let [own, report] = ran.json_lines().try_into().unwrap();
    assert_eq!(counts(&report)["fib"], own["calls"]);
}

fn the_call_site_is_the_return_address_and_times_are_on_the_monotonic_clock() {
    for variable in ["SDT_UNSET", "SDT_NO_TSC"] {
        let scratch = Scratch::default();
        let mut record = std::process::Command::new(SDT_TRACE);
        record.args(["record", "--instrument", "verbose", "--"]).arg(hard()).arg("times");
        let own = record.env(variable, "1").current_dir(scratch.dir()).run().exits(0).json();
        let events = sdt_trace(&scratch, &["script", "--format", "jsonl", "-i", "sdt.trace"]);
        let mut events = events.exits(0).json_lines();
        events.retain(|event| event["args"]["function"] == own["function"]);
        let [entry, exit] = events.try_into().unwrap();
        assert_eq!([&entry["event"], &exit["event"]], ["instrument:entry", "instrument:exit"]);
        assert_eq!([&entry["args"]["site"], &exit["args"]["site"]], [&own["site"]; 2]);
        assert_ne!(own["site"], own["function"]);
        let times = [&own["before"], &entry["time"], &own["inside"], &exit["time"], &own["after"]];
        assert!(times.map(Json::as_u64).is_sorted(), "{times:?}");
    }
}

fn a_recording_gives_the_report_of_its_run_in_under_16_bytes_a_call() {
    let scratch = Scratch::default();
    let fib = fib();
    let args = ["calls", "--instrument", "fast", "--format", "json", "--save", "saved", "--"];
    let live = sdt_trace(&scratch, &[&args[..], &[fib.to_str().unwrap(), "16"]].concat()).exits(0);
    let [own, report] = live.json_lines().try_into().unwrap();
    let read = sdt_trace(&scratch, &["calls", "--format", "json", "-i", "saved"]).exits(0);
    assert_eq!(read.json(), report);
    assert!(scratch.path("saved").metadata().unwrap().len() < 16 * own["calls"].as_u64().unwrap());
}

fn the_rings_of_ended_threads_are_used_again() {
    let report = trace("fast", &hard(), &["churns"]).exits(0).json();
    assert_eq!(outline(&report), ["brief 2200", "brief/leaf 2200", "main 1", "main/churns 1"]);
}

fn the_flat_table_stays_exact_when_there_are_too_many_paths() {
    let ran = command("fast", &["--flat"], &hard(), &["branches"]).run().exits(0);
    let report = ran.says("room for 100000 paths").json();
    assert_eq!([&counts(&report)["left"], &counts(&report)["right"]], [1 << 16, (1 << 16) - 1]);
    let rows = report["functions"].as_array().unwrap();
    let row = |name: &str| rows.iter().find(|row| row["name"] == name).unwrap();
    // Every other call lies inside the first `left`.
    assert_eq!(row("left")["total_ns"], row("left")["max_ns"]);
    assert!(row("right")["total_ns"].as_u64() < row("left")["total_ns"].as_u64());
}

fn deep_recursion_keeps_folded_stacks_short() {
    let scratch = Scratch::default();
    let hard = hard();
    sdt_trace(&scratch, &["record", "--instrument", "fast", "--", hard.to_str().unwrap(), "deep"])
        .exits(0);
    let report = |format: &str| {
        sdt_trace(&scratch, &["calls", "--format", format, "-i", "sdt.trace"]).exits(0)
    };
    report("text").says("[3001] descend (recursive)");
    let folded = report("folded").says(";descend;[deeper] ").stdout;
    let weights =
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(report("json").json()["tree"][0]["total_ns"], weights.sum::<u64>());
    assert!(folded.lines().count() <= 1001);
}

fn markers_come_between_the_entry_and_exit_of_their_function(backend: &str) {
    let ran = command("fast", &["-e", "demo:*", "--backend", backend], &hard(), &["marks"]).run();
    let report = ran.exits(0).json();
    let expected = [
        "main 1",
        "main/marks 1",
        "main/marks/demo:between 50",
        "main/marks/marked 50",
        "main/marks/marked/demo:inside 50",
    ];
    assert_eq!(outline(&report), expected);
    assert_eq!(report["distorted"], backend == "ptrace");
}
