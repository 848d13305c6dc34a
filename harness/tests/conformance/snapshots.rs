//! `snapshot`.

use std::fs;
use std::os::unix::fs::symlink;

use sdt_test_support::{Run, Tests, on_backends, test};

use crate::{app, codes, run_text, words};

pub(crate) fn tests() -> Vec<Tests> {
    vec![
        test!(a_mismatch_shows_a_diff_and_proposes_a_file_that_insta_reads),
        test!(what_was_not_read_or_did_not_run_is_never_accepted),
        on_backends!(a_snapshot_holds_in_another_checkout),
        test!(where_picks_the_hits_that_have_its_argument),
        test!(accepting_writes_through_a_symlink),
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
    fs::write(&stored, format!("\u{feff}{}", first.replace('\n', " \r\n").trim_end())).unwrap();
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

fn a_snapshot_holds_in_another_checkout(backend: &str) {
    let [one, other] = [words::build(), words::build()];
    let steps = "k${SDT_CONTRACT_DIR}/in k${SDT_BINARY} c k=${out}/lib k/usr${SDT_CONTRACT_DIR}s";
    let keys = "snapshot = { path = 'a.snap', where.text.not.matches = '^/usr' }";
    let check = |scratch: &sdt_test_support::Scratch, out: &str| {
        fs::create_dir_all(scratch.path(out)).unwrap();
        let mut command = words::check(scratch, steps, keys, backend);
        command.arg(format!("-Dout={out}"));
        command
    };
    check(&one, "debug").arg("--accept").run().exits(0);
    let stored = fs::read_to_string(one.path("a.snap")).unwrap();
    let texts: Vec<&str> =
        stored.lines().filter_map(|it| it.strip_prefix("[1] t:key text=")).collect();
    assert_eq!(
        texts.join(" "),
        r#""${SDT_CONTRACT_DIR}/in" "${SDT_BINARY}" "${PWD}" "=${out}/lib""#
    );
    other.write("a.snap", &stored);
    check(&other, "release").run().exits(0);
    // A snapshot may also spell the directory out.
    let directory = fs::canonicalize(one.dir()).unwrap();
    one.write("a.snap", stored.replace("${SDT_CONTRACT_DIR}", directory.to_str().unwrap()));
    check(&one, "debug").run().exits(0);
}

fn where_picks_the_hits_that_have_its_argument() {
    let scratch = words::build();
    let keys = "snapshot = { path = 'a.snap', where.text.matches = 'app' }";
    words::check(&scratch, "klib s1 kapp.py", keys, "ptrace").arg("--accept").run().exits(0);
    let stored = fs::read_to_string(scratch.path("a.snap")).unwrap();
    let hits = "---\n[1] t:start n=1\n[1] t:key text=\"app.py\"\nexited with status 0\n";
    assert!(stored.ends_with(hits), "{stored}");
    words::check(&scratch, "s1 kapp.py kother", keys, "ptrace").run().exits(0);
    words::check(&scratch, "s1 kapp.rb", keys, "ptrace").run().exits(1);
    let mistyped = keys.replace("text", "txet");
    words::check(&scratch, "", &mistyped, "ptrace").run().exits(2).says("no argument `txet`");
}

fn accepting_writes_through_a_symlink() {
    let scratch = words::build();
    symlink(scratch.write("shared.snap", "old"), scratch.path("a.snap")).unwrap();
    words::check(&scratch, "s1", "snapshot = 'a.snap'", "ptrace").arg("--accept").run().exits(0);
    assert!(scratch.path("a.snap").is_symlink());
    assert!(fs::read_to_string(scratch.path("shared.snap")).unwrap().contains("t:start n=1"));
}
