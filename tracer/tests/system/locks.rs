//! `locks` on a program that prints where its locks are, and makes each wait happen.

use sdt_test_support::{Need, Ran, Scratch, Tests, on_backends, test};
use serde_json::{Value as Json, json};

use crate::{rows, sdt_trace, text, threads};

pub(super) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(the_contended_mutex_comes_first_and_the_quiet_one_not_at_all)
            .needs(Need::Program("gcc")),
        on_backends!(waits_go_by_stack_and_fold_by_their_time).needs(Need::Program("gcc")),
        on_backends!(a_live_run_takes_the_stacks_of_futex_calls_alone).needs(Need::Program("gcc")),
        test!(locks_are_named_whatever_the_linker).needs(Need::Program("ld.lld")),
        test!(a_binary_that_changed_since_the_recording_gives_no_names).needs(Need::Program("gcc")),
    ]
}

fn locks(scratch: &Scratch, source: &[&str]) -> Ran {
    sdt_trace(scratch, &[&["locks", "--format", "json", "--sort", "contended"], source].concat())
        .exits(0)
}

/// Each name, with how often it was contended.
fn ranking(ran: &Ran) -> Json {
    let rows = ran.json()["rows"].as_array().unwrap().clone();
    rows.iter().map(|row| json!([row["name"], row["contended"]])).collect()
}

fn expected() -> Json {
    json!([["hot", 10], ["table+0x40", 2], [null, 1]])
}

fn the_contended_mutex_comes_first_and_the_quiet_one_not_at_all(backend: &str) {
    let ran = locks(&Scratch::default(), &["--backend", backend, "--", threads(), "locks"]);
    assert_eq!(ranking(&ran), expected());
    let report = ran.json();
    let number = |row: usize, key: &str| report["rows"][row][key].as_u64().unwrap();
    assert!(number(0, "min_ns") >= 10_000_000 && number(0, "total_ns") >= 100_000_000, "{report}");
    assert!(report["joins"].as_u64() >= Some(1), "{report}");
    ran.says(&format!("hot {:#x}\nheap {:#x}\n", number(0, "address"), number(2, "address")));
}

fn locks_are_named_whatever_the_linker() {
    let scratch = Scratch::default();
    for flag in ["-fuse-ld=lld", "-static"] {
        let program = scratch.compile("gcc", "c/system/threads.c", &["-pthread", flag], "threads");
        let ran = locks(&scratch, &["--backend", "ptrace", "--", text(&program), "locks"]);
        assert_eq!(ranking(&ran), expected(), "{flag}");
    }
}

fn a_binary_that_changed_since_the_recording_gives_no_names() {
    let scratch = Scratch::default();
    scratch.write_executable("threads", std::fs::read(threads()).unwrap());
    let record = ["record", "--syscalls", "--backend", "ptrace", "--", "./threads", "locks"];
    sdt_trace(&scratch, &record).exits(0);
    assert_eq!(ranking(&locks(&scratch, &["-i", "sdt.trace"])), expected());
    scratch.compile("gcc", "c/system/threads.c", &["-pthread", "-Dhot=renamed"], "threads");
    let ran = locks(&scratch, &["-i", "sdt.trace"]).says("it has changed since it was traced");
    assert_eq!(ranking(&ran), json!([[null, 10], [null, 2], [null, 1]]));
}

fn waits_go_by_stack_and_fold_by_their_time(backend: &str) {
    let scratch = Scratch::default();
    let record =
        ["record", "--syscalls", "--stack", "--backend", backend, "--", threads(), "locks"];
    sdt_trace(&scratch, &record).exits(0);
    let locks = |flags: &[&str]| {
        sdt_trace(&scratch, &[&["locks", "-i", "sdt.trace"], flags].concat()).exits(0).stdout
    };
    let rows = rows(&locks(&["--by", "@stack,@comm", "--format", "json"]));
    let hot = rows.iter().find(|row| row["name"] == "hot").unwrap();
    assert_eq!(hot["contended"], 10);
    assert_eq!(hot["stack_cut"], false);
    assert!(
        hot["stack"].as_array().unwrap().iter().any(|frame| frame["name"] == "take_locks"),
        "{hot}"
    );
    let folded = locks(&["--format", "folded"]);
    let weight = format!(";hot {}", hot["total_ns"]);
    assert!(
        folded.lines().any(|line| line.contains(";take_locks;") && line.ends_with(&weight)),
        "{folded}"
    );
}

fn a_live_run_takes_the_stacks_of_futex_calls_alone(backend: &str) {
    let scratch = Scratch::default();
    let live = ["locks", "--stack", "--backend", backend, "--save", "saved", "--"];
    sdt_trace(&scratch, &[&live[..], &[threads(), "locks"]].concat()).exits(0).says("take_locks");
    let script = ["script", "-i", "saved", "-e", "raw_syscalls:sys_enter", "--format", "jsonl"];
    let entries = sdt_trace(&scratch, &script).exits(0).json_lines();
    let (futexes, others): (Vec<Json>, Vec<Json>) =
        entries.into_iter().partition(|entry| entry["args"]["id"] == libc::SYS_futex);
    assert!(futexes.len() > 10 && futexes.iter().all(|entry| entry["stack"].is_array()));
    assert!(others.len() > 10 && others.iter().all(|entry| entry["stack"].is_null()));
}
