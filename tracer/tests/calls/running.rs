//! Getting the hooks into a program, and what is said when that cannot work.

use std::path::Path;
use std::process::Command;

use sdt_test_support::{Need, Page, Run, Scratch, Tests, on_backends, test};

use crate::{SDT_TRACE, command, counts, fib, outline, program, sdt_trace, trace};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_static_program_is_refused_before_it_runs),
        test!(an_uninstrumented_program_is_named_as_such),
        test!(an_existing_preload_is_kept_through_a_shell_and_no_file_is_left),
        test!(a_program_that_closes_its_descriptors_is_still_traced).needs(Need::Program("bash")),
        test!(a_program_under_a_low_ulimit_is_traced),
        test!(a_stripped_program_shows_offsets),
        test!(flags_that_cannot_work_are_refused_with_a_remedy),
        test!(the_manual_s_commands_give_what_it_shows),
        on_backends!(function_probes_give_the_tree_of_the_hooks),
    ]
}

fn a_static_program_is_refused_before_it_runs() {
    let ran = trace("fast", &program("gcc", "fib.c", &["-static"]), &[]);
    assert_eq!(ran.exits(2).says("statically linked").stdout, "");
}

fn an_uninstrumented_program_is_named_as_such() {
    trace("verbose", Path::new("true"), &[])
        .exits(2)
        .says("not instrumented")
        .says("-finstrument-functions");
}

fn an_existing_preload_is_kept_through_a_shell_and_no_file_is_left() {
    let scratch = Scratch::default();
    let other = program("gcc", "plugin.c", &["-DNAME=one", "-shared", "-fPIC"]);
    let script = r#"grep -q "$1" /proc/self/maps && "$0" 5 && "$0" 5"#;
    let fib = fib().display().to_string();
    let other = other.display().to_string();
    let mut command = command("fast", &[], Path::new("sh"), &["-c", script, &fib, &other]);
    command.env("LD_PRELOAD", &other).env("TMPDIR", scratch.dir()).current_dir(scratch.dir());
    assert_eq!(counts(&command.run().exits(0).json())["fib"], 2 * 15);
    assert_eq!(scratch.dir().read_dir().unwrap().count(), 0);
}

fn a_program_that_closes_its_descriptors_is_still_traced() {
    let script = r#"for fd in {3..99}; do exec {fd}>&-; done; exec "$0" 5"#;
    let ran = trace("fast", Path::new("bash"), &["-c", script, fib().to_str().unwrap()]);
    assert_eq!(counts(&ran.exits(0).json())["fib"], 15);
}

fn a_program_under_a_low_ulimit_is_traced() {
    let script = r#""$0" 5; ulimit -v 100000; exec "$0" 6"#;
    let ran = trace("fast", Path::new("sh"), &["-c", script, fib().to_str().unwrap()]);
    let ran = ran.exits(0).says(r#""calls":25"#);
    assert_eq!(counts(&ran.json())["fib"], 15 + 25);
}

fn a_stripped_program_shows_offsets() {
    let report = trace("fast", &program("gcc", "fib.c", &["-s"]), &["5"]).exits(0).json();
    let counts = counts(&report);
    let (name, _) = counts.as_object().unwrap().iter().find(|(_, calls)| **calls == 15).unwrap();
    assert!(name.starts_with("fib") && name.contains("+0x"), "{name}");
}

fn flags_that_cannot_work_are_refused_with_a_remedy() {
    let scratch = Scratch::default();
    scratch.write("markers", r#"{"time":1,"event":"demo:begin"}"#);
    for (args, says) in [
        ("calls -- true", "--instrument fast"),
        ("calls -i markers", "it holds demo:begin"),
        ("calls -e demo:begin -i markers", "-e START -e END"),
        ("calls --instrument fast -p 1", "cannot be used with"),
        ("calls --depth 0 -i markers", "above 0"),
    ] {
        sdt_trace(&scratch, &args.split(' ').collect::<Vec<&str>>()).exits(2).says(says);
    }
}

fn function_probes_give_the_tree_of_the_hooks(backend: &str) {
    let fib = program("gcc", "fib.c", &["-O0"]);
    let mut probed = Command::new(SDT_TRACE);
    probed.args(["calls", "--format", "json", "--backend", backend]);
    probed.args(["-e", "fn:main,fn:fib", "-e", "ret:fib,ret:main", "--"]).arg(&fib).arg("6");
    let hooked = trace("fast", &fib, &["6"]).exits(0).json();
    assert_eq!(outline(&probed.run().exits(0).json()), outline(&hooked));
}

fn the_manual_s_commands_give_what_it_shows() {
    let page = Page::open("docs/calls.md");
    let scratch = Scratch::checkout();
    let run = |script: &String| scratch.shell(SDT_TRACE, script).run().exits(0).stdout;
    let printed: Vec<String> = page.blocks("sh").iter().map(run).collect();
    // The count and the name of each row. Times vary, and so does the mark of a short one.
    let rows = |text: &str| -> Vec<String> {
        let ends = |line: &str| {
            let calls: u64 = line.split_whitespace().next()?.parse().ok()?;
            Some(format!("{calls} {}", line.rsplit("s  ").next()?.trim_start_matches("!  ")))
        };
        text.lines().filter_map(ends).collect()
    };
    assert_eq!(rows(&printed[0]), rows(&page.blocks("text")[0]));
    assert_eq!(rows(&printed[1]), ["1 fib", "2   fib (recursive)", "3 fib"]);
    let last = rows(&printed[2]).pop().unwrap();
    assert_eq!(Vec::from_iter(last.split_whitespace()), ["15", "fib"]);
}
