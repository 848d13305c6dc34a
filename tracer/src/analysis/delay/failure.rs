//! Decides whether the traced program failed. If it did, its spans may cover only part of a run.

use crate::event::Status;

pub(crate) const KILLED_IN_SPAN: &str = "a traced process was killed by SIGKILL inside a span";

/// Whether the command failed. If we ended it ourselves (`stopped`), only a crash is a failure.
pub(crate) fn command_failed(status: Option<Status>, stopped: bool) -> bool {
    match status {
        None | Some(Status::Exited(0)) => false,
        Some(Status::Killed(signal)) if is_crash(signal) => true,
        Some(_) => !stopped,
    }
}

/// Whether death by this signal is a crash. Signals such as SIGTERM and SIGPIPE are not, since
/// commands use them to end their helper processes.
pub(super) fn is_crash(signal: i32) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(signal, SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGSYS | SIGTRAP)
}
