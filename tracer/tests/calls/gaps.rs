//! What is reported when events are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use proptest::collection::vec;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdt_test_support::{Scratch, Tests, test};
use serde_json::{Value as Json, json};

use crate::{MODES, command, counts, hard, outline, paths, program, sdt_trace, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(after_any_loss_each_call_is_real_and_under_its_caller_or_a_gap),
        test!(verbose_mode_never_waits_and_counts_what_it_drops),
        test!(a_program_whose_tracer_is_killed_carries_on),
        test!(a_library_that_binds_past_the_hooks_is_a_gap_if_it_is_instrumented),
        test!(a_bare_clone_leaves_its_parent_exact_and_its_own_calls_as_a_gap),
    ]
}

/// Calls and total time by path, from the whole stream and the positions that are dropped. A call
/// knows those of its true callers that were entered since the last loss.
fn model(events: &[Json], dropped: &BTreeSet<usize>) -> BTreeMap<String, (u64, u64)> {
    let mut expected: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    let mut stacks: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    let mut path_of: BTreeMap<usize, String> = BTreeMap::new();
    let time = |at: usize| events[at]["time"].as_u64().unwrap();
    for (at, event) in events.iter().enumerate() {
        let stack = stacks.entry(event["tid"].as_u64().unwrap()).or_default();
        let last_loss = dropped.range(..=at).next_back().copied();
        let is_known = |&entry: &usize| Some(entry) > last_loss;
        if event["event"] == "instrument:exit" {
            if let Some(entry) = stack.pop().filter(is_known) {
                expected.get_mut(&path_of[&entry]).unwrap().1 += time(at) - time(entry);
            }
            continue;
        }
        stack.push(at);
        if is_known(&at) {
            let name =
                |at: usize| format!("{:#x}", events[at]["args"]["function"].as_u64().unwrap());
            let known = stack.iter().copied().filter(is_known).map(name);
            let path: Vec<String> =
                last_loss.map(|_| "[gap]".to_owned()).into_iter().chain(known).collect();
            expected.entry(path.join("/")).or_default().0 += 1;
            path_of.insert(at, path.join("/"));
        }
    }
    expected
}

fn after_any_loss_each_call_is_real_and_under_its_caller_or_a_gap() {
    let library = program("gcc", "counted.c", &["-O0", "-DLIBRARY", "-shared", "-fPIC"]);
    let counted = program("gcc", "counted.c", &["-O0", library.to_str().unwrap()]);
    let scratch = Scratch::default();
    sdt_trace(&scratch, &["record", "--instrument", "verbose", "--", counted.to_str().unwrap()])
        .exits(0);
    let events = sdt_trace(&scratch, &["script", "--format", "jsonl", "-i", "sdt.trace"]);
    let events = events.exits(0).json_lines();
    let lines: Vec<String> = events.iter().map(|event| format!("{event}\n")).collect();

    let cases = sdt_test_support::rounds(12, 500) as u32;
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let stretches = vec((1..events.len(), 1..150_usize), 1..12);
    let check = |stretches: Vec<(usize, usize)>| {
        let ranges =
            stretches.iter().map(|&(start, length)| start..events.len().min(start + length));
        let dropped: BTreeSet<usize> = ranges.flatten().collect();
        let line = |at: usize| {
            let loss = json!({ "time": events[at]["time"], "lost": 1 });
            if dropped.contains(&at) { format!("{loss}\n") } else { lines[at].clone() }
        };
        scratch.write("holed", (0..events.len()).map(line).collect::<String>());
        let report =
            sdt_trace(&scratch, &["calls", "--format", "json", "-i", "holed"]).exits(1).json();
        let figure = |row: &Json, key: &str| row[key].as_u64().unwrap_or(0);
        let calls = paths(&report).into_iter().filter(|(_, row)| row["kind"] == "call");
        let found =
            calls.map(|(path, row)| (path, (figure(row, "calls"), figure(row, "total_ns"))));
        assert_eq!(found.collect::<BTreeMap<_, _>>(), model(&events, &dropped));
        assert_eq!(report["lost"], dropped.len());
        Ok(())
    };
    TestRunner::new(config).run(&stretches, check).unwrap();
}

/// A tracer whose program waits for a byte before and after a burst of calls.
struct Paused(Child, BufReader<ChildStdout>);

impl Paused {
    fn start(mode: &str) -> Self {
        let mut command = command(mode, &["-m", "1"], &hard(), &["pauses"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let out = BufReader::new(child.stdout.take().unwrap());
        let mut paused = Self(child, out);
        paused.expect("ready\n");
        paused
    }

    fn expect(&mut self, wanted: &str) {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        assert_eq!(line, wanted);
    }

    fn burst(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b".").unwrap();
        self.expect("done\n");
    }

    /// Lets the program end, and returns the rest of the output.
    fn finish(&mut self) -> String {
        drop(self.0.stdin.take());
        let mut rest = String::new();
        self.1.read_to_string(&mut rest).unwrap();
        rest
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn verbose_mode_never_waits_and_counts_what_it_drops() {
    let mut paused = Paused::start("verbose");
    kill(paused.pid(), Signal::SIGSTOP).unwrap();
    waitpid(paused.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    paused.burst();
    kill(paused.pid(), Signal::SIGCONT).unwrap();
    let report: Json = serde_json::from_str(&paused.finish()).unwrap();
    assert_eq!(paused.0.wait().unwrap().code(), Some(1));

    let counts = counts(&report);
    let lost = report["lost"].as_u64().unwrap();
    let seen: u64 = counts.as_object().unwrap().values().filter_map(Json::as_u64).sum();
    // Each event of these calls was seen or counted; the exits of the unfinished may be either.
    let made = 20_004 + counts["malloc"].as_u64().unwrap();
    assert!((2 * (made - seen)..=2 * (made - seen) + 5).contains(&lost), "{lost} {counts}");
    let real =
        ["main", "pauses", "pauses/malloc", "pauses/burst", "pauses/burst/leaf", "pauses/after"];
    for line in outline(&report) {
        let path = line.split(' ').next().unwrap();
        assert!(real.contains(&path.strip_prefix("main/").unwrap_or(path)), "{line}");
    }
}

fn a_program_whose_tracer_is_killed_carries_on() {
    let mut paused = Paused::start("fast");
    paused.0.kill().unwrap();
    paused.burst();
    assert_eq!(paused.finish(), "");
}

fn a_library_that_binds_past_the_hooks_is_a_gap_if_it_is_instrumented() {
    let host = program("gcc", "isolated.c", &["-ldl"]);
    let flags =
        ["-DLIBRARY", "-shared", "-fPIC", "-Wl,--no-as-needed", "-fno-instrument-functions"];
    let hooked = program("gcc", "isolated.c", &flags[..4]);
    let plain = program("gcc", "isolated.c", &flags);
    let [hooked, plain] = [&hooked, &plain].map(|path| path.to_str().unwrap());
    for way in ["deepbind", "dlmopen"] {
        trace("fast", &host, &[way, hooked]).exits(1).says("RTLD_DEEPBIND or dlmopen").says(hooked);
        trace("fast", &host, &[way, plain]).exits(0);
    }
    let report = trace("fast", &host, &["dlopen", hooked]).exits(0).json();
    assert_eq!(counts(&report), json!({"main": 1, "go": 1}));
}

fn a_bare_clone_leaves_its_parent_exact_and_its_own_calls_as_a_gap() {
    let cloner = program("gcc", "bare_clone.c", &["-O0"]);
    for mode in MODES {
        let busy = trace(mode, &cloner, &[]).exits(1).says("a bare clone with CLONE_VM");
        let idle = trace(mode, &cloner, &["idle"]).exits(0);
        for ran in [busy, idle] {
            assert!(!ran.stderr.contains("the command"), "{ran:?}");
            assert_eq!(counts(&ran.json()), json!({"main": 1, "run": 1, "leaf": 5000}));
        }
    }
}
