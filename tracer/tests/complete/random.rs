//! Targets composed at random. The hits are exact or the result is incomplete, and the target's
//! output is that of an untraced run or the cause is named.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdt_test_support::{Need, Ran, Run, Tests, on_backends, rounds, test};

use crate::{fired, programs, seen, shell};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(a_random_target_is_exact_or_incomplete_and_unharmed),
        test!(a_random_target_with_function_jumps_is_exact_or_incomplete_and_unharmed)
            .needs(Need::Jump),
    ]
}

/// The letters of `steps.c`: hits, threads, fork, exec, vfork, signals, dlopen, a child
/// program, many children, blocked signals, a seccomp filter, a memory limit and `mlockall`.
const ORDINARY: &str = "hhhtttfffeeevvssddcckbbSSaall";
/// A memfd, an overwritten and a replaced file, and moved code.
const UNUSUAL: &str = "morMF";
const WRAPPERS: [&str; 4] = ["", "env -i", "sh -c '\"$@\"; true' sh", "./wrapper"];

#[derive(Clone, Debug)]
struct Case {
    /// What is traced. Each call of `site` gives one hit of it, whose first argument is the id.
    event: &'static str,
    steps: String,
    wrapper: &'static str,
    names_files: bool,
    has_few_descriptors: bool,
    has_second_tracer: bool,
}

fn case() -> impl Strategy<Value = Case> {
    let letter = |letters: &str| select(letters.chars().collect::<Vec<_>>());
    let step = prop_oneof![9 => letter(ORDINARY), 1 => letter(UNUSUAL)];
    let steps = prop::collection::vec(step, 1..7).prop_map(String::from_iter);
    let flags = [0.8, 0.25, 0.1].map(prop::bool::weighted);
    (steps, select(&WRAPPERS[..]), flags).prop_map(
        |(steps, wrapper, [names_files, has_few_descriptors, has_second_tracer])| Case {
            event: "app:hit",
            steps,
            wrapper,
            names_files,
            has_few_descriptors,
            has_second_tracer,
        },
    )
}

impl Case {
    fn must_be_exact(&self, backend: &str) -> bool {
        let does = |letters: &str| self.steps.contains(|step| letters.contains(step));
        match backend {
            _ if self.has_second_tracer => false,
            "perf" => !does(UNUSUAL) && (self.names_files || !does("dc")),
            // Under a seccomp filter there may be no place for a copy of an instruction.
            _ if self.event != "app:hit" && does("S") => false,
            _ => !does("F"),
        }
    }

    /// Runs the target in a fresh directory, under `tracer` if that is not empty.
    fn run(&self, tracer: &str) -> Ran {
        let scratch = programs();
        scratch.write_executable("wrapper", "#!/bin/sh\nexec \"$@\"\n");
        let line = format!(
            "{tracer} {} ./app {}; status=$?; cat hits 2>/dev/null; exit $status",
            self.wrapper, self.steps
        );
        shell(&scratch, &line).run()
    }

    fn tracer(&self, backend: &str) -> String {
        let limit = if self.has_few_descriptors { "prlimit --nofile=64" } else { "" };
        let files = if self.names_files { "-x plugin.so -x copy" } else { "" };
        let second = match self.has_second_tracer {
            true => "sdt-trace script --backend perf -e app:hit -o /dev/null --",
            false => "",
        };
        let event = self.event;
        format!(
            "{limit} sdt-trace script --backend {backend} -e '{event}' --format jsonl -o hits {files} -- {second}"
        )
    }
}

fn output(ran: &Ran) -> Vec<&str> {
    let mut lines: Vec<&str> = ran.stdout.lines().filter(|line| !line.starts_with('{')).collect();
    lines.sort_unstable();
    lines
}

/// Returns whether the result was complete.
fn check(case: &Case, backend: &str) -> bool {
    let traced = case.run(&case.tracer(backend));
    let is_complete = traced.code == Some(0);
    assert!(
        is_complete || (traced.code == Some(1) && !case.must_be_exact(backend)),
        "{case:?} {traced:#?}"
    );
    if is_complete {
        assert_eq!(seen(&traced), fired(&traced), "{case:?} {traced:#?}");
    }
    // Only a uprobe that the program copies can harm it.
    let is_explained = !is_complete
        && case.steps.contains('M')
        && (backend == "perf" || case.has_second_tracer)
        && ["SIGTRAP", "anonymous memory"].iter().any(|cause| traced.stderr.contains(cause));
    assert!(is_explained || output(&traced) == output(&case.run("")), "{case:?} {traced:#?}");
    is_complete
}

fn a_random_target_is_exact_or_incomplete_and_unharmed(backend: &'static str) {
    check_random_cases(backend, &["app:hit"]);
}

fn a_random_target_with_function_jumps_is_exact_or_incomplete_and_unharmed() {
    check_random_cases("jump", &["fn:site(arg1)", "ret:site"]);
}

/// The cases take turns to trace each of `events`.
fn check_random_cases(backend: &'static str, events: &[&'static str]) {
    let seed = RngSeed::Fixed(backend.bytes().map(u64::from).sum::<u64>() * events.len() as u64);
    let mut runner = TestRunner::new(Config { rng_seed: seed, ..Config::default() });
    let has_perf = Need::Perf.missing().is_none();
    let cases: Vec<Case> = (0..rounds(24, 2500))
        .map(|_| case().new_tree(&mut runner).unwrap().current())
        .zip(events.iter().cycle())
        .map(|(case, &event)| Case { event, ..case })
        .map(|case| Case { has_second_tracer: case.has_second_tracer && has_perf, ..case })
        .collect();
    let complete: usize = std::thread::scope(|scope| {
        let count = |cases: &[Case]| cases.iter().filter(|case| check(case, backend)).count();
        let workers =
            Vec::from_iter(cases.chunks(cases.len() / 4).map(|it| scope.spawn(move || count(it))));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    println!("{backend}: {} of {} cases ended incomplete", cases.len() - complete, cases.len());
}
