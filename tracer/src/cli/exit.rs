//! How both commands end: errors on standard error, and the exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::error::{Error, ErrorKind};

/// How a subcommand that did its job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Complete,
    Incomplete,
}

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic if nobody reads.
pub fn warn(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Reports `error` and gives status 2. A closed pipe, as after `| head`, is no failure.
pub fn fail(command: &str, error: &Error) -> ExitCode {
    if error.kind() == ErrorKind::ClosedPipe {
        return ExitCode::SUCCESS;
    }
    warn(format_args!("{command}: error: {error}"));
    ExitCode::from(2)
}
