//! Stacks from unwind tables, against gdb's, and the reports that go by stack.

use std::path::Path;
use std::process::Command;

use sdt_test_support::{Need, Ran, Run, Scratch, Tests, on_backends, stock_perf, test};
use serde_json::{Value as Json, json};

use crate::common::{SDT_TRACE, build, column, trace};
use crate::{GCC, PYTHON};

const GDB: Need = Need::Program("gdb");

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(python_s_stack_is_gdb_s).needs(PYTHON).needs(GDB),
        on_backends!(sort_s_stack_is_gdb_s).needs(GDB),
        on_backends!(a_rust_release_build_s_stack_is_gdb_s).needs(GDB),
        on_backends!(a_walk_passes_signal_frames_and_realigned_stacks).needs(GCC),
        on_backends!(a_stack_that_ends_early_is_marked_and_has_no_junk).needs(GCC),
        test!(perf_says_what_cut_a_stack_short).needs(GCC).needs(Need::Perf),
        test!(a_dwarf_perf_data_is_unwound).needs(Need::StockPerf).needs(GCC),
        on_backends!(spans_and_hits_go_by_stack).needs(GCC),
    ]
}

/// Prints each frame that is really on the stack, as its file's name and its offset there.
const GDB_SCRIPT: &str = "set startup-with-shell off
set breakpoint pending on
set backtrace past-main on
set backtrace past-entry on
BREAKPOINT
run
echo MAPPINGS\\n
info proc mappings
echo FRAMES\\n
frame apply all -q output/x $pc
";

type Place = (String, u64);

fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap().to_owned()
}

/// gdb's stack at the first hit of `breakpoint`. Inlined functions and tail calls are in its
/// backtrace but not on the stack, so it is given no debug files.
fn gdb_stack(breakpoint: &str, command: &[&str]) -> Vec<Place> {
    let scratch = Scratch::default();
    let script = scratch.write("script", GDB_SCRIPT.replace("BREAKPOINT", breakpoint));
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-iex", "set debug-file-directory /nonexistent", "-x"])
        .arg(script)
        .arg("--args")
        .args(command);
    let text = gdb.env_remove("DEBUGINFOD_URLS").run().exits(0).stdout;
    let (mappings, frames) = text.split_once("MAPPINGS").unwrap().1.split_once("FRAMES").unwrap();
    let hex = |digits: &str| u64::from_str_radix(digits.trim().trim_start_matches("0x"), 16).ok();
    let place = |address: u64| {
        mappings.lines().find_map(|line| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let range = hex(words.first()?)?..hex(words.get(1)?)?;
            let offset = address.checked_sub(range.start)? + hex(words.get(3)?)?;
            range.contains(&address).then(|| (file_name(words[words.len() - 1]), offset))
        })
    };
    frames.split("0x").filter_map(hex).map(|address| place(address).expect(&text)).collect()
}

/// Our stack at the first hit of `event`, in the same form. It must reach the thread's start.
fn our_stack(backend: &str, event: &str, command: &[&str]) -> Vec<Place> {
    let scratch = Scratch::default();
    let mut record = trace(&format!("record --stack --backend {backend} -e {event} -o"));
    record.arg(scratch.path("saved")).arg("--").args(command).run().exits(0);
    let mut mappings = Vec::new();
    let mut first = None;
    let mut sink = |_: &sdt_tracer::Context, event: &sdt_tracer::Event| {
        match &event.what {
            sdt_tracer::What::Map(mapping) if first.is_none() => mappings.push(mapping.clone()),
            sdt_tracer::What::Hit(_) => drop(first.get_or_insert_with(|| event.clone())),
            _ => {}
        }
        Ok(())
    };
    sdt_tracer::read(scratch.path("saved"), &mut sink).unwrap();
    let hit = first.unwrap();
    assert!(!hit.stack_cut, "{hit:?}");
    let place = |address: &sdt_tracer::Address| {
        let mapping = mappings.iter().rfind(|it| (it.start..it.end).contains(address)).unwrap();
        let path = mapping.file.path.canonicalize().unwrap();
        (file_name(path.to_str().unwrap()), address.0 - mapping.start.0 + mapping.offset.0)
    };
    hit.stack.iter().map(place).collect()
}

/// Compares the callers. gdb stops a function after its prologue, so the first frames differ.
#[track_caller]
fn assert_agrees(backend: &str, event: &str, breakpoint: &str, command: &[&str], least: usize) {
    let ours = our_stack(backend, event, command);
    assert_eq!(ours[1..], gdb_stack(breakpoint, command)[1..]);
    assert!(ours.len() >= least, "{ours:?}");
}

fn python_s_stack_is_gdb_s(backend: &str) {
    let command = ["/usr/bin/python3.11", "-I", "-S", "-c", "pass"];
    let breakpoint = "break -probe-stap python:import__find__load__start";
    assert_agrees(backend, "python:import__find__load__start", breakpoint, &command, 8);
    assert_agrees(backend, "python:gc__start", "break -probe-stap python:gc__start", &command, 8);
}

fn sort_s_stack_is_gdb_s(backend: &str) {
    let command = ["/usr/bin/sort", "-o", "/dev/null", "/etc/passwd"];
    assert_agrees(backend, "fn:fwrite_unlocked", "break fwrite_unlocked", &command, 5);
}

fn a_rust_release_build_s_stack_is_gdb_s(backend: &str) {
    let scratch = Scratch::default();
    let flags = ["-Copt-level=3", "-Cstrip=debuginfo"];
    let program = scratch.compile("rustc", "c/analyses/frames.rs", &flags, "frames");
    assert_agrees(backend, "fn:getppid", "break getppid", &[program.to_str().unwrap()], 8);
}

fn optimized(scratch: &Scratch, flags: &[&str]) -> std::path::PathBuf {
    let flags = [&["-O2", "-pthread", "-w"], flags].concat();
    scratch.compile("gcc", "c/analyses/frames.c", &flags, "frames")
}

fn script(flags: &str, program: &Path, mode: &str) -> Ran {
    let mut command = trace(&format!("script -e frames:here --stack --format jsonl {flags} --"));
    command.arg(program).arg(mode).run().exits(0)
}

/// The names of the frames that are the fixture's own, and whether the stack is cut.
fn own_frames(hit: &Json) -> (String, bool) {
    let frames = hit["frames"].as_array().unwrap().iter();
    let own = frames.filter(|frame| frame["binary"].as_str().unwrap().ends_with("/frames"));
    let names: Vec<&str> = own.map(|frame| frame["name"].as_str().unwrap()).collect();
    (names.join(" "), hit["stack_cut"] == true)
}

fn a_walk_passes_signal_frames_and_realigned_stacks(backend: &str) {
    let scratch = Scratch::default();
    let program = optimized(&scratch, &[]);
    for (mode, expected) in [
        ("thread", "leaf in_thread"),
        ("signal", "leaf on_signal main _start"),
        ("realigned", "leaf realigned main _start"),
    ] {
        let ran = script(&format!("--backend {backend}"), &program, mode);
        assert_eq!(own_frames(&ran.json()), (expected.to_owned(), false));
        assert!(!ran.stderr.contains("end early"), "{}", ran.stderr);
    }
    let hit =
        script(&format!("--backend {backend}"), &optimized(&scratch, &["-static"]), "realigned")
            .json();
    assert!(
        matches!(own_frames(&hit), (names, false) if names.starts_with("leaf realigned main")),
        "{hit}"
    );
}

fn a_stack_that_ends_early_is_marked_and_has_no_junk(backend: &str) {
    let scratch = Scratch::default();
    let program = optimized(&scratch, &[]);
    let ran = script(&format!("--backend {backend}"), &program, "without_table");
    let hit = ran.says("no unwind table covers that code").json();
    assert_eq!(column(&hit["frames"], "name"), json!(["leaf", "without_table"]));
    assert_eq!(hit["stack_cut"], true);

    let by_frame_pointers = format!("--backend {backend} --unwind fp");
    let hit = script(&by_frame_pointers, &program, "signal").says("without frame pointers").json();
    assert_eq!(hit["stack_cut"], true);
    assert!(
        column(&hit["frames"], "binary").as_array().unwrap().iter().all(Json::is_string),
        "{hit}"
    );
    let hit = script(&by_frame_pointers, &build(&scratch, "frames"), "realigned").json();
    assert_eq!(own_frames(&hit).0, "leaf realigned main");
}

fn perf_says_what_cut_a_stack_short() {
    let scratch = Scratch::default();
    let program = optimized(&scratch, &[]);
    let short = script("--backend perf", &program, "large").says("raise --stack-size");
    assert_eq!(own_frames(&short.json()), ("leaf large".to_owned(), true));
    let whole = script("--backend perf --stack-size 64K", &program, "large");
    assert_eq!(own_frames(&whole.json()), ("leaf large main _start".to_owned(), false));

    let sparse = script("--backend perf --stack-size 64K", &program, "untouched");
    assert!(own_frames(&sparse.says("never touched").json()).1);

    let hidden =
        script("--backend perf -e ret:realigned", &program, "realigned").says("probe its entry");
    assert_eq!(own_frames(&hidden.json_lines()[0]), ("leaf realigned".to_owned(), true));
    let known = script("--backend perf -e fn:realigned,ret:realigned", &program, "realigned");
    assert_eq!(
        own_frames(&known.json_lines()[1]),
        ("leaf realigned main _start".to_owned(), false)
    );
}

fn a_dwarf_perf_data_is_unwound() {
    let scratch = Scratch::default();
    optimized(&scratch, &[]);
    let record =
        "record -N --no-bpf-event --call-graph dwarf,16384 -m 8M -e raw_syscalls:sys_enter -o data";
    let mut perf = stock_perf();
    perf.args(record.split(' '))
        .args(["./frames", "signal"])
        .current_dir(scratch.dir())
        .run()
        .exits(0);
    let mut script = Command::new(SDT_TRACE);
    script.args(["script", "--stack", "--format", "jsonl", "-i", "data", "-e"]);
    script.arg(format!("raw_syscalls:sys_enter if id == {}", libc::SYS_tgkill));
    let hit = script.current_dir(scratch.dir()).run().exits(0).json();
    assert_eq!(own_frames(&hit), ("main _start".to_owned(), false));
}

fn spans_and_hits_go_by_stack(backend: &str) {
    let scratch = Scratch::default();
    let saved = scratch.path("saved");
    let mut record =
        trace(&format!("record --stack --backend {backend} -e jobs:nap,jobs:awake -o"));
    record.arg(&saved).arg("--").arg(build(&scratch, "jobs")).run().exits(0);
    let run = |args: &str| trace(args).arg("-i").arg(&saved).run().exits(0);
    let delay = "delay -e jobs:nap -e jobs:awake";
    let report = run(&format!("{delay} --by @stack --worst 1 --format json")).json();
    let row = &report["rows"][0];
    assert_eq!([&row["stack"][0]["name"], &row["stack"][1]["name"]], ["doze", "main"]);
    assert_eq!(report["outliers"][0]["frames"], row["stack"]);
    let folded = run(&format!("{delay} --format folded")).stdout;
    assert!(folded.starts_with("_start;"), "{folded}");
    assert!(
        folded.ends_with(&format!(";main;doze;jobs:nap => jobs:awake {}\n", row["total_ns"])),
        "{folded}"
    );
    run(&format!("{delay} --stack")).says("(100.0%) in 1 span from jobs:nap\n    doze\n    main\n");
    run(&format!("{delay} --format html")).says(r#"title="doze: "#);
    run("count -e jobs:awake --stack").says("#1 doze < main").says("\n#1\n    doze\n    main\n");
}
