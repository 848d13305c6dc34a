//! Programs that do more than call and return. Each expected tree is read off the source.

use sdt_test_support::{Need, Tests, test};
use serde_json::Value as Json;

use crate::{MODES, counts, hard, outline, paths, program, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(frames_left_by_longjmp_or_exit_are_marked_and_have_no_time)
            .needs(Need::Program("clang")),
        test!(frames_left_by_a_throw_are_marked_and_the_depth_recovers)
            .needs(Need::Program("clang++")),
        test!(a_throw_out_of_inlined_code_is_reported_as_doubtful).needs(Need::Program("clang++")),
        test!(fork_vfork_exec_and_a_crash_lose_and_repeat_nothing),
        test!(a_library_at_an_unloaded_ones_address_has_its_own_names),
        test!(hooks_work_in_signal_handlers_and_malloc_and_keep_errno),
        test!(a_handler_on_its_own_stack_can_jump_out_of_a_hook),
        test!(fast_mode_points_to_verbose_where_it_cannot_recover_the_depth),
    ]
}

fn frames_left_by_longjmp_or_exit_are_marked_and_have_no_time() {
    let expected = [
        "main 1 !1",
        "main/jumps 1 !1",
        "main/jumps/after 1",
        "main/jumps/climb 1",
        "main/jumps/climb/climb 1",
        "main/jumps/climb/climb/climb 1 !1",
        "main/jumps/climb/climb/climb/climb 1 !1",
        "main/jumps/dive 2 !2",
        "main/jumps/dive/dive 2 !2",
        "main/jumps/quit 1 !1",
    ];
    for hard in [hard(), program("clang", "hard.c", &["-O0"])] {
        for mode in MODES {
            let ran = trace(mode, &hard, &["jumps"]).exits(1).says("exited with status 3");
            let report = ran.says("self time of climb, jumps may be too low").json();
            assert_eq!(outline(&report), expected, "{mode}");
            for row in paths(&report).values() {
                assert_eq!(row["total_ns"].is_null(), row["unfinished"] != 0, "{row}");
            }
        }
    }
}

fn frames_left_by_a_throw_are_marked_and_the_depth_recovers() {
    let with_clang = [
        "main 1",
        "main/after 1",
        "main/catcher 1",
        "main/catcher/after 1",
        "main/catcher/middle 3 !3",
        "main/catcher/middle/Guard::~Guard 3",
        "main/catcher/middle/Guard::~Guard/tidy 3",
        "main/catcher/middle/thrower 3 !3",
        "main/dispatcher 1",
        "main/dispatcher/thrower 1 !1",
        "main/dispatcher/tidy 1",
        "main/dispatcher/twin 1 !1",
    ];
    // gcc calls the exit hook while it unwinds.
    let with_gcc = with_clang.map(|line| line.split(" !").next().unwrap());
    let builds =
        [("clang++", "-O0", with_clang), ("clang++", "-O2", with_clang), ("g++", "-O2", with_gcc)];
    for (compiler, level, expected) in builds {
        for mode in MODES {
            let ran = trace(mode, &program(compiler, "throws.cc", &[level]), &[]);
            let report = if compiler == "g++" {
                ran.exits(0).json()
            } else {
                ran.exits(1).says("self time of catcher, dispatcher, middle may be").json()
            };
            assert_eq!(outline(&report), expected, "{compiler} {level} {mode}");
        }
    }
}

fn a_throw_out_of_inlined_code_is_reported_as_doubtful() {
    let ran = trace("fast", &program("clang++", "throws.cc", &["-O2"]), &["inlined"]);
    ran.exits(1).says("left inlined code (inlined)").says("-finstrument-functions-after-inlining");
}

fn fork_vfork_exec_and_a_crash_lose_and_repeat_nothing() {
    let expected = [
        "main 3 !3",
        "main/crash 2 !2",
        "main/crash/leaf 800",
        "main/forks 1 !1",
        "main/forks/after 1",
        "main/forks/in_child 1",
        "main/forks/in_child/leaf 100",
        "main/forks/in_raw_child 1",
        "main/forks/in_raw_child/leaf 200",
        "main/forks/in_vfork_child 1 !1",
        "main/forks/in_vfork_child/leaf 300",
        "main/forks/leaf 10",
        "main/forks/spawn 1",
    ];
    for mode in MODES {
        let report = trace(mode, &hard(), &["forks"]).exits(1).says("killed by SIGSEGV").json();
        assert_eq!(outline(&report), expected, "{mode}");
    }
}

fn a_library_at_an_unloaded_ones_address_has_its_own_names() {
    let [one, two] = ["-DNAME=one", "-DNAME=two"]
        .map(|name| program("gcc", "plugin.c", &[name, "-shared", "-fPIC"]).display().to_string());
    for mode in MODES {
        let lines = trace(mode, &hard(), &["reloads", &one, &two, &one]).exits(0).json_lines();
        assert_eq!(lines[0]["address"], lines[1]["address"], "the address was not used again");
        let counts = counts(&lines[3]);
        assert_eq!([&counts["one"], &counts["two"]], [2, 1], "{mode}");
    }
}

fn hooks_work_in_signal_handlers_and_malloc_and_keep_errno() {
    // Without the C library's restartable sequences, the hooks register their own.
    for (mode, rseq) in [("fast", 1), ("fast", 0), ("verbose", 1)] {
        let buffer = if mode == "fast" { "1" } else { "256M" };
        let mut command = crate::command(mode, &["-m", buffer], &hard(), &["signals"]);
        let ran = sdt_test_support::Run::run(
            command.env("GLIBC_TUNABLES", format!("glibc.pthread.rseq={rseq}")),
        );
        let [own, report] = ran.exits(0).json_lines().try_into().unwrap();
        assert_eq!(own["spoilt"], 0);
        for name in ["roomy", "in_handler", "malloc"] {
            assert_eq!(counts(&report)[name], own[name], "{mode} {name}");
        }
        assert!(paths(&report).values().all(|row| row["unfinished"] == 0), "{report}");
    }
}

fn a_handler_on_its_own_stack_can_jump_out_of_a_hook() {
    // If a signal comes before any hook has seen the last jump, the gap names `leaf` as well.
    let report = trace("fast", &hard(), &["escapes"]).exits(1).says("spin may be too low").json();
    let paths = paths(&report);
    let calls = |path: &str| paths.get(path).and_then(|row| row["calls"].as_u64()).unwrap_or(0);
    assert_eq!(calls("main/escapes/spin/escaper") + calls("main/escapes/spin/leaf/escaper"), 50);
    assert_eq!(calls("main/escapes/spin/after"), 1);
    assert_eq!(paths["main/escapes/spin"]["unfinished"], 0);
}

fn fast_mode_points_to_verbose_where_it_cannot_recover_the_depth() {
    let [fast, verbose] = MODES.map(|mode| trace(mode, &hard(), &["switches"]).exits(1));
    let fast = fast.says("cannot recover the depth").says("--instrument verbose");
    assert_eq!(fast.json()["complete"], Json::Bool(false));
    verbose.says("they left coroutine, ");
}
