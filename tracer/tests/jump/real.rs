//! Debian's programs, with every marker armed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sdt_test_support::debian::{JAVA_HOME, LIBJVM, LIBSTDCXX};
use sdt_test_support::{Need, Run, Scratch, Tests, fixture, test};

use crate::{hits, sdt_trace, sites};

const PYTHON: &str = "/usr/bin/python3.11";
const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";
const FILES: [&str; 4] = [PYTHON, POSTGRES, LIBSTDCXX, LIBJVM];

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        FILES.map(Need::File).into_iter().fold(test!(most_sites_can_jump), Tests::needs),
        test!(pythons_events_are_those_of_ptrace).needs(Need::File(PYTHON)),
        test!(pgbench_runs_clean).needs(Need::File(POSTGRES)),
        test!(a_threaded_java_program_runs_right).needs(Need::File(LIBJVM)),
    ]
}

/// The share is no target. This only catches an analysis that has stopped working.
fn most_sites_can_jump() {
    let all: Vec<(String, bool)> = FILES.into_iter().flat_map(sites).collect();
    let jumps = all.iter().filter(|(_, jumps)| *jumps).count();
    println!("{jumps} of {} sites can jump", all.len());
    assert!(all.len() > 500 && jumps * 2 > all.len());
}

fn pythons_events_are_those_of_ptrace() {
    let events = "python:function__*(file: str, name: str, line), python:line(file: str, name: str, line), \
        python:import__find__load__*(module: str), python:gc__*, python:audit(event: str)";
    let code = "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nprint(fib(12))";
    // The ring holds the whole run, so that no note depends on how busy the machine is.
    let args = ["-m", "4M", "-e", events, "--", PYTHON, "-S", "-c", code];
    let (_, mut expected) = hits("ptrace", &args);
    let (ran, mut found) = hits("jump", &args);
    for hit in expected.iter_mut().chain(&mut found).filter(|hit| hit[0] == "python:audit") {
        hit[1]["arg2"].take();
    }
    assert_eq!(ran.stdout, "144\n");
    assert!(found.len() > 1000 && found == expected, "{} hits for {}", found.len(), expected.len());
    assert_eq!(ran.stderr, "");
}

fn pgbench_runs_clean() {
    let scratch = Scratch::default();
    fs::create_dir(scratch.path("db")).unwrap();
    fs::set_permissions(scratch.path("db"), Permissions::from_mode(0o777)).unwrap();
    let shell = |script: &str| {
        // PostgreSQL does not run as root.
        let is_root = nix::unistd::geteuid().is_root();
        let user = if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
        let db = scratch.path("db");
        let variables =
            format!("PGHOST={0} PGDATA={0}/data PGUSER=test PGDATABASE=postgres", db.display());
        let words = format!(
            "{user} env -i -C / PATH={}:/usr/bin:/bin {variables} sh -ec",
            POSTGRES.trim_end_matches("/postgres")
        );
        words.split_whitespace().chain([script]).map(str::to_owned).collect::<Vec<_>>()
    };
    let words = shell("initdb --no-sync --no-locale -A trust -U test");
    Command::new(&words[0]).args(&words[1..]).run().exits(0);
    let script = r#"pg_ctl -s -w -l "$PGHOST/log" -o "-h '' -k $PGHOST -F" start
        pgbench -q -i -I dtGp 2>/dev/null; pgbench -n -c 2 -t 50; pg_ctl -s -w -m fast stop"#;
    let trace = scratch.path("run.trace");
    let mut record =
        sdt_trace(&["record", "--backend", "jump", "-e", "postgresql:*", "-x", POSTGRES, "-o"]);
    let ran = record.arg(&trace).arg("--").args(shell(script)).run().exits(0);
    assert!(
        !ran.stderr.contains("the command") && !ran.stderr.contains("its process"),
        "{}",
        ran.stderr
    );
    // That one has 3 bytes before the next label, and the other is in no transaction.
    let may_stop = ["lwlock__condacquire ", "checkpoint__done "];
    let mut stopped = ran.stderr.split("postgresql:").skip(1);
    let is_known = |note: &str| may_stop.iter().any(|name| note.starts_with(name));
    assert!(stopped.all(is_known), "{}", ran.stderr);
    ran.says("processed: 100/100").says("failed transactions: 0");
    let mut count =
        sdt_trace(&["count", "--format=json", "-e", "postgresql:transaction__commit", "-i"]);
    assert!(count.arg(&trace).run().exits(0).json()["rows"][0]["count"].as_u64() >= Some(100));
}

fn a_threaded_java_program_runs_right() {
    let java = format!("{JAVA_HOME}/bin/java");
    let events = "hotspot:*, hotspot_jni:*, hs_private:*";
    let mut count = sdt_trace(&[
        "count",
        "--format=json",
        "--backend",
        "jump",
        "-e",
        events,
        "-x",
        LIBJVM,
        "-o",
    ]);
    let scratch = Scratch::default();
    count.arg(scratch.path("counts")).args([
        "--",
        &java,
        "-XX:-UsePerfData",
        "-XX:+UseSerialGC",
        "-Xmn4m",
    ]);
    let ran = count.arg(fixture("c/jump/Threads.java")).run().exits(0);
    assert_eq!(
        ran.stdout,
        format!("{}\n", 4 * (20_000 * 1000 + 19_999 * 10_000)),
        "{}",
        ran.stderr
    );
    let counts: serde_json::Value =
        serde_json::from_slice(&fs::read(scratch.path("counts")).unwrap()).unwrap();
    let count = |event: &str| {
        let row = counts["rows"].as_array().unwrap().iter().find(|row| row["event"] == event);
        row.and_then(|row| row["count"].as_u64()).unwrap_or_else(|| panic!("{event} never fired"))
    };
    assert_eq!(count("hotspot:gc__begin"), count("hotspot:gc__end"));
    assert!(count("hotspot_jni:GetObjectField__entry") >= 80_000);
    assert_eq!(
        count("hotspot_jni:GetObjectField__entry"),
        count("hotspot_jni:GetObjectField__return")
    );
    assert!(
        !ran.stderr.contains("could not patch") && !ran.stderr.contains("may have been in"),
        "{}",
        ran.stderr
    );
}
