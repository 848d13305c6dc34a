//! Stacks that trampolines send, against those of stopped threads; and which hits have one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, on_backends, test};
use serde_json::Value as Json;

use crate::GCC;
use crate::common::{build, trace};

pub(crate) fn tests() -> Vec<Tests> {
    let tests = [
        test!(a_thread_s_own_stack_is_sent_without_a_stop_and_equals_ptrace_s),
        test!(any_other_stack_stops_its_thread_and_equals_ptrace_s),
        test!(a_signal_in_mid_copy_leaves_no_stale_frame),
        test!(by_default_no_stack_of_twenty_thousand_quick_hits_is_lost),
    ];
    let tests = tests.into_iter().map(|test| test.needs(Need::Jump));
    let on_each = [on_backends!(only_the_stacks_that_a_report_shows_are_taken)];
    tests.chain(on_each).map(|test| test.needs(GCC)).collect()
}

fn wander(scratch: &Scratch, flag: &str) -> PathBuf {
    scratch.compile("gcc", "c/analyses/wander.c", &["-O2", "-pthread", flag], "wander")
}

/// Checks that each hit has the same stack under jump and ptrace. Returns the run under jump.
#[track_caller]
fn compare(flags: &str, program: &Path, mode: &str) -> Ran {
    let [stopped, sent] = ["ptrace", "jump"].map(|backend| {
        let script = format!("script -e wander:here --stack --format jsonl --backend {backend}");
        trace(&format!("{script} {flags} --")).arg(program).args([mode, "200"]).run().exits(0)
    });
    let stacks = |ran: &Ran| -> Vec<[Json; 2]> {
        let stack = |hit: &Json| [hit["frames"].clone(), hit["stack_cut"].clone()];
        ran.json_lines().iter().map(stack).collect()
    };
    let [expected, found] = [&stopped, &sent].map(stacks);
    assert_eq!(found.len(), expected.len(), "{mode}");
    for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_eq!(found, expected, "hit {number} in {mode} with {flags}");
    }
    assert!(found.iter().any(|[frames, _]| frames.as_array().unwrap().len() > 20), "{mode}");
    sent
}

fn a_thread_s_own_stack_is_sent_without_a_stop_and_equals_ptrace_s() {
    let scratch = Scratch::default();
    for (build, flags) in [("-fomit-frame-pointer", ""), ("-fno-omit-frame-pointer", "--unwind fp")]
    {
        let program = wander(&scratch, build);
        for mode in ["threads", "large"] {
            let ran = compare(flags, &program, mode);
            assert!(!ran.stderr.contains("stopped their thread"), "{}", ran.stderr);
        }
    }
}

fn any_other_stack_stops_its_thread_and_equals_ptrace_s() {
    let scratch = Scratch::default();
    let program = wander(&scratch, "-fomit-frame-pointer");
    for mode in ["coroutine", "signal_stack", "too_deep"] {
        compare("", &program, mode).says("a coroutine's or a signal's stack, or had too much");
    }
}

/// The smallest ring also fills in mid-copy.
fn a_signal_in_mid_copy_leaves_no_stale_frame() {
    let scratch = Scratch::default();
    let program = wander(&scratch, "-fomit-frame-pointer");
    let folded = |flags: &str, mode: &str| {
        let mut count = trace(&format!("count -e wander:here --format folded {flags} --"));
        count.arg(&program).args([mode, "2000"]).run().exits(0).stdout
    };
    let expected = folded("--backend ptrace", "large");
    assert!(expected.lines().count() > 1000, "{expected}");
    assert!(folded("--backend jump", "timer") == expected);
    assert!(folded("--backend jump -m 32K", "timer") == expected);
}

fn by_default_no_stack_of_twenty_thousand_quick_hits_is_lost() {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/jump/deep.c", &["-O2"], "deep");
    let mut count = trace("count -e deep:hit --stack --format folded -o");
    count.arg(scratch.path("folded")).arg("--").arg(program).arg("19999").run().exits(0);
    let folded = fs::read_to_string(scratch.path("folded")).unwrap();
    let ending = format!(";main;{}hit;deep:hit 20000\n", "nest;".repeat(25));
    assert!(folded.starts_with("_start;") && folded.ends_with(&ending), "{folded}");
}

/// Runs `command` on a fixture, and returns the names of the hits that had a stack.
fn hits_with_stacks(command: &str, fixture: &str) -> BTreeSet<String> {
    let scratch = Scratch::default();
    let saved = scratch.path("saved");
    trace(command).arg(&saved).arg("--").arg(build(&scratch, fixture)).run().exits(0);
    let mut names = BTreeSet::new();
    let mut sink = |cx: &sdt_tracer::Context, event: &sdt_tracer::Event| {
        if let Some(kind) = event.kind()
            && !event.stack.is_empty()
        {
            names.insert(cx.kind(kind).name.clone());
        }
        Ok(())
    };
    sdt_tracer::read(saved, &mut sink).unwrap();
    names
}

fn only_the_stacks_that_a_report_shows_are_taken(backend: &str) {
    let delay = "delay -e jobs:nap -e jobs:awake --stack --breakdown --worst 1";
    let names = hits_with_stacks(&format!("{delay} --backend {backend} --save"), "jobs");
    assert_eq!(Vec::from_iter(names), ["jobs:nap"]);
    let names = hits_with_stacks(&format!("record --alloc --backend {backend} -o"), "leak");
    assert_eq!(Vec::from_iter(names), ["ret:calloc", "ret:malloc", "ret:realloc"]);
}
