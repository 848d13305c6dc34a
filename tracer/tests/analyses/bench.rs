//! `sdt-trace bench`, on real programs. Where a verdict must not depend on the machine's load, the
//! rule is on a count, or its margin is very wide.

use std::fs;
use std::os::unix::fs::symlink;

use sdt_test_support::{Need, Page, Ran, Run, Scratch, Tests, cargo_bin, on_backends, test};
use serde_json::{Value as Json, json};

use crate::common::{SDT_TRACE, build, column};

pub(crate) fn tests() -> Vec<Tests> {
    let tests = [
        test!(bench_finds_the_slower_command_without_root),
        test!(bench_judges_each_kind_of_limit),
        test!(bench_warms_up_prepares_and_shuffles_each_round),
        test!(bench_takes_more_rounds_while_a_rule_is_undecided_and_time_remains),
        test!(bench_passes_nothing_that_it_cannot_judge),
        test!(bench_takes_more_rounds_while_a_pass_is_in_doubt),
        test!(bench_is_undecided_where_spans_never_end),
        test!(bench_refuses_what_only_a_shell_understands),
        test!(bench_starts_with_a_ring_that_holds_many_quick_spans),
        on_backends!(bench_passes_no_process_that_is_killed_inside_a_span),
        test!(bench_reports_the_rounds_so_far_when_interrupted),
        test!(bench_keeps_traced_text_as_text_in_each_format),
        test!(bench_refuses_flags_that_make_no_sense),
        test!(bench_takes_perf_where_jumps_would_distort).needs(Need::Perf).needs(Need::X86_64),
        test!(bench_gates_the_loop_s_callbacks),
        test!(bench_compares_epoll_with_select_as_the_manual_shows),
        on_backends!(bench_stops_at_a_run_that_fails_and_shows_its_output),
    ];
    tests.into_iter().map(|test| test.needs(Need::SdtHeader).needs(Need::Jump)).collect()
}

/// A directory with `./work STEPS [KIND…]` in it.
struct Bench(Scratch);

impl Bench {
    fn new() -> Self {
        let scratch = Scratch::default();
        scratch.compile("gcc", "c/analyses/work.c", &["-O2"], "work");
        Self(scratch)
    }

    #[track_caller]
    fn run(&self, rest: &str) -> Ran {
        self.shell(&format!("sdt-trace bench -e 't:a(kind: str)' -e t:b {rest}"))
    }

    #[track_caller]
    fn shell(&self, script: &str) -> Ran {
        self.0.shell(SDT_TRACE, script).run()
    }

    fn script(&self, name: &str, body: &str) {
        self.0.write_executable(name, format!("#!/bin/sh\n{body}\n"));
    }
}

fn bench_finds_the_slower_command_without_root() {
    let bench = Bench::new();
    let is_root = nix::unistd::geteuid().is_root();
    let nobody = if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
    // A copy, since nobody may be unable to reach the build directory.
    let flags = "-e t:a -e t:b --fail-if 'p50 > +10%' --format json --name old";
    let report = bench.shell(&format!(
        "cp '{SDT_TRACE}' . && {nobody} ./sdt-trace bench {flags} './work 1000' './work 8000'"
    ));
    let report = report.exits(3).says("failed: p50 > +10%: t:a => t:b: p50 changed by +").json();
    assert_eq!([&report["complete"], &report["runs"]], [&json!(true), &json!(20)]);
    assert_eq!(report["backend"], "jump");
    assert_eq!(column(&report["commands"], "name"), json!(["old", "./work 8000"]));
    let results = &report["rows"][0]["results"];
    assert_eq!(results[0]["change"], Json::Null);
    assert_eq!(results[1]["runs"]["calls"], json!(vec![500; 20]));
    let mut runs: Vec<u64> = serde_json::from_value(results[1]["runs"]["p50_ns"].clone()).unwrap();
    runs.sort_unstable();
    assert_eq!(results[1]["p50_ns"], (runs[9] + runs[10]).div_ceil(2));
    let change = &results[1]["change"]["p50"];
    let [low, percent, high] = [&change["interval"][0], &change["percent"], &change["interval"][1]]
        .map(|it| it.as_f64().unwrap());
    assert!(100.0 < low && low <= percent && percent <= high, "{change}");

    let three = "--runs 10 --name a --name b --name c './work 8000' './work 64000' './work 1000'";
    let ran = bench.run(three).exits(0).says("b is slower than a").says("c is faster than a");
    ran.says("The smallest change that 10 rounds could have seen is");
}

fn bench_judges_each_kind_of_limit() {
    let bench = Bench::new();
    // 500 calls against 1,000, in every round.
    bench.script("twice", "./work 1; ./work 1");
    let rules = [
        ("calls > +100%", "passed"),
        ("calls >= +100%", "failed"),
        ("calls > +499", "failed"),
        ("calls > +500", "passed"),
        ("calls < -1%", "passed"),
        ("calls < +101%", "failed"),
        ("calls > 999", "failed"),
        ("calls < 1000", "passed"),
    ];
    let flags: String = rules.iter().map(|(rule, _)| format!("--fail-if '{rule}' ")).collect();
    let report = bench.run(&format!("{flags} --runs 10 --format json './work 1' ./twice"));
    let verdicts = column(&report.exits(3).json()["rules"], "verdict");
    assert_eq!(verdicts, json!(rules.map(|(_, verdict)| verdict)));
    bench.run("--runs 10 --fail-if 'p50 > 1s' './work 1'").exits(0).says("passed: p50 > 1s");
}

fn bench_warms_up_prepares_and_shuffles_each_round() {
    let bench = Bench::new();
    bench.script("log", "printf %s \"$1\" >> order; echo \"said $1\"; exec ./work 1");
    let flags = "--runs 30 --warmup 2 --prepare './log A' --prepare './log B'";
    let ran = bench.run(&format!("{flags} './log a' \"./log 'b;*'\"")).exits(0);
    assert!(!ran.stdout.contains("said") && !ran.stderr.contains("said"), "{ran:?}");
    let order = fs::read_to_string(bench.0.path("order")).unwrap();
    let rounds: Vec<&[u8]> = order.as_bytes().chunks(6).collect();
    let count = |round: &[u8]| rounds.iter().filter(|it| **it == round).count();
    let orders = [count(b"AaBb;*"), count(b"Bb;*Aa")];
    assert!(orders[0] + orders[1] == 32 && rounds.len() == 32 && !orders.contains(&0), "{order}");
    let shown = bench.run("--runs 1 --show-output --format json './log a'").exits(0).says("said a");
    assert_eq!(shown.json()["runs"], 1);
}

fn bench_takes_more_rounds_while_a_rule_is_undecided_and_time_remains() {
    let bench = Bench::new();
    // Its calls are doubled from round 15 on. After 20 rounds, the median is 500 calls and its
    // interval reaches 1,000.
    let body = "echo >> rounds; n=$(wc -l < rounds); ./work 1; [ $n -lt 15 ] || ./work 1";
    bench.script("growing", body);
    let run = |flags: &str| {
        bench.0.write("rounds", "");
        bench.run(&format!("--warmup 0 --format json --fail-if 'calls < 600' {flags} ./growing"))
    };
    let cut = run("--max-time 1ms").exits(1).says("may be noise").says("--max-time ended");
    assert_eq!(cut.json()["runs"], 20);
    // After 40 it would pass, but its interval still reaches 500.
    assert_eq!(run("").exits(0).json()["runs"], 80);
}

fn bench_takes_more_rounds_while_a_pass_is_in_doubt() {
    let bench = Bench::new();
    // Its calls are doubled in every second round of the first 14.
    let body = "echo >> rounds; n=$(wc -l < rounds); ./work 1";
    bench.script("flaky", &format!("{body}; [ $n -gt 14 -o $((n % 2)) = 1 ] || ./work 1"));
    let run = |flags: &str| {
        bench.0.write("rounds", "");
        let rule = "--warmup 0 --format json --fail-if 'calls > 600'";
        bench.run(&format!("{rule} {flags} ./flaky")).exits(0)
    };
    assert_eq!(run("--max-time 1ms").says("not ruled out").json()["runs"], 20);
    let settled = run("");
    assert!(!settled.stderr.contains("not ruled out"), "{settled:?}");
    assert_eq!(settled.json()["runs"], 40);
}

/// Runs `bench` where `./quiet HOW` runs the fixture `unfinished`, and hides its status.
fn on_unfinished(rest: &str) -> Ran {
    let bench = Bench::new();
    build(&bench.0, "unfinished");
    bench.script("quiet", "./unfinished $1; true");
    bench.shell(&format!("sdt-trace bench -e t:a -e t:b -x unfinished --warmup 0 --runs 10 {rest}"))
}

fn bench_is_undecided_where_spans_never_end() {
    let rule = "--fail-if 'p50 > +1s'";
    for rule in [rule, ""] {
        let ran = on_unfinished(&format!("{rule} './quiet all' './quiet skip'")).exits(1);
        ran.says("`./quiet skip` left 100 starts and 0 ends beside 100 spans");
    }
    on_unfinished(&format!("{rule} './quiet all' './quiet term'")).exits(1).says("left 10 starts");
    on_unfinished(&format!("{rule} './quiet skip' './quiet skip'")).exits(0);
}

fn bench_passes_no_process_that_is_killed_inside_a_span(backend: &str) {
    let run = |rest: &str| on_unfinished(&format!("--backend {backend} {rest}"));
    let killed = run("--fail-if 'p50 > +1s' './quiet all' './quiet kill'");
    if backend == "perf" {
        // It is not always told which signal it was, and then the open starts give it away.
        assert!(
            ["SIGKILL", "unpaired starts"].iter().any(|it| killed.stderr.contains(it)),
            "{killed:?}"
        );
        assert!(!killed.stderr.contains("passed"), "{killed:?}");
    } else {
        killed
            .exits(2)
            .says("`./quiet kill`: a traced process was killed by SIGKILL inside a span");
    }
    // As a script stops its server. Times under ptrace are distorted, so no rule passes there.
    for how in ["idle", "term"] {
        let ran = run(&format!("--fail-if 'p50 > +1s' './quiet {how}' './quiet {how}'"));
        ran.exits(if backend == "ptrace" { 1 } else { 0 });
    }
}

fn bench_refuses_what_only_a_shell_understands() {
    let bench = Bench::new();
    bench.0.write("seed", "");
    for rest in ["&& cp seed x", "; ls seed", "| cat", "> x", "s*", "\"$X\"", "`ls`", "\nls seed"] {
        for flag in ["--prepare", ""] {
            let ran = bench.run(&format!("{flag} 'rm -f cache {rest}' './work 1'"));
            ran.exits(2).says("needs a shell").says("sh -c");
        }
    }
    assert!(bench.0.path("seed").exists());
    bench.run(r#"--runs 1 --prepare "sh -c 'true && touch made'" './work 1 \* "a|b" a~'"#).exits(0);
    assert!(bench.0.path("made").exists());
}

fn bench_starts_with_a_ring_that_holds_many_quick_spans() {
    let bench = Bench::new();
    // These fit in the large ring even if we get no CPU to read it, and overfill the small one.
    bench.0.compile("gcc", "c/analyses/work.c", &["-O2", "-DSPANS=30000"], "many");
    let run = |flags: &str| {
        let flags = format!("--backend jump --warmup 0 --runs 3 {flags}");
        bench.shell(&format!("sdt-trace bench -e t:a -e t:b {flags} './many 1'"))
    };
    run("").exits(0);
    run("-m 16K").exits(1).says("give a larger -m");
}

fn bench_passes_nothing_that_it_cannot_judge() {
    let bench = Bench::new();
    bench.script("once", "[ -e ran ] && exec ./work 1 x; touch ran; exec ./work 1 x y");
    for (rest, why) in [
        ("--runs 1 './work 1' './work 1'", "there are too few rounds"),
        ("--runs 9 './work 1' './work 1'", "there are too few rounds"),
        (
            "--runs 10 --by kind \"./work 1 $(seq -s ' ' 50)\" \"./work 1 $(seq -s ' ' 50)\"",
            "too few",
        ),
        ("--by kind './work 1 x y' './work 1 x'", "only the baseline has this row"),
        ("--by kind './work 1 x' './work 1 x y'", "the baseline does not have this row"),
        ("--by kind --warmup 0 './work 1 x y' ./once", "some runs have no spans in this row"),
        ("--runs 10 -x work './work 1' true", "only the baseline has this row"),
        ("--runs 10 --by kind --max-rows 1 './work 1 x y' './work 1 x y'", "a run is incomplete"),
        ("--runs 10 --backend ptrace './work 1' './work 1'", "the times are distorted"),
    ] {
        let ran = bench.run(&format!("--fail-if 'calls > +900%' {rest}")).exits(1).says(why);
        assert!(!ran.stderr.contains("passed"), "{ran:?}");
    }
    let distorted = bench.run("--runs 6 --backend ptrace './work 1' './work 90000'").exits(1);
    assert!(!distorted.says("Nothing can be told").stdout.contains("slower"));
    bench.run("'./work 1' true").exits(2).says("`true`").says("t:a");
    bench.run("'./work 1' ./absent").exits(2).says("there is no such file");
    bench.run("--prepare false './work 1'").exits(2).says("--prepare `false`: it failed");
}

fn bench_stops_at_a_run_that_fails_and_shows_its_output(backend: &str) {
    let bench = Bench::new();
    build(&bench.0, "failing_benchmark");
    let loud = r"printf 'last \033[2J words\n'";
    for (script, why) in [
        ("exec ./failing_benchmark 3", "it exited with status 3"),
        ("exec ./failing_benchmark abort", "it was killed by SIGABRT"),
        ("./failing_benchmark abort; true", "a traced process crashed"),
    ] {
        bench.script("bad", &format!("{loud}; {script}"));
        let flags = format!("--backend {backend} -x failing_benchmark --warmup 0 -o report");
        let ran = bench.shell(&format!("sdt-trace bench -e t:a -e t:b {flags} './work 1' ./bad"));
        ran.exits(2).says(&format!("`./bad`: {why}")).says(r"last \x1b[2J words");
        assert!(!bench.0.path("report").exists());
    }
}

fn bench_reports_the_rounds_so_far_when_interrupted() {
    let bench = Bench::new();
    // As at a terminal, the signal reaches both the command and us.
    let body = "echo >> rounds; [ $(wc -l < rounds) -lt 13 ] || kill -INT $(cat pid) $$";
    bench.script("late", &format!("{body}; exec ./work 1"));
    let flags = "-e t:a -e t:b --warmup 0 --format json --fail-if 'calls > +1%'";
    let ran =
        bench.shell(&format!("echo $$ > pid; exec sdt-trace bench {flags} './work 1' ./late"));
    let report = ran.exits(1).says("undecided: calls > +1%: the rounds were interrupted").json();
    assert_eq!([&report["complete"], &report["runs"]], [&json!(false), &json!(12)]);
    assert_eq!(report["rows"][0]["results"][0]["runs"]["calls"], json!(vec![500; 12]));
}

fn bench_keeps_traced_text_as_text_in_each_format() {
    const KIND: &str = "\x1b[2J\nBenchmarkX 1 <script>`@you`|/=-8";
    let bench = Bench::new();
    bench.0.write("kind", KIND);
    bench.script("odd", "exec ./work 1 \"$(cat kind)\"");
    let report = |format: &str| {
        let names = "--name '<b>|`' --name 'x y'";
        let rest = format!("--by kind --runs 2 --fail-if 'p50 > +1%' --format {format} {names}");
        let ran = bench.run(&format!("{rest} ./odd ./odd")).exits(1);
        for text in [&ran.stdout, &ran.stderr] {
            assert!(!text.contains('\x1b') && !text.contains("\nBenchmarkX"), "{text}");
        }
        ran
    };
    report("text").says(r#"kind="\u001b[2J\nBenchmarkX 1 <script>`@you`|/=-8""#);
    assert_eq!(report("json").json()["rows"][0]["kind"], KIND);

    let page = report("html").says("&lt;script&gt;").stdout;
    assert!(!page.contains("<script") && !page.contains("<b>"), "{page}");
    // Two runs of two commands, for p50 and p99.
    assert_eq!(page.matches("<circle").count(), 8);

    let markdown = report("markdown").says("|  | `` <b>\\|` `` | `x y` |").stdout;
    for line in markdown.lines() {
        let outside: String = line.split("``").step_by(2).collect();
        assert!(!outside.contains(['<', '@']), "{line}");
    }

    let results = report("benchstat").stdout;
    let lines: Vec<Vec<&str>> = results.lines().skip(1).map(|it| it.split(' ').collect()).collect();
    assert_eq!(lines.len(), 4, "{results}");
    let kind = "%1B%5B2J%0ABenchmarkX%201%20%3Cscript%3E%60%40you%60%7C%2F%3D%2D8";
    let name = format!("BenchmarkSpan/start=t:a/end=t:b/kind={kind}/command=x%20y");
    assert_eq!([lines[3][0], lines[3][1], lines[3][3]], [&name, "500", "ns/op"]);
    assert!(lines.iter().all(|words| words.len() == 12), "{results}");
}

fn bench_refuses_flags_that_make_no_sense() {
    let bench = Bench::new();
    for (rest, why) in [
        ("--fail-if 'p50 > +1%' a", "needs two commands"),
        ("--fail-if 'blocked > 1ms' a", "has no column `blocked`"),
        ("--runs 0 a", "from 1 to 1000"),
        ("--runs 1001 a", "from 1 to 1000"),
        ("--name x --name y a", "--name was given 2 times, for 1 command"),
        ("--prepare x --prepare y a b c", "once for each command"),
        ("\"a 'b\"", "ends inside quotes"),
        ("' '", "names no program"),
        ("$(seq 27)", "at most 26 commands"),
        ("-o work './work 1'", "would replace"),
    ] {
        bench.run(rest).exits(2).says(why);
    }
}

fn bench_takes_perf_where_jumps_would_distort() {
    let flags = "-e fn:main -e t:a --runs 1 --format json";
    let bench = Bench::new();
    // With no unwind table, no code of `main` may move, so its entry is a trap.
    let gcc_flags = ["-O2", "-fno-asynchronous-unwind-tables"];
    bench.0.compile("gcc", "c/analyses/work.c", &gcc_flags, "traps");
    let ran = bench.shell(&format!("sdt-trace bench {flags} './traps 1' './traps 2'"));
    assert_eq!(ran.exits(0).json()["backend"], "perf");
}

/// A checkout in which the debug build stands for the release build.
fn built_checkout() -> Scratch {
    let scratch = Scratch::default();
    for directory in ["target/release", "base/target/release"] {
        let directory = scratch.path(directory);
        fs::create_dir_all(&directory).unwrap();
        symlink(cargo_bin("evloop-bench"), directory.join("evloop-bench")).unwrap();
        symlink(SDT_TRACE, directory.join("sdt-trace")).unwrap();
    }
    scratch
}

fn bench_gates_the_loop_s_callbacks() {
    let gate = "sdt-trace bench -e libev:trigger_read_write -e libev:trigger_return \
        --fail-if 'p50 > +10%' --fail-if 'p99 > 50ms' --format markdown -o bench.md \
        --name base --name change base/target/release/evloop-bench target/release/evloop-bench";
    let scratch = built_checkout();
    scratch.shell(SDT_TRACE, gate).run().exits(0).says("passed: p50 > +10%");
    let slower = format!("#!/bin/sh\nexec '{}' 20\n", cargo_bin("evloop-bench").display());
    fs::remove_file(scratch.path("target/release/evloop-bench")).unwrap();
    scratch.write_executable("target/release/evloop-bench", slower);
    scratch.shell(SDT_TRACE, gate).run().exits(3).says("failed: p50 > +10%");
    let comment = fs::read_to_string(scratch.path("bench.md")).unwrap();
    assert!(comment.contains("`change` is slower than `base`"), "{comment}");
}

fn bench_compares_epoll_with_select_as_the_manual_shows() {
    let command = Page::open("README.md").section("Benchmark between them").blocks("sh").concat();
    let command = command.strip_prefix("cargo build --release && ").unwrap();
    built_checkout().shell(SDT_TRACE, command).run().exits(0).says("select is slower than epoll");
}
