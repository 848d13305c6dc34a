//! What only the perf back end has to get right.

use std::io::Read;
use std::process::{Command, Stdio};

use sdt_test_support::{Run, Scratch, rounds};
use serde_json::{Value as Json, json};

use crate::common::{
    SDT_TRACE, SteppedRun, build, events_of, kernel_gives_paths, named, path_with_perf, sdt_trace,
};

const SCRIPT: &str = "script --backend perf --format jsonl";

pub(crate) fn a_forking_threaded_program_on_one_cpu_gives_every_hit_every_run() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    for run in 0..rounds(8, 100) {
        let mut command = sdt_trace(&format!("{SCRIPT} -e work:begin -- sh -c"));
        let ran = command.arg(format!("{} pin 0 family; true", work.display())).run().exits(0);
        assert_eq!(ran.json_lines().len(), 45, "run {run}");
    }
}

/// perf repeats a few records in a million, while hits come as it empties the buffer.
pub(crate) fn a_flood_of_hits_gives_none_twice() {
    let scratch = Scratch::default();
    let pairs = rounds(150_000, 700_000);
    let mut command =
        sdt_trace("pair --backend perf -m 128M --format json -e work:begin -e work:end");
    let command = command.arg("--").arg(build(&scratch)).args(["pairs", &pairs.to_string()]);
    let report = command.run().exits(0).json();
    assert_eq!([&report["rows"][0]["starts"], &report["paired"]], [pairs, pairs], "{report}");
    assert_eq!(report["unpaired_ends"], 0);
}

pub(crate) fn markers_spread_over_several_kernel_events_keep_their_order_and_values() {
    let scratch = Scratch::default();
    let count = 2600;
    let sites: String = (0..count).map(|n| format!("DTRACE_PROBE1(many, m{n}, {n});\n")).collect();
    let source = format!("#include <sys/sdt.h>\nint main(void) {{\n{sites}}}");
    let program = scratch.compile("gcc", scratch.write("many.c", source), &[], "many");
    let ran = sdt_trace(&format!("{SCRIPT} -e many:* --")).arg(program).run().exits(0);
    let hits = Vec::from_iter(ran.json_lines().iter().map(|it| json!([it["event"], it["args"]])));
    let fired = Vec::from_iter((0..count).map(|n| json!([format!("many:m{n}"), {"arg1": n}])));
    assert_eq!(hits, fired);
}

pub(crate) fn hits_kept_plus_hits_lost_are_the_hits_fired() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    let recording = scratch.path("lossy.trace");
    // One loss that later records tell of, and one at the end that takes forks and exits with it.
    let steps = "pin 0 wait pairs 1000 wait pairs 500 wait pairs 1000 family wait";
    let mut command = sdt_trace("pair --backend perf -m 1 --format json -e work:begin -e work:end");
    let command = command.arg("--save").arg(&recording).arg("--").arg(work).args(steps.split(' '));
    let mut run = SteppedRun::start(command);
    run.expect("waiting");
    run.go_unrecorded();
    run.go();
    run.expect("waiting");
    run.go_unrecorded();
    let (code, mut reports) = run.finish();
    let live = reports.pop().unwrap();
    assert_eq!((code, &live["complete"]), (Some(1), &json!(false)));

    let kept = events_of(&recording, 1).iter().filter(|it| it["event"].is_string()).count() as u64;
    let lost = live["lost"].as_u64().unwrap();
    assert!(lost > 3000 && kept > 0, "{live}");
    assert_eq!(kept + lost, 5000 + 45, "{live}");
    let mut again = sdt_trace("pair --format json -e work:begin -e work:end -i");
    assert_eq!(again.arg(&recording).run().exits(1).json()["lost"], lost);
}

pub(crate) fn no_pair_spans_a_loss_that_is_told_late() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    // No record follows the loss in its own buffer: the end comes on another processor.
    let steps = "pin 0 begin 777777 wait pairs 1000 pin 1 wait end 777777";
    let mut command = sdt_trace("delay --backend perf -m 1 --format json -k id");
    command.args(["-e", "work:begin(id) if id == 777777", "-e", "work:end(id) if id == 777777"]);
    let mut run = SteppedRun::start(command.arg("--").arg(work).args(steps.split(' ')));
    run.expect("waiting");
    run.go_unrecorded();
    let (code, mut reports) = run.finish();
    let report = reports.pop().unwrap();
    assert_eq!((code, &report["unpaired_starts"]), (Some(1), &json!(1)), "{report}");
}

pub(crate) fn hits_are_shown_while_the_program_is_idle() {
    let scratch = Scratch::default();
    let mut command = sdt_trace(&format!("{SCRIPT} -e work:begin --"));
    let mut run = SteppedRun::start(command.arg(build(&scratch)).args(["begin", "42", "wait"]));
    run.expect(r#""arg1":42"#);
    assert_eq!(run.finish().0, Some(0));
}

pub(crate) fn failed_and_crowded_reads_are_never_passed_off_as_values() {
    let scratch = Scratch::default();
    let mut command = sdt_trace(&format!("{SCRIPT} -e work:pointee"));
    command.args(["-e", "work:texts(a: str, b: str)", "-e", "work:block(a: bytes[12])", "--"]);
    let events = command.arg(build(&scratch)).arg("memory").run().exits(0).json_lines();
    let plain = |value: &Json| match (value["text"].as_str(), value["unreadable"].as_str()) {
        (Some(text), _) if value["cut"] == true => {
            assert!(text.len() >= 16 && text.bytes().all(|it| it == text.as_bytes()[0]), "{text}");
            json!(format!("cut {}", &text[..1]))
        }
        (_, Some(why)) => json!(if why.contains("null") { "null" } else { "unreadable" }),
        _ => value.get("bytes").unwrap_or(value).clone(),
    };
    let values = |event: &Json| event["args"].as_object().unwrap().values().map(plain).collect();
    let expected = json!([
        ["", "null"],
        ["unreadable", "after a hole"],
        ["cut h", "after a huge one"],
        ["before a huge one", "cut h"],
        ["h".repeat(2999), "cut e"],
        ["7477656c7665206279746573"],
        ["000000000000000000000000"],
        ["unreadable"],
        ["unreadable"],
        [0],
        ["unreadable"],
    ]);
    assert_eq!(Json::Array(events.iter().map(values).collect()), expected);
}

pub(crate) fn tracepoints_come_by_glob_with_their_fields_abi_and_paths() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    let words = format!("{SCRIPT} -e tp:raw_syscalls:sys_enter -e tp:sched:sched_process_ex?c --");
    let long = format!("/{}", "l".repeat(400));
    let steps = ["access", "/a path", "access", &long, "narrow"];
    let ran = sdt_trace(&words).arg(&work).args(steps).run().exits(0);
    let events = ran.json_lines();
    let [exec] = named(&events, "tp:sched:sched_process_exec")[..] else { panic!("{events:?}") };
    assert_eq!(exec["args"]["filename"], work.to_str().unwrap());

    let calls = |arch: u32, id: i64| -> Vec<&Json> {
        let all = named(&events, "tp:raw_syscalls:sys_enter").into_iter().map(|it| &it["args"]);
        all.filter(|args| args["arch"] == arch && args["id"] == id).collect()
    };
    assert_eq!(events[0]["args"]["id"], libc::SYS_execve);
    assert_eq!(calls(0x4000_0003, 20).len(), usize::from(ran.stdout.contains("narrow 1")));
    let [.., short, cut] = calls(0xc000_003e, syscalls::x86_64::Sysno::access as i64)[..] else {
        panic!("{events:?}")
    };
    if kernel_gives_paths() {
        assert_eq!((&short["str0"], &cut["str0"]["cut"]), (&json!("/a path"), &json!(true)));
        assert!(long.starts_with(cut["str0"]["text"].as_str().unwrap()));
    } else {
        assert_eq!(short.get("str0"), None);
    }
}

pub(crate) fn a_tracepoint_that_counts_nanoseconds_gives_one_hit_each_time() {
    let words = format!("{SCRIPT} -e tp:sched:sched_stat_runtime -- sleep 0.01");
    let events = sdt_trace(&words).run().exits(0).json_lines();
    let spent = events.iter().map(|event| event["args"]["runtime"].as_u64().unwrap());
    assert!((1..1000).contains(&events.len()) && spent.sum::<u64>() > 1000, "{events:?}");
}

pub(crate) fn an_unknown_tracepoint_gets_the_nearest_name() {
    let ran = sdt_trace(&format!("{SCRIPT} -e tp:sched:sched_swich -- true")).run();
    ran.exits(2).says("did you mean `tp:sched:sched_switch`?");
}

pub(crate) fn a_shadowed_semaphore_is_a_gap_under_perf_and_auto_avoids_it() {
    let scratch = Scratch::default();
    let program = scratch.compile("gcc", "c/perf/guarded.c", &["-fuse-ld=lld"], "guarded");
    let ran = sdt_trace(&format!("{SCRIPT} -e work:guarded --")).arg(&program).run();
    ran.exits(1).says("cannot raise the semaphore of work:guarded");
    let ran =
        sdt_trace("script -e work:guarded -e tp:raw_syscalls:sys_exit --").arg(&program).run();
    let ran = ran.exits(0).says("used ptrace, because the kernel cannot raise");
    assert_eq!(ran.stdout.matches("work:guarded").count(), 1);

    let flags = ["-fuse-ld=lld", "-Wl,-z,separate-loadable-segments"];
    let cured = scratch.compile("gcc", "c/perf/guarded.c", &flags, "cured");
    let ran = sdt_trace(&format!("{SCRIPT} -e work:guarded --")).arg(cured).run();
    assert_eq!(ran.exits(0).json_lines().len(), 1);
}

pub(crate) fn where_the_pinning_event_is_refused_forks_are_followed_or_are_a_gap() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    let script = r#"case "$*" in *dummy:S*) echo Invalid argument >&2; exit 255;; esac
        exec "$real" "$@""#;
    let path = path_with_perf(&scratch, script);
    let run = |wrapper: &str, steps: &str| {
        let mut command = Command::new("env");
        command.args(wrapper.split_whitespace()).arg(SDT_TRACE).args(SCRIPT.split(' '));
        command.args(["-e", "work:begin", "--"]).arg(&work).args(steps.split(' '));
        command.env("PATH", &path).run()
    };
    assert_eq!(run("", "pin 0 family").exits(0).json_lines().len(), 45);
    // strace takes the command first, so we cannot follow it.
    let debugged = "strace -f -o /dev/null -e trace=none";
    assert_eq!(run(debugged, "pairs 3").exits(0).json_lines().len(), 3);
    run(debugged, "family").exits(1).says("kernels before 6.12").says("is tracing it already");
}

pub(crate) fn a_failure_to_attach_is_not_taken_for_an_old_kernel() {
    let scratch = Scratch::default();
    let mut target = Command::new(build(&scratch))
        .arg("wait")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    target.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
    let script = r#"echo "$*" >>"$0.log"
        case "$*" in *" -p "*) mkdir "$0.once" && echo No such process >&2 && exit 255;; esac
        exec "$real" "$@""#;
    let mut command =
        sdt_trace(&format!("{SCRIPT} -e work:begin --duration 1ms -p {}", target.id()));
    let ran = command.env("PATH", path_with_perf(&scratch, script)).run();
    assert!(target.wait().unwrap().success());
    ran.exits(0);
    let log = std::fs::read_to_string(scratch.path("perf.log")).unwrap();
    let attaching = log.lines().filter(|line| line.contains(" -p "));
    assert_eq!(attaching.map(|line| line.contains("dummy:S")).collect::<Vec<_>>(), [true, true]);
}

pub(crate) fn returns_nested_deeper_than_the_kernel_follows_are_a_gap() {
    let scratch = Scratch::default();
    let work = build(&scratch);
    let run = |depth: &str| {
        let mut command = sdt_trace(&format!("{SCRIPT} -e fn:descend -e ret:descend --"));
        command.arg(&work).args(["descend", "64", "descend", depth]).run()
    };
    assert_eq!(named(&run("64").exits(0).json_lines(), "ret:descend").len(), 128);
    run("65").exits(1).says("over 64 calls");
}

pub(crate) fn a_child_that_the_kernel_stops_tracing_is_a_gap() {
    let scratch = Scratch::default();
    build(&scratch);
    // The hit comes only once the other user's program is running.
    let script = "setpriv --euid 65534 ./work wait | (read line; ./work end 42; cat)";
    let mut command = sdt_trace(&format!("{SCRIPT} -e work:end -- sh -c"));
    let mut run = SteppedRun::start(command.arg(script).current_dir(scratch.dir()));
    run.expect(r#""arg1":42"#);
    assert_eq!(run.finish().0, Some(1));
}

pub(crate) fn the_callers_mounts_stay_as_they_were() {
    let scratch = Scratch::default();
    // Shared mounts would pass on whatever a careless child mounted.
    let script = r#"umount -l /sys/kernel/tracing; mount --make-rshared /
        before=$(cat /proc/self/mountinfo); "$@" && test "$before" = "$(cat /proc/self/mountinfo)""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh", SDT_TRACE, "script", "--backend=perf"]);
    command
        .args(["-e", "work:end", "--"])
        .arg(build(&scratch))
        .args(["end", "7"])
        .run()
        .exits(0)
        .says("arg1=7");
}

pub(crate) fn doctor_measures_every_back_end() {
    let report = sdt_trace("doctor --format json").run().exits(0).json();
    assert_eq!(report["auto"], "jump");
    for (backend, name) in
        report["backends"].as_array().unwrap().iter().zip(["perf", "ptrace", "jump"])
    {
        assert_eq!((&backend["name"], &backend["works"]), (&json!(name), &json!(true)), "{report}");
        assert!(backend["hit_ns"].as_u64().unwrap() > 0);
    }
}
