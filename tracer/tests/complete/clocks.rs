//! In a time namespace every hit is kept, and its time is on the tracer's own clock.

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, on_backends, test};

use crate::{app, shell};

pub(crate) fn tests() -> Vec<Tests> {
    let tests = [
        on_backends!(markers_are_on_the_clock_of_the_tracer),
        on_backends!(system_calls_are_on_the_clock_of_the_tracer),
        test!(hooks_that_read_the_targets_clock_are_on_that_of_the_tracer),
    ];
    tests.map(|test| test.needs(Need::TimeNamespace)).into()
}

const SECOND: i64 = 1_000_000_000;
/// The offsets of the tracer's clock and of the target's, in seconds.
const OFFSETS: [(i64, i64); 5] = [(1000, 1000), (-2, -2), (0, 1000), (0, -2), (1000, 7)];

/// It prints its own time before and after a marker, a system call and a call.
const APP: &str = r#"#include <stdio.h>
    #include <time.h>
    #include <unistd.h>
    __attribute__((no_instrument_function)) static long long now(void) {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return time.tv_sec * 1000000000LL + time.tv_nsec;
    }
    /* The nops leave room for a jump. */
    void work(void) { DTRACE_PROBE(app, hit); __asm__("nop; nop; nop; nop; nop"); getppid(); }
    __attribute__((no_instrument_function)) int main(void) {
        usleep(20000);
        long long before = now();
        work();
        printf("{\"before\": %lld, \"after\": %lld}\n", before, now());
        usleep(20000);
    }"#;

/// Records `app` with `flags` under each pair of offsets. The hits that `script` then shows for
/// `event` must number `count`, and lie between the program's own times, give or take `slack`.
fn check(scratch: &Scratch, flags: &str, event: &str, count: usize, slack: i64) {
    for (ours, theirs) in OFFSETS {
        let enter = |offset: i64| format!("unshare --time --monotonic={offset} --fork");
        let wrapper = if theirs == ours { String::new() } else { enter(theirs) };
        let run = |line: String| -> Ran { shell(scratch, &line).run().exits(0) };
        let no_tsc = if flags.contains("--instrument") { "SDT_NO_TSC=1" } else { "" };
        let own = run(format!(
            "{no_tsc} {} sdt-trace record {flags} -o run.trace -- {wrapper} ./app",
            enter(ours)
        ));
        let [before, after] = ["before", "after"]
            .map(|key| own.json()[key].as_i64().unwrap() + (ours - theirs) * SECOND);
        let hits = run(format!("sdt-trace script --format jsonl -i run.trace {event}"));
        let times: Vec<i64> =
            hits.json_lines().iter().map(|hit| hit["time"].as_i64().unwrap()).collect();
        let is_between = |time: &i64| (before - slack..=after + slack).contains(time);
        assert!(
            times.len() == count && times.iter().all(is_between),
            "offsets {ours} and {theirs}: {times:?} for {before}..{after}"
        );
    }
}

/// Times that come from the cycle counter are interpolated.
const SLACK: i64 = SECOND / 100;

fn markers_are_on_the_clock_of_the_tracer(backend: &str) {
    check(&app(APP, &[]), &format!("--backend {backend} -e app:hit"), "", 1, SLACK);
}

fn system_calls_are_on_the_clock_of_the_tracer(backend: &str) {
    let event = format!("-e 'tp:raw_syscalls:sys_enter if id == {}'", libc::SYS_getppid);
    check(&app(APP, &[]), &format!("--backend {backend} {event}"), &event, 1, SLACK);
}

fn hooks_that_read_the_targets_clock_are_on_that_of_the_tracer() {
    check(&app(APP, &["-finstrument-functions"]), "--instrument fast", "", 2, 0);
}
