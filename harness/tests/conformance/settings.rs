//! Variables, flavours, known failures, skips, and rules with values.

use std::fs;

use sdt_harness::{Backend, Checker};
use sdt_test_support::{Run, Scratch, Tests, test};

use crate::{app, codes, codes_of, run, run_text};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_variable_works_in_paths_commands_and_expected_text),
        test!(the_contracts_directory_is_the_same_however_it_is_named),
        test!(a_flavour_adds_and_removes_checks_and_says_so),
        test!(known_failures_and_skips_never_hide_what_was_not_judged),
        test!(orders_pairs_and_windows_go_by_values),
    ]
}

/// It fires `app:word` with each of its arguments, and `app:end` after one that ends in a dot.
fn echo() -> Scratch {
    let source = "#include <string.h>\nint main(int argc, char **argv) { for (int n = 1; n < argc; n++) { \
        DTRACE_PROBE2(app, word, argv[n], n); if (strchr(argv[n], '.')) DTRACE_PROBE1(app, end, n); } }";
    app(source, &[])
}

const MARKERS: &str = "[markers]\n'app:word'.args = ['text: str', 'n']\n'app:end'.args = ['n']\n";

fn a_variable_works_in_paths_commands_and_expected_text() {
    let scratch = echo();
    fs::create_dir(scratch.path("tests")).unwrap();
    let contract = scratch.write(
        "tests/c.toml",
        format!(
            "version = 1\nbinary = '${{out}}/app'\n{MARKERS}[[scenario]]\nname = 'a'\n\
             command = ['sh', '-c', 'X=x; exec \"$0\" \"$1\" ${{X}} \"$0\"', '${{out}}/app', '${{word}}']\n\
             expect = [{{ marker = 'app:word', where.text = '${{word}}', count = 1 }},\n\
             {{ marker = 'app:word', where.text.matches = '^(${{word}}|x)$', count = 2 }},\n\
             {{ marker = 'app:word', where.text = '${{SDT_BINARY}}', count = 1 }}]"
        ),
    );
    let check =
        |flags: &[&str]| run(&contract, "ptrace").args(flags).current_dir(scratch.dir()).run();
    assert_eq!(codes(&check(&["-D", "out=.", "-Dword=a+(b"]).exits(0)), "");
    check(&["-Dword=a"]).exits(2).says("pass -D out=VALUE");
    check(&["-Dout=."]).exits(2).says("${word} has no value");
    let checker = Checker::new(&contract).backend(Backend::Ptrace).define("word", "a");
    assert!(checker.define("out", scratch.dir()).run().unwrap().holds());
}

fn the_contracts_directory_is_the_same_however_it_is_named() {
    let scratch = echo();
    let directory = fs::canonicalize(scratch.dir()).unwrap();
    let scenario = format!(
        "command = ['printenv', 'SDT_CONTRACT_DIR']\nstdout = \"{}\\n\"",
        directory.display()
    );
    scratch.write(
        "c.toml",
        format!("version = 1\nbinary = 'app'\n{MARKERS}[[scenario]]\nname = 'a'\n{scenario}"),
    );
    for name in ["c.toml", "./c.toml"] {
        run(name, "ptrace").current_dir(&directory).run().exits(0);
    }
}

fn a_flavour_adds_and_removes_checks_and_says_so() {
    let scratch = echo();
    let contract = format!(
        "version = 1\nbinary = 'app'\n{MARKERS}'app:tls'.when = ['tls', '!tiny']\n\
         [[scenario]]\nname = 'always'\nexpect = [{{ marker = 'app:tls' }}, {{ marker = 'app:end', when = 'end' }}]\n\
         [[scenario]]\nname = 'tiny'\nwhen = 'tiny'\nexit = 1"
    );
    let check = |flags: &[&str]| run_text(&scratch, &contract, "ptrace").args(flags).run();
    check(&[]).exits(0).says("left out for `when` tls, !tiny: 1 marker, 1 rule");
    assert_eq!(codes(&check(&["--flavor=tls"]).exits(1)), "missing");
    assert_eq!(codes(&check(&["--flavor=tls,tiny"]).exits(1)), "wrong-exit");
    assert_eq!(codes(&check(&["--flavor=end"]).exits(1)), "never-fired");
    check(&["--flavor=tsl"]).exits(2).says("did you mean `tls`?");
    check(&["--scenario=tiny"]).exits(2).says("is for another flavour");
}

/// Checks the codes and the verdict of a scenario with each of these keys.
fn assert_scenarios(cases: &[(&str, &str, &str)]) {
    let scratch = echo();
    let mut contract = format!("version = 1\nbinary = 'app'\n{MARKERS}");
    for (at, (keys, ..)) in cases.iter().enumerate() {
        contract += &format!("[[scenario]]\nname = '{at}'\n{keys}\n");
    }
    let ran = run_text(&scratch, &contract, "ptrace").run();
    assert_eq!(ran.stderr, "");
    for (at, &(keys, codes, verdict)) in cases.iter().enumerate() {
        assert_eq!(codes_of(&ran, &at.to_string()), codes, "{keys}");
        let section = &ran.json()["reports"][0]["sections"][at + 1];
        let is_unisolated = section["run"]["isolated"] == false && section["verdict"] == "skipped";
        assert!(section["verdict"] == verdict || is_unisolated, "{keys}: {section}");
    }
}

fn known_failures_and_skips_never_hide_what_was_not_judged() {
    assert_scenarios(&[
        ("xfail = 'r'\nexpect = [{ marker = 'app:end', args.n = 1 }]", "known-failure", "warning"),
        ("xfail = 'r'", "unexpected-pass", "failed"),
        ("xfail = 'r'\ncommand = ['./none']", "cannot-run", "inconclusive"),
        (
            "command = ['true']\nexpect = [{ marker = 'app:end', count = 0, xfail = 'r' }]",
            "incomplete",
            "inconclusive",
        ),
        (
            "exit = 1\nexpect = [{ marker = 'app:end', xfail = 'r' }]",
            "known-failure wrong-exit",
            "failed",
        ),
        (
            "skip_exit = 77\ncommand = ['sh', '-c', 'exit 77']\nexpect = [{ marker = 'app:end' }]",
            "skip-exit",
            "skipped",
        ),
        ("skip_exit = 77\nsetup = ['sh', '-c', 'exit 77']\nxfail = 'r'", "skip-exit", "skipped"),
        ("skip_exit = 77\ncommand = ['false']", "wrong-exit", "failed"),
        ("command = ['true']\nverify = ['true']", "", "inconclusive"),
        (
            "args = ['a']\nverify = ['grep', '-q', '\"event\":\"app:word\".*\"text\":\"a\",\"n\":1']",
            "",
            "passed",
        ),
        ("args = ['a']\nverify = ['./none']", "cannot-run", "inconclusive"),
    ]);
}

fn orders_pairs_and_windows_go_by_values() {
    let word = |text: &str| format!("{{ marker = 'app:word', args.text = '{text}' }}");
    let [a, b, c] = ["a", "b", "c."].map(word);
    let args = "args = ['a', 'x', 'b', 'a', 'c.']";
    let pair = "start = 'app:word', end = 'app:end', key = 'n'";
    assert_scenarios(&[
        (&format!("{args}\norder = [{{ markers = [{a}, {b}, 'app:end'] }}]"), "", "passed"),
        (&format!("{args}\norder = [{{ markers = [{b}, {a}] }}]"), "wrong-order", "failed"),
        (
            &format!("{args}\norder = [{{ markers = [{a}, {b}, {a}, {c}], exact = true }}]"),
            "wrong-order",
            "failed",
        ),
        (
            &format!("{args}\nfrom = {b}\norder = [{{ markers = [{a}, {c}], exact = true }}]"),
            "",
            "passed",
        ),
        (
            &format!(
                "{args}\nfrom = {a}\nuntil = {a}\nexpect = [{{ marker = 'app:word', count = 2 }}]"
            ),
            "",
            "passed",
        ),
        (
            &format!(
                "{args}\nfrom = {c}\nuntil = {a}\nexpect = [{{ marker = 'app:word', count = 0 }}]"
            ),
            "no-window",
            "failed",
        ),
        (&format!("{args}\npair = [{{ {pair} }}]"), "unpaired-start", "failed"),
        (&format!("{args}\npair = [{{ {pair}, where.n.min = 5 }}]"), "", "passed"),
        (&format!("{args}\npair = [{{ {pair}, where.text = 'c.' }}]"), "", "passed"),
        (&format!("{args}\npair = [{{ {pair}, where.text = 'b' }}]"), "unpaired-start", "failed"),
    ]);
}
