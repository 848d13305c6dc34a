//! `snapshot`.

use std::fs;

use sdt_test_support::{Run, Tests, test};

use crate::{app, codes, run_text};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_mismatch_shows_a_diff_and_proposes_a_file_that_insta_reads),
        test!(what_was_not_read_or_did_not_run_is_never_accepted),
    ]
}

const SOURCE: &str = "int main(int argc, char **argv) { DTRACE_PROBE2(app, go, argc, 8L); }";

fn contract(args: &str, keys: &str) -> String {
    format!(
        "version = 1\nbinary = 'app'\nmarkers.'app:go'.args = [{args}]\n\
         [[scenario]]\nname = 'a: \"b\"'\nsnapshot = 'snapshots/go.snap'\n{keys}"
    )
}

fn a_mismatch_shows_a_diff_and_proposes_a_file_that_insta_reads() {
    let scratch = app(SOURCE, &[]);
    let check = |keys: &str| run_text(&scratch, &contract("'n', '_'", keys), "ptrace");
    let [stored, proposed] =
        ["snapshots/go.snap", "snapshots/go.snap.new"].map(|it| scratch.path(it));
    check("").run().exits(1).says("there is no snapshot");
    let snapshot = insta::Snapshot::from_file(&proposed).unwrap();
    assert_eq!(snapshot.metadata().expression(), Some("a: \"b\""));
    assert_eq!(
        snapshot.as_text().unwrap().to_string(),
        "[1] app:go n=1 arg2=8\nexited with status 0"
    );
    // As `cargo insta review` does.
    fs::rename(&proposed, &stored).unwrap();
    check("").run().exits(0);
    let first = fs::read_to_string(&stored).unwrap();
    check("args = ['x']").run().exits(1).says("-[1] app:go n=1").says("+[1] app:go n=2");
    assert!(proposed.exists() && fs::read_to_string(&stored).unwrap() == first);
    assert_eq!(codes(&check("args = ['x']").arg("--accept").run().exits(0)), "accepted");
    assert!(!proposed.exists());
    check("args = ['x']").run().exits(0);
    fs::write(&stored, format!("\u{feff}{}", first.replace('\n', "\r\n").trim_end())).unwrap();
    check("").run().exits(0);
}

fn what_was_not_read_or_did_not_run_is_never_accepted() {
    let scratch = app(SOURCE, &[]);
    let accept = |args: &str, keys: &str| {
        run_text(&scratch, &contract(args, keys), "ptrace").arg("--accept").run()
    };
    assert_eq!(codes(&accept("'n', 's: str'", "").exits(1)), "unreadable");
    accept("'n', '_'", "command = ['true']").exits(2).says("never loaded");
    accept("'n', '_'", "xfail = 'wrong today'").exits(0);
    assert!(!scratch.path("snapshots").exists());
}
