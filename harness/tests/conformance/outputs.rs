//! No output of `sdt-check` lands on another file of the job.

use std::fs;
use std::os::unix::fs::symlink;

use sdt_test_support::{Run, Tests, test};

use crate::words::{self, HEAD, contract};
use crate::{SDT_CHECK, run_text};

pub(crate) fn tests() -> Vec<Tests> {
    vec![test!(a_report_replaces_no_input_by_any_name), test!(no_two_scenarios_share_a_snapshot)]
}

fn a_report_replaces_no_input_by_any_name() {
    let scratch = words::build();
    fs::copy(scratch.path("words"), scratch.path("lib")).unwrap();
    fs::copy(scratch.path("words"), scratch.path("other")).unwrap();
    scratch.write("p.d", "#include \"more.d\"");
    scratch.write("more.d", "provider t { probe start(int); };");
    scratch.write_executable("check.sh", "#!/bin/sh");
    for name in ["input", "option", "redirected", "a.snap", "tls.snap"] {
        scratch.write(name, "mine");
    }
    let ran_mark = scratch.path("ran");
    scratch.write(
        "c.toml",
        format!(
            "{HEAD}libraries = ['lib']\nprovider = 'p.d'\n[[scenario]]\nname = 'a'\n\
             setup = ['touch', {ran_mark:?}]\nargs = ['${{SDT_CONTRACT_DIR}}/input', '--conf=${{SDT_CONTRACT_DIR}}/option', \
             '-c', 'cat <\"$SDT_CONTRACT_DIR/redirected\"']\n\
             verify = ['./check.sh']\nsnapshot = 'a.snap'\n\
             [[scenario]]\nname = 'b'\nwhen = 'tls'\nsnapshot = 'tls.snap'"
        ),
    );
    let of_contract = "c.toml words lib p.d more.d a.snap tls.snap";
    for (command, inputs) in [
        ("run c.toml", &*format!("{of_contract} input option redirected check.sh")),
        ("docs c.toml", of_contract),
        ("docs c.toml --binary other", "other"),
        ("docs c.toml --format bpftrace", "lib"),
        ("lint words lib", "lib"),
        ("diff words lib", "words lib"),
    ] {
        for input in inputs.split(' ') {
            let before = fs::read(scratch.path(input)).unwrap();
            let links = format!("ln -sf {input} soft; ln -f {input} hard");
            for name in [&format!("./{input}"), "soft", "hard"] {
                let line = format!("{links}; sdt-check {command} -o {name}");
                scratch.shell(SDT_CHECK, &line).run().exits(2).says("would replace");
                assert_eq!(fs::read(scratch.path(input)).unwrap(), before, "{line}");
            }
        }
    }
    scratch
        .shell(SDT_CHECK, "sdt-check run c.toml -o a.snap.new")
        .run()
        .exits(2)
        .says("would replace");
    assert!(!ran_mark.exists());
}

fn no_two_scenarios_share_a_snapshot() {
    let scratch = words::build();
    symlink("a.snap", scratch.path("link.snap")).unwrap();
    for name in ["a.snap", "./a.snap", "link.snap", "${SDT_CONTRACT_DIR}/a.snap"] {
        let first = contract("s1", "snapshot = 'a.snap'");
        let text = format!("{first}[[scenario]]\nname = 'b'\nsnapshot = '{name}'");
        let ran = run_text(&scratch, &text, "ptrace").arg("--accept").run();
        ran.exits(2).says("a snapshot of its own");
        let other = scratch.write("d.toml", contract("d1", &format!("snapshot = '{name}'")));
        let ran = run_text(&scratch, &first, "ptrace").arg(other).arg("--accept").run();
        ran.exits(2).says("a snapshot of its own");
    }
    assert!(!scratch.path("a.snap").exists());
}
