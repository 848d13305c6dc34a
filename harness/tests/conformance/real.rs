//! The contracts for programs that we did not write.

use sdt_test_support::debian::LIBJVM;
use sdt_test_support::{Need, Run, Scratch, Tests, fixture, on_backends, test};

use crate::{codes, findings, run, sdt_check};

const PYTHON: &str = "/usr/bin/python3.11";
const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";
const RUBY: &str = "/usr/bin/ruby3.1";

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        on_backends!(postgresql_keeps_its_contract).needs(Need::File(POSTGRES)),
        on_backends!(libstdcxx_keeps_its_contract).needs(Need::Program("g++")),
        on_backends!(python_keeps_its_contract).needs(Need::File(PYTHON)),
        on_backends!(python_hardly_fires_function_entry).needs(Need::File(PYTHON)),
        on_backends!(ruby_keeps_its_contract).needs(Need::File(RUBY)),
        test!(init_says_what_function_entry_depends_on).needs(Need::File(PYTHON)),
        test!(the_markers_of_a_linked_library_are_found).needs(Need::File(RUBY)),
        test!(init_passes_on_large_and_untidy_files)
            .needs(Need::File(POSTGRES))
            .needs(Need::File(LIBJVM)),
    ]
}

fn postgresql_keeps_its_contract(backend: &str) {
    let ran = run(fixture("contracts/postgresql.toml"), backend).run().exits(0);
    assert_eq!(codes(&ran), "");
}

fn libstdcxx_keeps_its_contract(backend: &str) {
    assert_eq!(codes(&run(fixture("contracts/libstdc++.toml"), backend).run().exits(0)), "");
}

fn python_keeps_its_contract(backend: &str) {
    let ran = run(fixture("contracts/python3.11.toml"), backend).run().exits(0);
    assert_eq!(codes(&ran), "known-failure");
    ran.says("with only python:audit, python:function__entry armed");
}

fn ruby_keeps_its_contract(backend: &str) {
    assert_eq!(codes(&run(fixture("contracts/ruby3.1.toml"), backend).run().exits(0)), "");
}

fn init_says_what_function_entry_depends_on() {
    let mut init = sdt_check("init", PYTHON);
    let written = init.args(["--", PYTHON, "-I", "-S", "-c", "pass"]).run().exits(0).stdout;
    assert!(written.contains("\"python:function__entry depends on python:line"), "{written}");
    assert!(written.contains("alone = true\nxfail = { code = \"not-alone\""), "{written}");
    assert!(written.contains(r#"["arg1: str", "arg2: str", "arg3: i32"]"#), "{written}");
}

fn the_markers_of_a_linked_library_are_found() {
    let scratch = Scratch::default();
    let written = sdt_check("init", RUBY).run().exits(0).says("ruby:raise").stdout;
    sdt_check("run", scratch.write("init.toml", written)).run().exits(0);
    sdt_check("lint", RUBY).run().exits(1).says("no-markers");
    sdt_check("lint", RUBY).arg("--libs").run().exits(0).says("libruby");
    sdt_check("diff", RUBY).args(["--libs", RUBY]).run().exits(0);
    sdt_check("diff", RUBY).args(["--libs", "/bin/sh"]).run().exits(1).says("ruby:raise");
}

fn python_hardly_fires_function_entry(backend: &str) {
    let ran = run(fixture("contracts/python3.11-calls.toml"), backend).run().exits(1);
    assert_eq!(codes(&ran), "never-fired");
    let finding = findings(&ran).into_iter().find(crate::matters).unwrap();
    assert!(finding["message"].as_str().unwrap().contains("function__entry"));
    let markers = &ran.json()["reports"][0]["markers"];
    assert_eq!(markers[1]["checks"]["fired"], "passed");
    assert!(markers[0]["hits"].as_u64().unwrap() * 50 < markers[1]["hits"].as_u64().unwrap());
}

fn init_passes_on_large_and_untidy_files() {
    let scratch = Scratch::default();
    for file in [POSTGRES, LIBJVM] {
        let contract = scratch.write("init.toml", sdt_check("init", file).run().exits(0).stdout);
        sdt_check("run", contract).run().exits(0);
    }
    // `readelf -n` shows lwlock__wait__done as `-4@$0` at one site and `4@%r14d` at another.
    sdt_check("lint", POSTGRES).run().exits(0);
    // It shows `4@$-1` at one site of this marker, and `-4@` at another.
    sdt_check("lint", LIBJVM).run().exits(0).says("AttachCurrentThread__return passes a negative");
}
