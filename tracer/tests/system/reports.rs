//! Each report on events with fixed times.

use std::fs;

use insta::assert_snapshot;
use sdt_test_support::{Ran, Scratch, Tests, fixture, test};
use serde_json::{Value as Json, json};
// A call with no `arch` is one of x86-64, on any machine.
use syscalls::x86_64::Sysno;

use crate::{sdt_trace, text};

pub(super) fn tests() -> Vec<Tests> {
    vec![
        test!(trace_prints_a_line_for_each_call),
        test!(trace_filters_by_name_failure_and_duration),
        test!(syscalls_sums_up_by_call_and_by_thread),
        test!(the_heatmap_has_a_panel_for_each_named_call),
        test!(locks_sort_by_each_column),
        test!(an_interrupted_wait_goes_on_for_the_same_lock),
        test!(no_call_is_timed_across_lost_events),
        test!(numbers_of_other_abis_never_get_a_wrong_name),
        test!(hostile_text_stays_text),
        test!(damaged_events_make_the_result_incomplete),
        test!(input_without_system_calls_is_refused_with_the_remedy),
        test!(a_mistyped_call_is_refused),
    ]
}

/// JSON Lines of process 10. Times are microseconds after one second.
#[derive(Default)]
struct Input(Vec<Json>);

impl Input {
    fn hit(mut self, time: u64, tid: u32, event: &str, args: Json) -> Self {
        let time = 1_000_000_000 + time * 1000;
        let comm = if tid == 10 { "main" } else { "worker" };
        self.0.push(json!({ "time": time, "event": event, "pid": 10, "tid": tid, "comm": comm, "args": args }));
        self
    }

    fn enter(self, time: u64, tid: u32, id: i64, args: &[i64]) -> Self {
        let mut fields = json!({ "id": id });
        for at in 0..6 {
            fields[format!("args{at}")] = json!(args.get(at).unwrap_or(&0));
        }
        self.hit(time, tid, "tp:raw_syscalls:sys_enter", fields)
    }

    fn leave(self, time: u64, tid: u32, id: i64, value: i64) -> Self {
        self.hit(time, tid, "tp:raw_syscalls:sys_exit", json!({ "id": id, "ret": value }))
    }

    fn call(self, [from, until]: [u64; 2], tid: u32, id: i64, args: &[i64], value: i64) -> Self {
        self.enter(from, tid, id, args).leave(until, tid, id, value)
    }

    fn waits(self, lock: i64, tid: u32, spans: &[[u64; 2]]) -> Self {
        let args = [lock, (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG).into(), 2];
        spans.iter().fold(self, |input, &span| input.call(span, tid, Sysno::futex as i64, &args, 0))
    }

    fn run_in(&self, scratch: &Scratch, args: &str) -> Ran {
        scratch.write("input", self.0.iter().map(|line| format!("{line}\n")).collect::<String>());
        sdt_trace(scratch, &args.split(' ').chain(["-i", "input"]).collect::<Vec<_>>())
    }

    fn run(&self, args: &str) -> Ran {
        self.run_in(&Scratch::default(), args)
    }

    /// Each command, and what it printed.
    fn session(&self, status: i32, commands: &[&str]) -> String {
        let one = |args: &&str| format!("$ {args}\n{}\n", self.run(args).exits(status).stdout);
        commands.iter().map(one).collect()
    }
}

fn server() -> Input {
    Input::default()
        .leave(0, 10, Sysno::poll as i64, 1)
        .call([100, 130], 10, Sysno::clone as i64, &[0x10100, 0x7000], 11)
        .leave(140, 11, Sysno::clone as i64, 0)
        .call([61_168, 61_172], 10, Sysno::eventfd2 as i64, &[0, 0x80800], 9)
        .call([62_000, 62_002], 11, Sysno::read as i64, &[9, 0x1000, 8], -11)
        .call([63_000, 88_000], 11, Sysno::read as i64, &[0, 0x1000, 64], 5)
        .hit(64_000, 10, "app:begin", json!({ "id": 7 }))
        .call([65_000, 65_010], 10, Sysno::write as i64, &[1, 0x2000, 3], 3)
        .call([90_000, 90_300], 10, Sysno::read as i64, &[4, 0x1000, 64], -512)
        .enter(91_000, 11, Sysno::read as i64, &[5, 0x1000, 1])
        .enter(120_000, 10, Sysno::exit_group as i64, &[3])
}

fn trace_prints_a_line_for_each_call() {
    let commands =
        ["trace -e app:begin", "trace -T --no-comm --show-zeros", "trace -e app:* --format jsonl"];
    assert_snapshot!("trace", server().session(0, &commands));
}

fn trace_filters_by_name_failure_and_duration() {
    let commands =
        ["trace --name e*,write --exclude exit_group", "trace --failure", "trace --than 1ms"];
    assert_snapshot!("trace_filters", server().session(0, &commands));
}

fn syscalls_sums_up_by_call_and_by_thread() {
    let commands = [
        "syscalls",
        "syscalls --perins",
        "syscalls --than 1ms --name read,write --sort min",
        "syscalls --format csv",
        "syscalls --than 1ms --name read --format json",
    ];
    assert_snapshot!("syscalls", server().session(0, &commands));
}

fn the_heatmap_has_a_panel_for_each_named_call() {
    let scratch = Scratch::default();
    let picture = |args: &str| {
        server().run_in(&scratch, args).exits(0);
        fs::read_to_string(scratch.path("map.svg")).unwrap()
    };
    assert!(picture("syscalls --heatmap map.svg").contains(">system calls  (6 spans)<"));
    let named = picture("syscalls --heatmap map.svg --name read,write");
    assert!(named.contains(">read  (3 spans)<") && named.contains(">write  (1 span)<"), "{named}");
}

fn locks_sort_by_each_column() {
    let input = Input::default()
        .waits(0xa0, 11, &[[0, 1], [10, 11], [20, 21], [30, 31]])
        .waits(0xb0, 12, &[[0, 40], [100, 140], [200, 260]])
        .waits(0xc0, 13, &[[0, 2], [100, 190]])
        .waits(0xd0, 14, &[[0, 50], [100, 152]])
        .waits(0xe0, 15, &[[0, 30], [100, 180]])
        .call([300, 400], 10, Sysno::futex as i64, &[0xa0, libc::FUTEX_WAKE.into(), 1], 1)
        .call([400, 900], 10, Sysno::futex as i64, &[0x90, libc::FUTEX_WAIT_BITSET.into(), 15], 0)
        .enter(500, 11, Sysno::futex as i64, &[0xf0, libc::FUTEX_LOCK_PI.into()]);
    for (column, first) in
        [("contended", 0xa0), ("total", 0xb0), ("max", 0xc0), ("min", 0xd0), ("avg", 0xe0)]
    {
        let report = input.run(&format!("locks --format json --sort {column}")).exits(0).json();
        assert_eq!(report["rows"][0]["address"], first, "{column}");
    }
    assert_snapshot!("locks", input.session(0, &["locks", "locks --format csv"]));
    server().run("locks").exits(0).says("no wait for a lock was seen");
}

fn an_interrupted_wait_goes_on_for_the_same_lock() {
    const ERESTART_RESTARTBLOCK: i64 = 516;
    let input = Input::default()
        .call([0, 10], 11, Sysno::futex as i64, &[0xa0, 0, 2, 0x1000], -ERESTART_RESTARTBLOCK)
        .call([20, 50], 11, Sysno::restart_syscall as i64, &[], 0)
        .call([60, 70], 11, Sysno::nanosleep as i64, &[0x1000], -ERESTART_RESTARTBLOCK)
        .call([80, 900], 11, Sysno::restart_syscall as i64, &[], 0);
    assert_eq!(input.run("locks --format json").exits(0).json()["rows"][0]["total_ns"], 40_000);
}

fn no_call_is_timed_across_lost_events() {
    let mut input = Input::default().waits(0xa0, 11, &[[0, 5], [10, 900]]);
    input.0.push(json!({ "time": 1_000_020_000, "lost": 6 }));
    assert_snapshot!("lost", input.session(1, &["trace", "syscalls", "locks"]));
    input.run("locks").says("lost 6 events").says("left out 1 futex call");
}

fn numbers_of_other_abis_never_get_a_wrong_name() {
    let calls: [(i64, u32, &str); 5] = [
        (3, 0x4000_0003, "i386:read"),
        (63, 0xc000_00f3, "arch_c00000f3:syscall_63"),
        (0x4000_0001, 0xc000_003e, "x32:syscall_1"),
        (400, 0xc000_003e, "syscall_400"),
        (-1, 0xc000_003e, "syscall_-1"),
    ];
    for (id, arch, name) in calls {
        let mut input = Input::default().call([0, 1], 10, id, &[5], 0);
        input.0[0]["args"]["arch"] = json!(arch);
        input.run("trace").exits(0).says(&format!("main/10 {name}(arg1: 0x5) = 0"));
    }
}

fn hostile_text_stays_text() {
    let hostile = "=1\"\n\x1b[2J<script>";
    let mut input =
        Input::default().call([0, 1], 10, Sysno::chdir as i64, &[8], 0).waits(16, 10, &[[2, 3]]);
    input.0[0]["args"]["str0"] = json!(hostile);
    for line in input.0.iter_mut() {
        line["comm"] = json!(hostile);
    }
    let commands = [
        "trace",
        "syscalls --perins --than 0s --name chdir",
        "syscalls --perins --name chdir --format csv",
        "locks",
        "locks --format csv",
    ];
    assert_snapshot!("hostile", input.session(0, &commands));
    let call = &input.run("trace --format jsonl").json_lines()[0];
    assert_eq!([&call["comm"], &call["args"]["filename"]], [hostile; 2]);
}

fn damaged_events_make_the_result_incomplete() {
    let mut input = Input::default().call([0, 1], 10, 3, &[4], 0).call([2, 3], 10, 3, &[5], 0);
    input.0[0]["args"] = json!({ "id": 3 });
    input.0[3]["args"]["ret"] = json!("zero");
    input.0[3]["time"] = json!(u64::MAX);
    let ran = input.run("trace").exits(1).says("close(fd: ?) = 0").says("close(fd: 5) = ?");
    ran.says("left out 1 system call event with no readable `id` or `ret`");
}

fn input_without_system_calls_is_refused_with_the_remedy() {
    let scratch = Scratch::default();
    sdt_trace(&scratch, &["record", "-i", text(&fixture("recordings/shop.jsonl"))]);
    for command in ["syscalls", "trace", "locks"] {
        let ran = sdt_trace(&scratch, &[command, "-i", "sdt.trace"]).exits(2);
        let ran = ran.says("the input has no system calls; it holds ").says("shop:begin");
        ran.says("`sdt-trace record --syscalls -- CMD`");
    }
    Input::default().enter(0, 10, 0, &[]).run("syscalls").exits(2).says("no returns from system");
}

fn a_mistyped_call_is_refused() {
    server().run("trace --name opnat").exits(2).says("did you mean `openat`?");
}
