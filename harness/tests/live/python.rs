//! Runs the Python package's tests, and the examples of the manual. `SDT_PYTHON` names another
//! interpreter than Debian's.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use sdt_test_support::{Need, Page, Run, Scratch, Tests, test, workspace};

use crate::{kv, python};

const PYTHON: &str = "/usr/bin/python3.11";
const PYTEST: &str = "/usr/lib/python3/dist-packages/pytest/__init__.py";
const PSYCOPG: &str = "/usr/lib/python3/dist-packages/psycopg2/__init__.py";
const POSTGRES: &str = "/usr/lib/postgresql/15/bin/postgres";

pub(crate) fn tests() -> impl Iterator<Item = Tests> {
    let files = ["calls", "deaths", "protocol"].map(|name| {
        Tests::one(format!("python::{name}"), move || {
            pytest(&package().join(format!("tests/test_{name}.py")));
        })
    });
    let others = [
        test!(python::it_works_from_unittest),
        test!(python::the_examples_of_the_manual_pass),
        test!(python::the_guide_works_from_top_to_bottom)
            .needs(Need::Namespaces)
            .needs(Need::Jump)
            .needs(Need::Program("git"))
            .needs(Need::Program("make")),
        test!(python::the_readme_s_live_test_passes),
        test!(python::postgresql_is_tested_without_root)
            .needs(Need::File(POSTGRES))
            .needs(Need::File(PSYCOPG)),
    ];
    let all = files.into_iter().chain(others);
    all.map(|it| it.needs(Need::SdtHeader).needs(Need::File(PYTHON)).needs(Need::File(PYTEST)))
}

/// The directory of both commands. Cargo builds `sdt-trace` only with the whole workspace's tests.
fn commands() -> PathBuf {
    let directory = Path::new(env!("CARGO_BIN_EXE_sdt-check")).with_file_name("");
    Need::File(directory.join("sdt-trace").display().to_string().leak()).require();
    directory
}

fn package() -> PathBuf {
    workspace().join("harness/python")
}

/// Python, behind `wrapper`. It writes only in `scratch`.
fn python(wrapper: &[&str], scratch: &Scratch, commands: &Path, package: &Path) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(env::var_os("SDT_PYTHON").unwrap_or(PYTHON.into())).arg("-B");
    command.env("PATH", format!("{}:/usr/bin:/bin", commands.display()));
    command.env("PYTHONPATH", package).env("TMPDIR", scratch.dir()).current_dir(scratch.dir());
    command
}

const PYTEST_ARGS: [&str; 7] = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-W", "error"];

fn pytest(file: &Path) {
    let scratch = Scratch::default();
    let mut command = python(&[], &scratch, &commands(), &package());
    command.args(PYTEST_ARGS).arg(file).run().exits(0);
}

fn it_works_from_unittest() {
    let scratch = Scratch::default();
    let mut command = python(&[], &scratch, &commands(), &package());
    command.args(["-m", "unittest", "discover", "-p", "test_unittest.py", "-s"]);
    command.arg(package().join("tests")).run().exits(0).says("Ran 1 test");
}

fn the_examples_of_the_manual_pass() {
    let scratch = Scratch::default();
    kv::build(&scratch);
    scratch.write("test_kv.py", Page::open("docs/live.md").blocks("python").join("\n\n"));
    let mut command = python(&[], &scratch, &commands(), &package());
    command.args(PYTEST_ARGS).arg("test_kv.py").run().exits(0).says("2 passed");
}

fn the_guide_works_from_top_to_bottom() {
    let scratch = Scratch::default();
    let mut command = python(&[], &scratch, &commands(), &package());
    command.arg(workspace().join("ci/follow")).arg(workspace().join("docs/guide.md"));
    command.current_dir(workspace()).env("HOME", scratch.dir()).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("EMAIL", "test@localhost").env_remove("SDT_STRICT");
    command.run().exits(0).says("followed");
}

fn the_readme_s_live_test_passes() {
    let scratch = Scratch::default();
    let readme = Page::open("README.md").section("Test through them");
    let mut command = python(&[], &scratch, &commands(), &package());
    let ran = command.arg("-c").arg(&readme.blocks("python")[0]).run().exits(0);
    assert_eq!(ran.stdout, readme.blocks("text")[0]);
}

fn postgresql_is_tested_without_root() {
    // `nobody` may be unable to reach the checkout.
    let scratch = Scratch::default();
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(package().join("sdt_tools")).arg(package().join("tests/test_postgres.py"));
    copy.arg(commands().join("sdt-trace")).arg(scratch.dir()).run().exits(0);
    let mut wrapper: &[&str] = &[];
    if nix::unistd::geteuid().is_root() {
        Command::new("chown").args(["-R", "65534"]).arg(scratch.dir()).run().exits(0);
        wrapper = &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    }
    let mut command = python(wrapper, &scratch, scratch.dir(), scratch.dir());
    command.args(PYTEST_ARGS).arg("test_postgres.py").run().exits(0).says("4 passed");
}
