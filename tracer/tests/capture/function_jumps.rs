//! `fn:` and `ret:` as jumps. Their events must be those of ptrace.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use sdt_test_support::{Need, Ran, Scratch, Tests, rounds, test};
use sdt_tracer::{Backend, Capture, Context, Event, Launch, Sink, Status, What};
use serde_json::{Value as Json, json};

use crate::attach::Running;
use crate::common::*;
use crate::jumps::state;

pub(crate) fn tests() -> impl Iterator<Item = Tests> {
    let in_c = [
        test!(tiny_functions_aliases_and_tail_calls_all_jump),
        test!(list_says_which_entries_and_returns_can_jump),
        test!(a_condition_sees_the_result),
        test!(stacks_are_those_of_ptrace),
        test!(only_an_indirect_tail_call_stops_its_thread),
        test!(a_call_left_by_longjmp_does_not_take_a_later_return),
        test!(a_call_returns_in_both_processes_after_fork_and_in_none_after_exec),
        test!(a_coroutine_may_return_in_another_thread),
        test!(a_library_that_is_loaded_again_jumps_again),
        test!(a_signal_in_mid_hit_sees_only_the_program_and_costs_no_hit),
        test!(a_moved_instruction_faults_at_its_own_address).needs(Need::X86_64),
        test!(a_full_ring_keeps_calls_and_returns_in_order),
        test!(a_call_that_began_before_attaching_has_no_return),
        test!(attaching_again_and_again_restores_every_byte),
    ];
    in_c.into_iter().map(|tests| tests.needs(Need::Jump))
}

/// The hits of each thread, with the threads in the order of their first hits.
fn by_thread(hits: &[Json]) -> Vec<Vec<Json>> {
    let mut threads: Vec<(&Json, Vec<Json>)> = Vec::new();
    for hit in hits {
        let known = threads.iter().position(|(tid, _)| **tid == hit["tid"]);
        let at = known.unwrap_or_else(|| {
            threads.push((&hit["tid"], Vec::new()));
            threads.len() - 1
        });
        let frames = hit["frames"].as_array().into_iter().flatten();
        let callers: Json = frames.map(|frame| frame["name"].clone()).collect();
        threads[at].1.push(json!([hit["event"], hit["args"], callers]));
    }
    threads.into_iter().map(|(_, hits)| hits).collect()
}

/// Runs `script` under jump, and checks its events against ptrace's. Only events whose names
/// contain one of `trapped` may have stopped their thread.
#[track_caller]
pub(crate) fn same_as_ptrace(args: &[&str], trapped: &[&str]) -> (Ran, Vec<Json>) {
    let (_, expected) = clean(script("ptrace", args));
    let (ran, hits) = clean(script("jump", args));
    assert_eq!(by_thread(&hits), by_thread(&expected), "{}", ran.stderr);
    let stopped = hits.iter().filter(|hit| hit["trapped"] == true || hit["distorted"] == true);
    let stopped: BTreeSet<&str> = stopped.map(|hit| hit["event"].as_str().unwrap()).collect();
    let may_stop = |event: &&str| trapped.iter().any(|part| event.contains(part));
    assert!(stopped.iter().all(may_stop), "{stopped:?} {}", ran.stderr);
    (ran, hits)
}

#[track_caller]
fn case(events: &str, name: &str, trapped: &[&str]) -> (Ran, Vec<Json>) {
    same_as_ptrace(&["-e", events, "--", &RETURNS, name], trapped)
}

fn tiny_functions_aliases_and_tail_calls_all_jump() {
    let events = "fn:empty, fn:tiny(n), ret:tiny(n), fn:alias(n), ret:alias(n: u8), \
        fn:framed(n), ret:framed(n), fn:is_*(n), ret:is_*(n), ret:name(text: str), ret:next_name(text: str), \
        fn:half(x: f64), ret:half(x: f64)";
    let (ran, hits) = case(events, "shapes", &[]);
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
    assert!(ran.stderr.contains("2 functions have other names"), "{ran:?}");
    assert_eq!(column(&hits, "ret:alias", "n"), json!([1, 2, 3]));
    assert_eq!(column(&hits, "ret:next_name", "text"), json!(["odd", "even", "odd"]));
    assert_eq!(column(&hits, "ret:half", "x"), json!([0.0, 1.0, 2.0]));
    // `empty` has no result, so only the names can be compared.
    let (ran, hits) =
        clean(script("jump", &["-e", "fn:empty, ret:empty", "--", &RETURNS, "shapes"]));
    let names: Json = hits.iter().map(|hit| hit["event"].clone()).collect();
    assert_eq!((names, &*ran.stderr), (json!(["fn:empty", "ret:empty"].repeat(3)), ""));
}

fn list_says_which_entries_and_returns_can_jump() {
    let list =
        |flag: &str| tracer(&["list", "--funcs", flag, "-e", "fn:forward", &RETURNS]).exits(0);
    let function = &list("--format=json").json()["files"][0]["functions"][0];
    assert_eq!([&function["jump"], &function["return_jump"]], [true, false]);
    let address = function["address"].as_u64().unwrap();
    let why = function["why_return_trap"].as_str().unwrap();
    assert!(why.contains("tail call"), "{why}");
    list("-v")
        .says(&format!("fn:forward  {address:#x}  jump\nret:forward  {address:#x}  trap: {why}\n"));
}

fn a_condition_sees_the_result() {
    let (_, hits) = case("ret:framed(n) if n > 3", "shapes", &[]);
    assert_eq!(column(&hits, "ret:framed", "n"), json!([7, 11]));
}

fn stacks_are_those_of_ptrace() {
    let events = "fn:framed(n), ret:framed(n), fn:tiny(n), ret:tiny(n)";
    let (_, hits) = same_as_ptrace(&["--stack", "-e", events, "--", &RETURNS, "shapes"], &[]);
    let innermost = [0, 2, 3].map(|at| &hits[at]["frames"][0]["name"]);
    assert_eq!(innermost, ["framed", "framed", "main"]);
}

fn only_an_indirect_tail_call_stops_its_thread() {
    let events = "fn:forward(n), ret:forward(n: i64), fn:through(n), ret:through(n: i8), fn:tiny(n), ret:tiny(n)";
    let trapped = ["fn:through", "ret:forward", "ret:through"];
    let (ran, hits) = case(events, "escapes", &trapped);
    assert_eq!(column(&hits, "ret:forward", "n"), json!([-1, 3, -3, 40, -5, 6]));
    assert_eq!(hits.last().unwrap()["trapped"], true);
    ran.says("stopped their thread");
}

fn a_call_left_by_longjmp_does_not_take_a_later_return() {
    let (_, hits) = case("fn:sharer(n), ret:sharer(n)", "stale", &[]);
    assert_eq!(column(&hits, "ret:sharer", "n"), json!([0, 3]));
}

fn a_call_returns_in_both_processes_after_fork_and_in_none_after_exec() {
    let (_, hits) = case("fn:forks(n), ret:forks(n: i64)", "fork", &[]);
    assert_eq!(column(&hits, "ret:forks", "n"), json!([-4, 4]));
    let (_, hits) = case("fn:execs(next: str), ret:execs(n)", "exec", &[]);
    assert_eq!((hits.len(), column(&hits, "ret:execs", "n")), (3, json!([7])));
}

fn a_coroutine_may_return_in_another_thread() {
    let (_, hits) = case("fn:yields(n), ret:yields(n)", "migrate", &[]);
    assert_eq!(column(&hits, "ret:yields", "n"), json!([5]));
    assert_ne!(hits[0]["tid"], hits[1]["tid"]);
}

fn a_library_that_is_loaded_again_jumps_again() {
    let args = ["-e", "fn:framed(n), ret:framed(n)", "--", &RETURNS, "reload", &RETURNS_LIBRARY];
    let (_, hits) = same_as_ptrace(&args, &[]);
    assert_eq!(column(&hits, "ret:framed", "n"), json!([3, 7, 11]));
}

/// The events of one call of `framed`, in order.
const FOLLOWED: [&str; 4] = ["fn:framed", "fn:tiny", "ret:tiny", "ret:framed"];

/// A capture of the events that a [`Follower`] checks, and of `more`.
fn capture(more: &[&str]) -> Capture {
    let followed = FOLLOWED.map(|name| format!("{name}(n: i64)"));
    let events = followed.iter().map(String::as_str).chain(more.iter().copied());
    Capture::new(events.map(|it| it.parse().unwrap())).backend(Backend::Jump)
}

/// Checks that each call of `framed` gives its four hits in order, and that no call is skipped. The
/// calls of a signal handler have negative numbers, and may come at any point.
#[derive(Default)]
struct Follower {
    /// The position of the next hit in each thread's loop, and in its handler. A call has four.
    next: HashMap<(u32, bool), i128>,
    in_handler: u64,
    hits: u64,
    stops: u64,
}

impl Sink for Follower {
    fn event(&mut self, cx: &Context, event: &Event) -> sdt_tracer::Result<()> {
        self.stops += u64::from(matches!(event.what, What::Stop { .. }));
        let Some(kind) = event.kind() else { return Ok(()) };
        self.hits += 1;
        let value = event.args.get(0).as_int().unwrap();
        let (step, n) = match &*cx.kind(kind).name {
            "fn:framed" => (0, value),
            "fn:tiny" => (1, value),
            "ret:tiny" => (2, value - 1),
            "ret:framed" => (3, (value - 3) / 4),
            _ => return Ok(()),
        };
        let key = (event.tid, n < 0);
        // Start at a whole call, since one that was open when we attached has no return.
        if step > 0 && !self.next.contains_key(&key) {
            return Ok(());
        }
        let position = if n < 0 { step } else { 4 * n + step };
        let next = if n < 0 { (step + 1) % 4 } else { position + 1 };
        let expected = self.next.insert(key, next);
        assert!(expected.is_none_or(|it| it == position), "{position} came for {expected:?}");
        self.in_handler += u64::from(n < 0);
        Ok(())
    }
}

fn a_signal_in_mid_hit_sees_only_the_program_and_costs_no_hit() {
    let scratch = Scratch::default();
    let null = || File::open("/dev/null").unwrap();
    let output = File::create(scratch.path("out")).unwrap();
    let launch = Launch::new(&*RETURNS).args(["signals"]).stdio(null(), output, null());
    let mut follower = Follower::default();
    // With a small ring, signals also come while a thread is on its way to a trap.
    let cx = capture(&[]).buffer(1).run(launch, &mut follower).unwrap();
    assert!(cx.quality().is_complete() && cx.quality().status == Some(Status::Exited(0)), "{cx:?}");
    let own: Json = serde_json::from_slice(&fs::read(scratch.path("out")).unwrap()).unwrap();
    assert_eq!([&own["in_our_code"], &own["whole_backtraces"]], [300, 300]);
    assert_eq!(follower.in_handler, 4 * 300);
    assert_eq!(follower.next.values().max(), Some(&(4 * own["calls"].as_i64().unwrap()).into()));
}

fn a_moved_instruction_faults_at_its_own_address() {
    let (ran, hits) = case("fn:loads, ret:loads(n)", "faults", &["loads"]);
    assert_eq!(ran.stdout, "fault at 1\nfault at 10\n");
    assert_eq!(column(&hits, "ret:loads", "n"), json!([3, 3, 3, 3]));
    let stops: Vec<bool> = hits.iter().map(|hit| hit["trapped"] == true).collect();
    assert_eq!([stops[0], stops[1], stops[6], stops[7]], [false, false, true, true]);
    ran.says("a moved instruction faulted");
}

fn a_full_ring_keeps_calls_and_returns_in_order() {
    let mut follower = Follower::default();
    let launch = Launch::new(&*RETURNS).args(["burst", "50000"]);
    let cx = capture(&[]).buffer(1).run(launch, &mut follower).unwrap();
    assert_eq!(Vec::from_iter(follower.next.into_values()), [200_000]);
    let notes = &cx.quality().notes;
    assert!(cx.quality().is_complete() && notes.iter().any(|it| it.contains("a ring was full")));
}

/// Starts a case, and waits until it says that it is ready.
fn start(name: &str) -> Running {
    Need::Attach.require();
    let mut command = Command::new(&*RETURNS);
    command.arg(name).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = Running(command.spawn().unwrap());
    BufReader::new(running.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    running
}

fn a_call_that_began_before_attaching_has_no_return() {
    struct Results(Running, Vec<i128>);

    impl Sink for Results {
        fn ready(&mut self, _: &Context) -> sdt_tracer::Result<()> {
            Ok(self.0.0.stdin.as_mut().unwrap().write_all(b"\n")?)
        }

        fn event(&mut self, _: &Context, event: &Event) -> sdt_tracer::Result<()> {
            self.1.extend(event.kind().and_then(|_| event.args.get(0).as_int()));
            Ok(())
        }
    }

    let mut results = Results(start("waits"), Vec::new());
    let capture = Capture::new(["ret:waits(n)".parse().unwrap()]).backend(Backend::Jump);
    let cx = capture.attach(results.0.0.id(), &mut results).unwrap();
    assert!(cx.quality().is_complete(), "{:?}", cx.quality());
    assert_eq!(results.1, [1, 2]);
}

fn attaching_again_and_again_restores_every_byte() {
    let mut busy = start("busy");
    let pid = busy.0.id();
    let before = state(pid, "/returns");
    let mut rounds_with_jumps = 0;
    // The detour of a trap stays mapped.
    let mut has_detours = false;
    let count = rounds(12, 200);
    for round in 0..count {
        let has_escapes = round >= count / 2;
        let mut follower = Follower::default();
        let capture = capture(if has_escapes { &["ret:forward"] } else { &[] });
        let cx = capture.duration(Duration::from_millis(10)).attach(pid, &mut follower).unwrap();
        assert!(cx.quality().is_complete(), "{:?}", cx.quality());
        let has_traps = cx.quality().notes.iter().any(|it| it.contains("stopped their thread"));
        // A trap stops its thread at every hit, and a jump only when the ring is full.
        rounds_with_jumps += usize::from(follower.hits > 10 * follower.stops);
        has_detours |= has_escapes || has_traps;
        let (mappings, code) = state(pid, "/returns");
        assert!(code == before.1 && (has_detours || mappings == before.0), "{mappings:#?}");
    }
    assert!(rounds_with_jumps > 0);
    assert!(busy.0.wait().unwrap().success());
}
