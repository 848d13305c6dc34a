//! Whether the program under test failed. If so, its spans are not those of a whole run.

use crate::event::Status;

/// Whether the command failed. `stopped` says that we ended it, and then only a crash counts.
pub(crate) fn command_failed(status: Option<Status>, stopped: bool) -> bool {
    match status {
        None | Some(Status::Exited(0)) => false,
        Some(Status::Killed(signal)) if is_crash(signal) => true,
        Some(_) => !stopped,
    }
}

/// Whether a death by this signal is the process's own fault. Others, such as SIGTERM and SIGPIPE,
/// are how a command ends its helpers.
pub(super) fn is_crash(signal: i32) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    matches!(signal, SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGSYS | SIGTRAP)
}
