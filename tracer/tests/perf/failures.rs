//! perf that is missing, forbidden, crippled, hanging or killed; and a tracer that is killed.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use sdt_test_support::{Ran, Run, Scratch, stock_perf, without_perf};
use serde_json::json;

use crate::common::{
    SDT_TRACE, SteppedRun, build, named, path_with_perf, probe_groups, sdt_trace, state, wait_until,
};

fn one_hit(scratch: &Scratch, backend: &str) -> Command {
    let mut command = sdt_trace(&format!("script --backend {backend} -e work:end --"));
    command.arg(scratch.path("work")).args(["end", "7"]);
    command
}

fn with_work() -> Scratch {
    let scratch = Scratch::default();
    build(&scratch);
    scratch
}

/// A run for which `auto` tries perf first, since ptrace would stop at each system call.
fn with_syscalls(scratch: &Scratch) -> Command {
    let mut command = sdt_trace("script -e work:end -e tp:raw_syscalls:sys_exit --");
    command.arg(scratch.path("work")).args(["end", "7"]);
    command
}

fn fell_back(ran: Ran) {
    ran.exits(0).says("arg1=7").says("used ptrace, because");
}

pub(crate) fn missing_perf_names_its_package_and_auto_falls_back() {
    let scratch = with_work();
    let run = |backend: &str| one_hit(&scratch, backend).env("PATH", scratch.dir()).run();
    run("perf").exits(2).says("perf is not installed").says("linux-perf");
    fell_back(with_syscalls(&scratch).env("PATH", scratch.dir()).run());
}

pub(crate) fn without_privileges_the_remedy_is_root_or_ptrace() {
    let scratch = with_work();
    let is_root = geteuid().is_root();
    // Another user may not be able to reach the build directory.
    let copy = scratch.path("sdt-trace");
    Command::new("install").arg(SDT_TRACE).arg(&copy).run().exits(0);
    let run = |words: &str| {
        let mut command = Command::new(&copy);
        command.args(words.split(' ')).current_dir(scratch.dir());
        if is_root {
            command.uid(65534).gid(65534);
        }
        command.run()
    };
    let ran = run("script --backend perf -e work:end -- ./work end 7");
    ran.exits(2).says("needs root privileges").says("--backend ptrace");
    fell_back(run("script -e work:end -e tp:raw_syscalls:sys_exit -- ./work end 7"));

    let report = run("doctor --format json").exits(0).json();
    let works = [0, 1].map(|at| &report["backends"][at]["works"]);
    assert_eq!((works, &report["auto"]), ([&json!(false), &json!(true)], &json!(without_perf())));
    assert!(report["backends"][0]["remedy"].as_str().unwrap().contains("root"));
    run("doctor").exits(0).says("perf: does not work").says("ptrace: works; a hit costs");
}

pub(crate) fn a_perf_that_takes_no_tracepoint_says_so_and_auto_falls_back() {
    let scratch = with_work();
    let said = "event syntax error: unsupported tracepoint\nlibtraceevent is necessary";
    let path = path_with_perf(&scratch, &format!("echo '{said}' >&2; exit 129"));
    let run = |backend: &str| one_hit(&scratch, backend).env("PATH", &path).run();
    run("perf").exits(2).says("no tracepoint support").says("built with libtraceevent");
    fell_back(with_syscalls(&scratch).env("PATH", &path).run());
}

pub(crate) fn a_perf_that_takes_tracepoints_only_by_name_works() {
    let scratch = with_work();
    let stock = stock_perf().get_args().last().unwrap().to_str().unwrap().to_owned();
    let refuse = r#"case "$*" in *tracepoint/*) echo event syntax error >&2; exit 129;; esac"#;
    let path = path_with_perf(&scratch, &format!("{refuse}\nexec '{stock}' \"$@\""));
    let ran = with_syscalls(&scratch).env("PATH", path).run().exits(0).says("arg1=7");
    assert!(!ran.stderr.contains("used "), "{}", ran.stderr);
}

pub(crate) fn a_hanging_perf_is_an_error_even_for_auto_and_is_ended() {
    let scratch = with_work();
    let pids = scratch.path("pids");
    let script = format!("sleep 600 & echo $$ $! >>'{}'; wait", pids.display());
    let path = path_with_perf(&scratch, &script);
    fs::write(&pids, "").unwrap();
    for mut command in [one_hit(&scratch, "perf"), with_syscalls(&scratch)] {
        let ran = command.env("PATH", &path).env("SDT_PERF_TIMEOUT", "1ms").run();
        assert_eq!(ran.exits(2).says("perf timed out").says("SDT_PERF_TIMEOUT").stdout, "");
    }
    for pid in fs::read_to_string(pids).unwrap().split_whitespace() {
        wait_until(|| matches!(state(Pid::from_raw(pid.parse().unwrap())), None | Some('Z')));
    }
}

pub(crate) fn another_locale_and_perf_settings_change_nothing() {
    let scratch = with_work();
    let config = scratch.write("config", "[record]\ncall-graph = dwarf\nbuild-id = bogus\n");
    let script = r#"test "$LC_ALL" = C || { echo Fehler >&2; exit 1; }; exec "$real" "$@""#;
    let mut command = one_hit(&scratch, "perf");
    command.env("PATH", path_with_perf(&scratch, script)).env("PERF_CONFIG", config);
    command.env("LC_ALL", "de_DE.UTF-8").env("LANGUAGE", "de").run().exits(0).says("arg1=7");
}

fn waiting_run(scratch: &Scratch) -> SteppedRun {
    let mut command = sdt_trace("script --backend perf --format jsonl -e work:end --");
    let mut run =
        SteppedRun::start(command.arg(scratch.path("work")).args(["end", "1", "wait", "end", "2"]));
    run.expect(r#""arg1":1"#);
    run
}

pub(crate) fn a_perf_that_is_killed_leaves_an_incomplete_result_and_no_probe() {
    let scratch = with_work();
    let run = waiting_run(&scratch);
    let group = run.group();
    let perf = run.perf();
    kill(perf, Signal::SIGKILL).unwrap();
    wait_until(|| matches!(state(perf), None | Some('Z')));
    let (code, events) = run.finish();
    assert_eq!((code, named(&events, "work:end").len()), (Some(1), 1));
    assert!(!probe_groups().contains(&group));
}

pub(crate) fn the_next_run_sweeps_a_killed_runs_probes_and_spares_a_live_one() {
    let scratch = with_work();
    let mut killed = waiting_run(&scratch);
    let living = waiting_run(&scratch);
    let groups = [killed.group(), living.group()];
    let are_there = || groups.each_ref().map(|group| probe_groups().contains(group));
    assert_eq!(are_there(), [true, true]);
    let perf = killed.perf();
    killed.child.kill().unwrap();
    drop(killed);
    wait_until(|| matches!(state(perf), None | Some('Z')));

    // From here, neither of the others' processes can be seen.
    let next = one_hit(&scratch, "perf");
    let mut apart = Command::new("unshare");
    apart.args(["--pid", "--fork", "--mount-proc", SDT_TRACE]).args(next.get_args());
    apart.run().exits(0).says("arg1=7");
    assert_eq!(are_there(), [false, true]);
    let (code, events) = living.finish();
    assert_eq!((code, events.len()), (Some(0), 2));
    assert_eq!(are_there(), [false, false]);
}
