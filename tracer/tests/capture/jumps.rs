//! What is particular to the jump back end, and may depend on the kernel.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use sdt_test_support::{IS_X86_64, Need, Ran, Scratch, rounds};
use sdt_tracer::{Backend, Capture, Context, Event, Launch, Status, Value};
use serde_json::{Value as Json, json};

use crate::attach::Running;
use crate::common::*;

const HIT: &str = "jump:hit(n, text: str)";
const TEXT: &str = "thirty bytes of text, no more.";

fn trace(args: &[&str]) -> (Ran, Vec<Json>) {
    clean(script("jump", &[&["-e", HIT, "--", &JUMPS], args].concat()))
}

fn capture() -> Capture {
    Capture::new([HIT.parse().unwrap()]).backend(Backend::Jump)
}

/// The `n` of a hit, whose text must be whole.
fn number(event: &Event) -> Option<i128> {
    event.kind()?;
    assert_eq!(event.args.get(1), Value::Str(TEXT.as_bytes()));
    event.args.get(0).as_int()
}

pub(crate) fn hits_that_jump_need_no_note() {
    let (ran, hits) = trace(&["burst", "3"]);
    assert_eq!(ran.stderr, "");
    assert_eq!(column(&hits, "jump:hit", "n"), json!([0, 1, 2]));
    let is_plain = |hit: &Json| hit["cpu"].is_u64() == IS_X86_64 && hit["distorted"].is_null();
    assert!(hits.iter().all(is_plain), "{hits:?}");
}

pub(crate) fn a_signal_in_mid_hit_sees_only_the_program_and_costs_no_hit() {
    let scratch = Scratch::default();
    let null = || File::open("/dev/null").unwrap();
    let output = File::create(scratch.path("out")).unwrap();
    let launch = Launch::new(&*JUMPS).args(["signals"]).stdio(null(), output, null());
    let [mut in_loop, mut in_handler] = [0, 0];
    let mut count = |_: &Context, event: &Event| {
        match number(event) {
            Some(-1) => in_handler += 1,
            Some(n) => assert_eq!(n, std::mem::replace(&mut in_loop, n + 1)),
            None => {}
        }
        Ok(())
    };
    let cx = capture().run(launch, &mut count).unwrap();
    assert!(cx.quality().is_complete() && cx.quality().status == Some(Status::Exited(0)), "{cx:?}");
    let own: Json = serde_json::from_slice(&fs::read(scratch.path("out")).unwrap()).unwrap();
    assert_eq!([&own["hits"], &own["in_our_code"]], [&json!(in_loop as u64), &json!(300)]);
    assert_eq!(in_handler, 300);
    assert!(own["after_nop"].as_u64() > Some(0), "no signal came in mid-hit");
}

pub(crate) fn a_moved_instruction_faults_at_its_own_address() {
    let (ran, hits) = clean(script("jump", &["-e", "jump:load(n)", "--", &JUMPS, "fault"]));
    let fault = "fault at the load: 1";
    assert_eq!(ran.stdout, format!("sum 41\n{fault}\nsum 42\n{fault}\nsum 43\n"));
    assert_eq!(column(&hits, "jump:load", "n"), json!([0, 1, 2]));
    assert_eq!(hits[2]["trapped"], true);
    ran.says("a moved instruction faulted");
}

pub(crate) fn a_bad_pointer_leaves_a_blocked_signal_as_it_was() {
    let (ran, hits) = trace(&["blocked"]);
    assert_eq!(ran.stdout, "blocked 1, caught 1\n");
    let (_, expected) = clean(script("ptrace", &["-e", HIT, "--", &JUMPS, "blocked"]));
    assert_eq!(column(&hits, "jump:hit", "text"), column(&expected, "jump:hit", "text"));
    assert_eq!(hits.len(), 2);
    ran.says("memory that cannot be read");
}

pub(crate) fn a_program_may_single_step_itself() {
    let (ran, hits) = trace(&["steps"]);
    assert_eq!(ran.stdout, "all in our code: 1\n");
    assert_eq!(column(&hits, "jump:hit", "n"), json!([0, 1]));
}

pub(crate) fn a_program_may_use_the_register_that_finds_rings() {
    let (ran, hits) = script("jump", &["-e", HIT, "--", &JUMPS, "own_key"]);
    assert_eq!(column(&hits, "jump:hit", "n"), json!([0, 1]));
    match IS_X86_64 {
        true => ran.exits(0).says("untouched: 1").says("the program uses the register"),
        false => ran.exits(1).says("changed its thread pointer"),
    };
}

pub(crate) fn threads_that_share_a_thread_pointer_keep_their_own_ids() {
    let (_, hits) = trace(&["same_tls"]);
    assert_eq!(hits.len(), 600);
    assert!(hits.iter().all(|hit| hit["args"]["n"] == hit["tid"]));
}

pub(crate) fn more_threads_than_rings_lose_no_hit() {
    let count = rounds(100, 2500);
    let (ran, hits) = trace(&["threads", &count.to_string()]);
    let mut numbers: Vec<u64> = hits.iter().map(|hit| hit["args"]["n"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..count as u64));
    assert!(hits.iter().all(|hit| hit["comm"] == "named"));
    assert_eq!(ran.stderr.contains("than there are rings"), count > 2048, "{}", ran.stderr);
}

pub(crate) fn a_full_ring_makes_its_thread_wait() {
    let mut next = 0;
    let mut count = |_: &Context, event: &Event| {
        number(event).inspect(|&n| assert_eq!(n, std::mem::replace(&mut next, n + 1)));
        Ok(())
    };
    let launch = Launch::new(&*JUMPS).args(["burst", "100000"]);
    let cx = capture().buffer(1).run(launch, &mut count).unwrap();
    assert_eq!(next, 100_000);
    assert!(cx.quality().is_complete());
    assert!(
        cx.quality().notes.iter().any(|it| it.contains("waited because a ring was full")),
        "{cx:?}"
    );
}

pub(crate) fn a_library_that_comes_and_goes_jumps_and_leaves_nothing() {
    let plugin = &FAMILY[1];
    let (ran, hits) =
        clean(script("jump", &["-e", "cap:hit", "-x", plugin, "--", &JUMPS, "reload", plugin]));
    assert_all_seen(&ran, &hits, 40);
    assert_eq!(ran.stderr, "");
    ran.says("pages gained: 0");
}

pub(crate) fn a_seccomp_filter_gets_traps_and_no_system_call_of_ours() {
    let (ran, hits) = trace(&["filtered"]);
    assert_eq!(column(&hits, "jump:hit", "n"), json!([0, 1, 2]));
    ran.says("seccomp filter");
}

/// Most kernels put their breakpoint over whatever is at the site, and go on behind its nop. On
/// aarch64 that is where the jump is, so its loss must be reported.
pub(crate) fn another_tracers_uprobe_works_beside_a_jump() {
    let (ran, hits) = script("jump", &["-e", HIT, "--", &JUMPS, "uprobe"]);
    if IS_X86_64 || hits.len() == 5 {
        assert_eq!(column(&hits, "jump:hit", "n"), json!([0, 1, 2, 3, 4]));
        ran.exits(0).says("the uprobe counted 3");
    } else {
        ran.exits(1).says("was overwritten");
    }
}

/// The mappings of a process, and the code of its program, whose path ends with `program`.
pub(crate) fn state(pid: u32, program: &str) -> (Vec<String>, Vec<u8>) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp") && line.ends_with(program)).unwrap();
    let mut bounds = line.split(['-', ' ']).map(|digits| u64::from_str_radix(digits, 16).unwrap());
    let start = bounds.next().unwrap();
    let mut code = vec![0; (bounds.next().unwrap() - start) as usize];
    File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, start).unwrap();
    (maps.lines().map(str::to_owned).collect(), code)
}

pub(crate) fn attaching_again_and_again_restores_every_byte() {
    Need::Attach.require();
    let mut command = Command::new(&*JUMPS);
    let mut busy =
        Running(command.arg("busy").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(busy.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = busy.0.id();
    let before = state(pid, "/jumps");
    let mut rounds_with_jumps = 0;
    for _ in 0..rounds(12, 200) {
        let mut last = std::collections::HashMap::new();
        let mut follow = |_: &Context, event: &Event| {
            let Some(n) = number(event) else { return Ok(()) };
            assert!(
                last.insert(event.tid, n).is_none_or(|before| before + 1 == n),
                "a hit is missing"
            );
            Ok(())
        };
        let cx = capture().duration(Duration::from_millis(10)).attach(pid, &mut follow).unwrap();
        assert!(cx.quality().is_complete(), "{cx:?}");
        let has_traps = cx.quality().notes.iter().any(|note| note.contains("stopped their thread"));
        rounds_with_jumps += usize::from(!last.is_empty() && !has_traps);
        assert!(state(pid, "/jumps") == before, "{:#?}", state(pid, "/jumps").0);
    }
    assert!(rounds_with_jumps > 0);
    assert!(busy.0.wait().unwrap().success());
}

/// At -O0 the marker has a short jump, whose relay displaces live code. A thread may be preempted at
/// the relay, and must not resume in the middle of the restored instructions.
pub(crate) fn detaching_restores_the_code_under_a_relay() {
    Need::Attach.require();
    let scratch = Scratch::default();
    let flags = ["-O0", "-DTHREADS", "-pthread"];
    let mut command = Command::new(scratch.compile("gcc", "c/jump/done.c", &flags, "done"));
    let mut busy = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(busy.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let pid = busy.0.id();
    let before = state(pid, "/done");
    let mut rounds_with_jumps = 0;
    for _ in 0..rounds(12, 500) {
        let capture = Capture::new(["app:done".parse().unwrap()]).backend(Backend::Jump);
        let mut hits = 0;
        // An error ends the round, so that the millions of hits in the rings are never decoded.
        let mut sink = |cx: &Context, event: &Event| {
            hits += usize::from(event.kind().is_some());
            if hits < 100 {
                return Ok(());
            }
            let notes = &cx.quality().notes;
            let has_traps = notes.iter().any(|note| note.contains("a jump would take"));
            rounds_with_jumps += usize::from(!has_traps);
            std::thread::sleep(Duration::from_millis(10));
            Err(sdt_tracer::Error::new("enough"))
        };
        assert_eq!(capture.attach(pid, &mut sink).unwrap_err().cause(), "enough");
        assert!(state(pid, "/done") == before, "the code or the mappings differ");
    }
    assert!(rounds_with_jumps > 0);
    assert!(busy.0.wait().unwrap().success());
}
