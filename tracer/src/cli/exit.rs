//! Error messages and exit statuses, shared by `sdt-trace` and `sdt-check`.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use super::pipe::Interruptible;
use crate::error::{Error, ErrorKind};

/// The result of a subcommand that ran without an error. It decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Complete,
    Incomplete,
    Tripped,
}

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic if the write fails.
pub fn warn(line: impl std::fmt::Display) {
    let line = format!("{line}\n");
    let _ = match Interruptible::of(io::stderr().as_fd()) {
        Ok(mut stderr) => stderr.write_all(line.as_bytes()),
        Err(_) => io::stderr().write_all(line.as_bytes()),
    };
}

/// Reports `error` and returns status 2. A closed pipe, as after `| head`, silently returns 0.
pub fn fail(command: &str, error: &Error) -> ExitCode {
    if error.kind() == ErrorKind::ClosedPipe {
        return ExitCode::SUCCESS;
    }
    warn(format_args!("{command}: error: {error}"));
    ExitCode::from(2)
}
