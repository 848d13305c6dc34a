//! A workload in another process: each line on its input is a number of iterations, and is answered
//! by a line with the nanoseconds they took.
//!
//! That is how a workload runs under `sdt-trace` and callgrind, and how `ci/bench-evloop` makes
//! two take turns.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::Workload;

pub(crate) fn serve(mut workload: Workload) {
    for line in std::io::stdin().lines() {
        let iterations =
            line.ok().and_then(|line| line.parse().ok()).expect("a number of iterations");
        println!("{}", workload(iterations).as_nanos());
    }
}

/// An `sdt-trace` that can record this program with the jump back end.
pub(crate) struct Tracer(PathBuf);

impl Tracer {
    /// Uses the tracer that `$SDT_TRACE` names, or else builds the one in this workspace.
    pub(crate) fn find() -> Result<Self, String> {
        let tracer =
            Self(std::env::var_os("SDT_TRACE").map_or_else(build, |path| Ok(path.into()))?);
        let scratch = TempDir::new().map_err(|error| error.to_string())?;
        let trial = tracer.record(scratch.path(), "markers/evloop/1/1").output();
        match trial.map_err(|error| format!("cannot run {}: {error}", tracer.0.display()))? {
            trial if trial.status.success() => Ok(tracer),
            trial => Err(String::from_utf8_lossy(&trial.stderr).trim().to_owned()),
        }
    }

    fn record(&self, scratch: &Path, name: &str) -> Command {
        let mut command = Command::new(&self.0);
        command
            .args(["record", "--backend", "jump", "-e", "libev:*", "-o"])
            .arg(scratch.join("trace"));
        command.arg("--").arg(this_program()).args(["--serve", name]);
        command
    }

    /// The workload `name`, with all of the loop's markers recorded.
    pub(crate) fn trace(&self, name: &str) -> Workload {
        let scratch = TempDir::new().expect("a scratch directory");
        let child =
            self.record(scratch.path(), name).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut traced = Traced { child: child.expect("it ran before"), _scratch: scratch };
        // Run once now, so that criterion does not time the tracer's start-up as an iteration.
        traced.run(1);
        Box::new(move |iterations| traced.run(iterations))
    }
}

fn this_program() -> PathBuf {
    std::env::current_exe().expect("/proc is mounted")
}

fn build() -> Result<PathBuf, String> {
    let status = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--release", "--package", "sdt-tracer", "--bin", "sdt-trace"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .status();
    if !status.is_ok_and(|status| status.success()) {
        return Err("sdt-trace did not build; set SDT_TRACE to its path".into());
    }
    // This program is in `target/release/deps`, and cargo puts `sdt-trace` one level up.
    Ok(this_program().with_file_name("../sdt-trace"))
}

struct Traced {
    child: Child,
    _scratch: TempDir,
}

impl Traced {
    fn run(&mut self, iterations: u64) -> Duration {
        writeln!(self.child.stdin.as_ref().unwrap(), "{iterations}")
            .expect("the workload is running");
        let mut answer = String::new();
        BufReader::new(self.child.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        Duration::from_nanos(answer.trim().parse().expect("the workload answers"))
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        // `wait` closes the child's standard input, which makes the workload exit.
        if !self.child.wait().is_ok_and(|status| status.success()) {
            eprintln!("warning: the recording is incomplete, so the traced time is too low");
        }
    }
}
