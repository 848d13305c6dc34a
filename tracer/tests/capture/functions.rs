//! `fn:` and `ret:`.

use std::collections::BTreeMap;

use sdt_test_support::IS_X86_64;
use serde_json::{Value as Json, json};

use crate::common::*;
use crate::function_jumps::same_as_ptrace;

/// The hits of a complete run. Under jump they must be ptrace's, and only `trapped` may stop.
#[track_caller]
fn hits(backend: &str, args: &[&str], trapped: &[&str]) -> Vec<Json> {
    if backend == "jump" { same_as_ptrace(args, trapped).1 } else { clean(script(backend, args)).1 }
}

pub(crate) fn every_call_and_return_is_seen_in_every_thread(backend: &str) {
    let odd = match backend {
        // The others load a literal, or return through a copy of the link register.
        "perf" if cfg!(target_arch = "aarch64") => "compare jump taken untaken jump_memory return",
        _ => "load compare jump taken untaken call call_memory call_stack jump_memory return",
    };
    let mut events =
        "fn:depth(n), ret:depth(n), fn:outer(n), fn:inner(n), ret:inner(n), ret:outer(n)"
            .to_owned();
    events.extend(odd.split(' ').map(|name| format!(", fn:odd_{name}, ret:odd_{name}(n)")));
    let trapped: &[&str] =
        if IS_X86_64 { &["taken", "_memory", "_stack", "outer"] } else { &["odd_"] };
    let hits = hits(backend, &["-e", &events, "--", &FUNCTIONS, "calls"], trapped);
    assert_eq!(column(&hits, "fn:depth", "n"), json!([3, 2, 1, 0]));
    assert_eq!(column(&hits, "ret:depth", "n"), json!([0, 1, 2, 3]));
    for name in odd.split(' ') {
        assert_eq!(column(&hits, &format!("fn:odd_{name}"), "n"), json!([null]), "{name}");
        assert_eq!(column(&hits, &format!("ret:odd_{name}"), "n"), json!([7]), "{name}");
    }
    let mut threads: BTreeMap<u64, Vec<Json>> = BTreeMap::new();
    for hit in hits.iter().filter(|hit| hit["tid"] != hit["pid"]) {
        let seen = json!([hit["event"], hit["args"]["n"]]);
        threads.entry(hit["tid"].as_u64().unwrap()).or_default().push(seen);
    }
    // `outer` jumps to `inner`, so one `ret` ends both.
    let round = |n: u64| {
        [("fn:outer", n), ("fn:inner", 2 * n), ("ret:inner", 2 * n + 1), ("ret:outer", 2 * n + 1)]
    };
    let expected: Vec<Json> = (0..200).flat_map(round).map(|hit| json!(hit)).collect();
    assert_eq!(threads.into_values().collect::<Vec<_>>(), vec![expected; 4]);
}

pub(crate) fn a_load_of_a_literal_survives_perf_and_auto_sees_it() {
    for event in ["fn:odd_load", "fn:odd_call_stack"] {
        let args = ["-e", event, "--", &FUNCTIONS, "calls"];
        let (ran, _) = script("perf", &args);
        assert!(!ran.stderr.contains("killed"), "{ran:?}");
        match cfg!(target_arch = "aarch64") {
            true => ran.exits(1).says(&format!("a uprobe would break the instruction of {event}")),
            false => ran.exits(0),
        };
        assert_eq!(clean(script("auto", &args)).1.len(), 1);
    }
}

pub(crate) fn calls_left_by_exception_or_longjmp_do_not_return(backend: &str) {
    let events = "fn:throws(n), ret:throws(n), ret:rethrows(n), ret:jumps(n), ret:survives(n)";
    let hits = hits(backend, &["-e", events, "--", &FUNCTIONS, "escapes"], &["ret:rethrows"]);
    assert_eq!(column(&hits, "fn:throws", "n"), json!([0, 1, 2, 3, 4, 5]));
    for event in ["ret:throws", "ret:rethrows", "ret:jumps"] {
        assert_eq!(column(&hits, event, "n"), json!([0, 2, 4]), "{event}");
    }
    assert_eq!(column(&hits, "ret:survives", "n"), json!(vec![100; 6]));
}

pub(crate) fn a_landing_pad_right_behind_a_call_is_no_return(backend: &str) {
    let events = "fn:always_throws, ret:always_throws, ret:__cxa_throw";
    let (_, hits) = clean(script(backend, &["-e", events, "--", &FUNCTIONS, "landing-pad"]));
    assert_eq!(Vec::from_iter(hits.iter().map(|hit| &hit["event"])), ["fn:always_throws"; 2]);
}

pub(crate) fn a_fault_is_seen_at_its_own_address_and_vfork_returns_twice(backend: &str) {
    let args = ["-e", "ret:faulty(n), ret:vfork(n: i32)", "--", &FUNCTIONS, "fault-and-vfork"];
    let (ran, hits) = clean(script(backend, &args));
    assert_eq!(column(&hits, "ret:faulty", "n"), json!([7]));
    let child: u32 = ran.stdout.trim().parse().unwrap();
    assert_eq!(column(&hits, "ret:vfork", "n"), json!([0, child]));
    // The handler resumes the first instruction, which hits the entry's probe again.
    let (ran, _) = script(backend, &["-e", "fn:faulty", "--", &FUNCTIONS, "fault-and-vfork"]);
    ran.exits(1).says("fn:faulty may have extra hits");
}

pub(crate) fn a_sandbox_may_cost_the_function_probe_and_does_the_program_no_harm(backend: &str) {
    let (ran, hits) = script_under(
        without_sys_admin(),
        backend,
        &["-e", "fn:leaf, cap:item(n)", "--", &SUBJECT, "sandbox"],
    );
    // A jump is planted before the program enters its sandbox, and needs nothing more.
    let ran =
        if backend == "jump" { ran.exits(0) } else { ran.exits(1).says("fn:leaf was given up") };
    assert!(!ran.stderr.contains("the command"), "{}", ran.stderr);
    assert_eq!(column(&hits, "cap:item", "n"), json!([1, 2, 3, 4]));
}

pub(crate) fn functions_that_the_loader_picks_are_named_as_not_armed(backend: &str) {
    let (ran, _) = script(backend, &["-e", "fn:memc*", "--", &SUBJECT, "items"]);
    ran.exits(1).says("(IFUNC)").says("fn:memcpy");
}
