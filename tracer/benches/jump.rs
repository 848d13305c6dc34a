//! The jump back end against perf, LTTng-UST and bpftrace.

mod common;

use common::{Lttng, command, unprivileged};
use sdt_test_support::bench::{self, Row, Unit, medians, seconds};
use sdt_test_support::debian::{JAVA_HOME, LIBJVM};
use sdt_test_support::{Need, Ran, Run, Scratch, fixture, with_tracefs};

const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";
const EVENTS: &str = "hits:begin,hits:end,hits:text(id,text:str)";
const HITS: u32 = 1_000_000;
/// For tracers whose hits take microseconds.
const FEW_HITS: u32 = 200_000;

fn build() -> Scratch {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/jump/hits.c", &["-O2"], "hits");
    scratch
}

/// What the program itself measured.
fn hit_seconds(ran: Ran) -> f64 {
    let line = ran.stdout.lines().find_map(|line| line.strip_prefix("hit_ns "));
    let nanos: f64 = line.unwrap_or_else(|| panic!("{ran:?}")).parse().unwrap();
    ran.exits(0);
    nanos / 1e9
}

fn hit_cost() {
    let scratch = build();
    let include = format!("-I{}", fixture("c/jump").display());
    scratch.compile("gcc", "c/jump/hits.c", &["-O2", "-DLTTNG", &include, "-llttng-ust"], "lttng");
    let lttng = Lttng::start(&scratch);
    let ours = |backend: &str, what: &str, hits: u32| {
        // The buffer holds the whole burst. `without_pause` has the cost when it does not.
        let line = format!(
            "sdt-trace record --backend {backend} -m 64M -e {EVENTS} -- ./hits {what} {hits}"
        );
        hit_seconds(command(&scratch, &line).run())
    };
    let [jump, text, perf, lttng] = medians(
        11,
        [
            &mut || ours("jump", "integers", HITS),
            &mut || ours("jump", "text", HITS),
            &mut || ours("perf", "integers", FEW_HITS),
            &mut || {
                hit_seconds(lttng.record(
                    "hits:*",
                    HITS.into(),
                    &format!("./lttng integers {HITS}"),
                ))
            },
        ],
    );
    let row = || Row::new("A hit with two integers, under jump", Unit::Seconds, jump);
    row().against("under perf", perf).at_most(1.0 / 50.0).print();
    row().against("an LTTng-UST tracepoint", lttng).at_most(0.25).print();
    Row::new("A hit with a 30-byte string, under jump", Unit::Seconds, text)
        .against("with two integers", jump)
        .at_most(2.0)
        .print();
}

/// A program that does nothing but fire soon fills every buffer, and then goes at the reader's pace.
fn without_pause() {
    let scratch = build();
    let line =
        format!("sdt-trace record --backend jump -e {EVENTS} -- ./hits integers {}", 20 * HITS);
    let [time] = medians(3, [&mut || hit_seconds(command(&scratch, &line).run())]);
    Row::new("A hit among 20 million with no pause, under jump", Unit::Seconds, time).print();
}

fn against_bpftrace() {
    let scratch = build();
    let line =
        format!("sdt-trace record --backend jump -m 64M -e {EVENTS} -- ./hits integers {HITS}");
    let mut theirs = || {
        // The file is ours alone, so no other process is traced.
        let script = "usdt:./hits:hits:begin, usdt:./hits:hits:end { @total = sum(arg0 + arg1); }";
        let mut bpftrace = with_tracefs("bpftrace");
        bpftrace.args(["-e", script, "-c", &format!("./hits integers {FEW_HITS}")]);
        hit_seconds(bpftrace.current_dir(scratch.dir()).run())
    };
    let [ours, theirs] =
        medians(5, [&mut || hit_seconds(command(&scratch, &line).run()), &mut theirs]);
    Row::new("A hit with two integers, under jump", Unit::Seconds, ours)
        .against("bpftrace, which only sums them", theirs)
        .print();
}

fn keeping_up() {
    const PER_SECOND: f64 = 10e6;
    const COUNT: u32 = 50_000_000;
    let scratch = build();
    let line = format!(
        "sdt-trace delay --backend jump --format json -o report -e hits:begin -e hits:end -- ./hits integers {COUNT} {PER_SECOND}"
    );
    let mut waits: f64 = 0.0;
    let mut run = || {
        let time = seconds(command(&scratch, &line));
        let report: serde_json::Value =
            serde_json::from_slice(&std::fs::read(scratch.path("report")).unwrap()).unwrap();
        assert_eq!(report["rows"][0]["calls"], COUNT / 2 + 1);
        let notes = report["notes"].as_array().unwrap().iter().filter_map(|note| note.as_str());
        let counts = notes
            .filter(|note| note.contains("waited"))
            .map(|note| note.split(' ').next().unwrap());
        waits += counts.map(|count| count.replace(',', "").parse::<f64>().unwrap()).sum::<f64>();
        time
    };
    let [time] = medians(3, [&mut run]);
    Row::new("`delay` on 50 million hits, at 10 million a second", Unit::Seconds, time)
        .against("the time to fire them", f64::from(COUNT) / PER_SECOND)
        .at_most(1.05)
        .print();
    Row::new("In those runs, hits that waited for room", Unit::Count("hits"), waits).print();
}

fn arming() {
    let scratch = Scratch::default();
    let java = format!("{JAVA_HOME}/bin/java -Xshare:off -Xinternalversion");
    let traced = format!(
        "sdt-trace record --backend jump -e hotspot:*,hotspot_jni:*,hs_private:* -x {LIBJVM} -- {java}"
    );
    let time = |line: &str| seconds(command(&scratch, line));
    let [traced, untraced] = medians(11, [&mut || time(&traced), &mut || time(&java)]);
    Row::new("Arm every marker of libjvm, under jump", Unit::Seconds, traced - untraced)
        .at_most(0.3)
        .print();
}

fn pgbench() {
    let scratch = Scratch::default();
    command(&scratch, "mkdir -m 777 db").run().exits(0);
    let db = scratch.path("db").display().to_string();
    let bin = POSTGRES.trim_end_matches("/postgres");
    let run = |tracer: &str, script: &str| {
        let variables = format!(
            "PATH={bin}:/usr/bin:/bin PGHOST={db} PGDATA={db}/data PGUSER=test PGDATABASE=postgres"
        );
        let line = format!("{tracer}{}env -i -C / {variables} sh -ec", unprivileged());
        command(&scratch, &line).arg(script).run()
    };
    let serving = |work: &str| {
        format!(
            r#"pg_ctl -s -w -l "$PGHOST/log" -o "-h '' -k $PGHOST -F" start; {work}; pg_ctl -s -w -m fast stop"#
        )
    };
    run("", "initdb --no-sync --no-locale -A trust -U test").exits(0);
    run("", &serving("pgbench -q -i")).exits(0);
    let per_transaction = |backend: Option<&str>| {
        let tracer = backend.map(|it| {
            format!("sdt-trace count --backend {it} -e postgresql:* -x {POSTGRES} -o counts -- ")
        });
        let ran = run(&tracer.unwrap_or_default(), &serving("pgbench -n -S -T 3")).exits(0);
        let rate = ran.stdout.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next());
        1.0 / rate.unwrap().parse::<f64>().unwrap()
    };
    let [untraced, jump, perf] = medians(
        3,
        [&mut || per_transaction(None), &mut || per_transaction(Some("jump")), &mut || {
            per_transaction(Some("perf"))
        }],
    );
    for (backend, time) in [("jump", jump), ("perf", perf)] {
        Row::new(
            format!("A pgbench transaction with every marker armed, under {backend}"),
            Unit::Seconds,
            time,
        )
        .against("untraced", untraced)
        .print();
    }
}

fn main() {
    let gcc = Need::Program("gcc");
    bench::run(
        "jump hit",
        &[Need::Jump, Need::Perf, gcc, Need::Program("lttng-sessiond")],
        hit_cost,
    );
    bench::run("jump flood", &[Need::Jump, gcc], without_pause);
    bench::run(
        "jump bpftrace",
        &[Need::Jump, Need::Perf, gcc, Need::Program("bpftrace")],
        against_bpftrace,
    );
    bench::run("jump delay", &[Need::Jump, gcc], keeping_up);
    bench::run("jump arming", &[Need::Jump, Need::File(LIBJVM)], arming);
    bench::run("jump pgbench", &[Need::Jump, Need::Perf, Need::File(POSTGRES)], pgbench);
}
