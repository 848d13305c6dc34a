//! Every hit, wherever it is fired, and nobody else's.

use std::fs;
use std::process::Command;

use sdt_test_support::{IS_X86_64, Ran, Run, Scratch, rounds};
use serde_json::{Value as Json, json};

use crate::common::*;

fn trace_family(wrapper: &[&str], backend: &str) -> (Ran, Vec<Json>) {
    let [family, first, second] = &*FAMILY;
    let line = format!("{family} {first} {second}; true");
    let args = ["-e", "cap:hit", "-x", first, "-x", second, "--", "sh", "-c", &line];
    let (ran, hits) = clean(script_under(wrapper, backend, &args));
    let untraced = Command::new("sh").args(["-c", &line]).run();
    assert_eq!(untraced.stderr, "");
    assert_all_seen(&ran, &hits, printed(&untraced.stdout).len());
    (ran, hits)
}

pub(crate) fn every_hit_comes_from_the_thread_that_fired_it(backend: &str) {
    let (_, hits) = trace_family(&[], backend);
    let mut ids: Vec<_> = hits.iter().map(|hit| hit["args"]["arg1"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids.dedup();
    assert_eq!(ids, [1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 20, 21, 22, 30, 31, 32]);
    assert!(hits.is_sorted_by_key(|hit| hit["time"].as_u64()));
    for hit in &hits {
        let name = if hit["args"]["arg1"] == 8 { "last) one" } else { "family" };
        assert_eq!(hit["comm"], name, "{hit}");
    }
}

pub(crate) fn every_run_on_one_cpu_gives_every_hit(backend: &str) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let cpu = allowed.trim().rsplit([',', '-']).next().unwrap();
    for _ in 0..rounds(5, 100) {
        let (_, hits) = trace_family(&["taskset", "-c", cpu], backend);
        // No instruction of aarch64 tells a trampoline its CPU.
        let may_lack = |hit: &Json| !IS_X86_64 && backend == "jump" && hit["cpu"].is_null();
        assert!(hits.iter().all(|hit| hit["cpu"] == cpu.parse::<u64>().unwrap() || may_lack(hit)));
    }
}

pub(crate) fn children_of_a_process_that_dies_inside_fork_are_traced(backend: &str) {
    // `cat` ends when the last child has.
    let line =
        format!("for n in $(seq {}); do {} die-forking; done | cat", rounds(10, 300), *SUBJECT);
    let (ran, hits) = clean(script(backend, &["-e", "cap:hit", "--", "sh", "-c", &line]));
    assert!(hits.len() >= 10);
    assert_all_seen(&ran, &hits, hits.len());
    assert!(!ran.stderr.contains("SIGTRAP"), "{}", ran.stderr);
}

pub(crate) fn eight_runs_of_one_binary_each_see_only_their_own(backend: &str) {
    std::thread::scope(|scope| {
        for id in 0..8 {
            scope.spawn(move || {
                // The kernel's probes must not disturb the breakpoints of other runs, either.
                let backend = if id % 4 == 3 { "ptrace" } else { backend };
                let args = ["-e", "cap:hit", "--", &SUBJECT, "repeat", &id.to_string()];
                let (ran, hits) = clean(script(backend, &args));
                assert_all_seen(&ran, &hits, 200);
            });
        }
    });
}

pub(crate) fn odd_paths_and_names_like_perf_keywords_work(backend: &str) {
    let scratch = Scratch::default();
    let program = scratch.write_executable("a b:0x10 (c)#%\n\"d", fs::read(&*SUBJECT).unwrap());
    let events = "cpu:cycles(common_pid), cpu:r1(comm), sched:common_pid(id)";
    let args = ["-e", events, "--", program.to_str().unwrap(), "keywords"];
    let (_, hits) = clean(script(backend, &args));
    let seen: Json = hits.iter().map(|hit| json!([hit["event"], hit["args"]])).collect();
    let fired = json!([
        ["cpu:cycles", { "common_pid": 1 }],
        ["cpu:r1", { "comm": 2 }],
        ["sched:common_pid", { "id": 3 }],
    ]);
    assert_eq!(seen, fired);
}
