//! A rule passes only on a run that proves it.

use sdt_test_support::{Ran, Run, Scratch, Tests, on_backends, test};

use crate::{app, codes, objcopy, run, sdt_check};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(a_count_of_zero_needs_the_file_to_have_run_to_its_end),
        test!(a_value_that_its_argument_cannot_hold_is_an_error),
        test!(a_library_that_is_loaded_from_a_memfd_is_checked),
        test!(notes_reach_junit),
        test!(lint_knows_a_debug_file),
    ]
}

/// With `quiet` it fires nothing. With `daemon` it would fire in a child, after ten seconds.
const APP: &str = r#"#include <unistd.h>
    int main(int count, char **words) {
        if (count > 1 && (*words[1] == 'q' || fork())) return 0;
        if (count > 1) sleep(10);
        DTRACE_PROBE2(app, error, -1, "ab");
    }"#;

fn check(scratch: &Scratch, backend: &str, args: &str, scenario: &str) -> Ran {
    let contract = format!(
        "version = 1\nbinary = 'app'\nmarkers.'app:error'.args = {args}\n[[scenario]]\nname = 'a'\n{scenario}"
    );
    run(scratch.write("c.toml", contract), backend).run()
}

fn a_count_of_zero_needs_the_file_to_have_run_to_its_end(backend: &str) {
    let scratch = app(APP, &[]);
    let never = |line: &str| {
        let scenario = format!(
            "command = ['sh', '-c', '{line}']\nexpect = [{{ marker = 'app:error', count = 0 }}]"
        );
        check(&scratch, backend, "['code: i32', 'text: str']", &scenario)
    };
    assert_eq!(codes(&never("$SDT_BINARY quiet").exits(0)), "");
    assert_eq!(codes(&never("sleep 10 & $SDT_BINARY quiet").exits(0)), "");
    never("true").exits(2).says("the command never loaded");
    never("$SDT_BINARY daemon").exits(2).says("outlived the command");
    for line in ["cp $SDT_BINARY x && ./x", "cp $SDT_BINARY x && ./x && $SDT_BINARY quiet"] {
        assert_eq!(codes(&never(line).exits(2)), "incomplete");
    }
}

fn a_value_that_its_argument_cannot_hold_is_an_error() {
    let scratch = app(APP, &[]);
    let with = |args: &str, filter: &str| {
        let scenario =
            format!("expect = [{{ marker = 'app:error', where = {{ {filter} }}, count = 0 }}]");
        check(&scratch, "ptrace", args, &scenario)
    };
    let typed = "['code: i32', 'text: bytes[2]']";
    for filter in [
        "code = 0xffffffff",
        "code = 1.5",
        "code = { one_of = [1, 2147483648] }",
        "code = { min = 2147483648 }",
        "text = 'ab'",
        "text = '61 62'",
        "'@tid' = -1",
    ] {
        with(typed, filter).exits(2).says("c.toml:6:").says("is never");
    }
    with("['code', 'text']", "code = 0xffffffff").exits(2).says("of type i32 is never");
    with(typed, "code = -2147483648, text = '6A62'").exits(0);
}

fn a_library_that_is_loaded_from_a_memfd_is_checked() {
    let scratch = Scratch::default();
    scratch.compile("gcc", "c/complete/steps.c", &["-pthread"], "app");
    scratch.compile("gcc", "c/complete/steps.c", &["-DPLUGIN", "-shared", "-fPIC"], "plugin.so");
    let contract = "version = 1\nbinary = 'app'\nlibraries = ['plugin.so']\nmarkers.'app:resolve' = {}\n\
        [[scenario]]\nname = 'a'\nsetup = ['cp', '${SDT_CONTRACT_DIR}/plugin.so', '.']\nargs = ['m']\n\
        expect = [{ marker = 'app:resolve', count = 1 }]";
    assert_eq!(codes(&run(scratch.write("c.toml", contract), "auto").run().exits(0)), "");
}

fn notes_reach_junit() {
    let scratch = app(APP, &[]);
    check(&scratch, "ptrace", "['code', 'text']", "args = ['daemon']");
    let junit = sdt_check("run", scratch.path("c.toml")).args(["--format", "junit"]).run();
    let document = roxmltree::Document::parse(&junit.stdout).unwrap();
    let mut output = document.descendants().filter(|it| it.has_tag_name("system-out"));
    assert!(output.any(|it| it.text().unwrap().contains("note: stopped 1 descendant")));
}

fn lint_knows_a_debug_file() {
    let scratch = app(APP, &["-g"]);
    objcopy("--only-keep-debug", &scratch.path("app"), &scratch.path("app.debug"));
    sdt_check("lint", scratch.path("app.debug")).run().exits(2).says("is a debug file");
}
