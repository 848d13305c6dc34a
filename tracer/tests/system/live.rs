//! `trace` and `syscalls` on running programs.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use sdt_test_support::{Need, Scratch, Tests, for_this_machine, on_backends, test};

use crate::{BARE, SDT_TRACE, named, perf_record, rows, sdt_trace, text, threads, traced};

pub(super) fn tests() -> Vec<Tests> {
    let tests = [
        on_backends!(each_named_call_reads_as_it_was_written).needs(Need::X86_64),
        on_backends!(a_call_that_other_output_splits_is_continued),
        on_backends!(a_call_cut_off_by_exit_is_accounted_for),
        on_backends!(exec_in_a_second_thread_is_one_call),
        on_backends!(calls_of_another_abi_get_their_own_names).needs(Need::X86_64),
        test!(a_32_bit_program_in_stock_perf_data_gets_its_own_names)
            .needs(Need::StockPerf)
            .needs(Need::X86_64),
        on_backends!(a_call_that_hangs_is_shown_while_it_does),
    ];
    tests.map(|tests| tests.needs(Need::Program("gcc"))).into()
}

/// The lines of calls and markers, without time, duration and thread id.
fn lines(report: &str) -> Vec<String> {
    let line = |line: &str| {
        let (comm, rest) = line.split_once("): ")?.1.split_once('/')?;
        Some(format!("{comm} {}", rest.split_once(' ')?.1))
    };
    report
        .lines()
        .filter(|line| !line.starts_with("note: "))
        .map(|it| line(it).expect(it))
        .collect()
}

fn each_named_call_reads_as_it_was_written(backend: &str) {
    let lines = lines(&traced(backend, &["trace", "-e", "named:polled(fd)"], &[named()]));
    assert!(lines[0].starts_with("named execve(") && lines[0].ends_with(") = 0"), "{lines:#?}");
    // Whether perf can read paths depends on the kernel.
    let paths = (r#"name: ("([^"\\]|\\.)*"|0x\w+)"#, "name: PATH");
    let filters = Vec::from_iter((backend == "perf").then_some(paths));
    insta::with_settings!({ filters => filters, omit_expression => true }, {
        insta::assert_snapshot!(if backend == "perf" { "named_perf" } else { "named_ptrace" }, lines[1..].join("\n"));
    });
}

fn a_call_that_other_output_splits_is_continued(backend: &str) {
    let args = ["trace", "-e", "threads:asleep", "--name", "read"];
    let lines = lines(&traced(backend, &args, &[threads(), "split"]));
    let [entry, marker, end] = lines.last_chunk().unwrap();
    assert!(entry.starts_with(r"=reader\x1b[2J read(fd: "), "{lines:#?}");
    assert!(entry.ends_with(", count: 1) ..."), "{lines:#?}");
    assert_eq!(marker, "threads threads:asleep");
    assert_eq!(end, r"=reader\x1b[2J ... [continued]: read() = 1");
}

fn a_call_cut_off_by_exit_is_accounted_for(backend: &str) {
    let args = ["syscalls", "--perins", "--name", "read,exit*", "--format", "json"];
    let rows = rows(&traced(backend, &args, &[threads(), "cut"]));
    let figures = |comm: &str, name: &str| {
        let row = rows.iter().find(|row| row["comm"] == comm && row["name"] == name).unwrap();
        ["calls", "errors", "unfinished"].map(|key| row[key].as_u64().unwrap())
    };
    assert_eq!(figures("threads", "exit_group"), [0, 0, 1]);
    // The kernel interrupts the call to end the thread, and only perf is sure to see that.
    let read = figures("=reader\x1b[2J", "read");
    assert!(read == [1, 1, 0] || (backend != "perf" && read == [0, 0, 1]), "{rows:#?}");
}

fn exec_in_a_second_thread_is_one_call(backend: &str) {
    let pause = for_this_machine("pause", "ppoll");
    let args = ["trace", "--format", "jsonl", "--name", &format!("execve,{pause},exit_group")];
    let report = traced(backend, &args, &[threads(), "exec"]);
    let calls: Vec<serde_json::Value> = report.lines().map(|line| line.parse().unwrap()).collect();
    let names: Vec<_> = calls.iter().map(|call| &call["syscall"]).collect();
    assert_eq!(names, ["execve", pause, "execve", "exit_group"], "{report}");
    assert!(calls[2]["return"] == 0 && calls[2]["duration_ns"].is_u64(), "{report}");
    assert_ne!(calls[2]["tid"], calls[2]["pid"]);
    assert_eq!((&calls[3]["pid"], &calls[3]["tid"]), (&calls[0]["pid"], &calls[0]["pid"]));
}

fn assert_i386_names(report: &str) {
    let mut rows = rows(report);
    rows.retain(|row| !row["name"].as_str().unwrap().ends_with("execve"));
    let mut found: Vec<_> =
        rows.iter().map(|row| format!("{} {}", row["name"], row["errors"])).collect();
    found.sort();
    assert_eq!(found, [r#""i386:close" 1"#, r#""i386:exit" 0"#, r#""i386:getpid" 0"#]);
}

fn calls_of_another_abi_get_their_own_names(backend: &str) {
    let scratch = Scratch::default();
    for width in ["-m32", "-m64"] {
        let program =
            scratch.compile("gcc", "c/system/abi.c", &[&BARE[..], &[width]].concat(), "abi");
        // Through a shell, because only 64-bit programs can be started directly.
        let command = ["sh", "-c", "exec \"$0\"", text(&program)];
        let args = ["syscalls", "--format", "json", "--name", "i386:*,writev,lstat,write"];
        assert_i386_names(&traced(backend, &args, &command));
    }
}

fn a_32_bit_program_in_stock_perf_data_gets_its_own_names() {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/system/abi.c", &[&BARE[..], &["-m32"]].concat(), "abi");
    perf_record(&scratch, &["-B", "-e", "raw_syscalls:*", "./abi"]);
    let ran = sdt_trace(&scratch, &["syscalls", "--format", "json", "-i", "perf.data"]).exits(0);
    assert_i386_names(&ran.stdout);
}

fn a_call_that_hangs_is_shown_while_it_does(backend: &str) {
    let mut tracer = Command::new(SDT_TRACE)
        .args(["trace", "--backend", backend, "--name", "read", "--duration", "60s", "--", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tracer.stdout.take().unwrap()).lines().map(Result::unwrap);
    // Descriptor 0 is a zero, and so is left out.
    let waiting = lines.find(|line| line.contains(" read(buf: ")).unwrap();
    assert!(waiting.ends_with(") ..."), "{waiting}");
    drop(tracer.stdin.take());
    assert!(lines.last().unwrap().ends_with("... [continued]: read() = 0"));
    assert!(tracer.wait().unwrap().success());
}
