//! New threads and their parents, until ptrace has reported both. Either can come first.

use super::thread::Thread;
use crate::sys::ptrace::{Stop, Tracee};
use crate::units::Nanos;

/// A thread that was killed inside a successful fork, perhaps before PTRACE_EVENT_FORK.
pub(super) struct KilledParent {
    pub(super) thread: Thread,
    pub(super) flags: u64,
    /// The child's id in the parent's PID namespace.
    pub(super) child: u32,
    pub(super) since: Nanos,
}

#[derive(Default)]
pub(super) struct PendingChildren {
    /// New threads whose first stop came before their parent's PTRACE_EVENT_FORK.
    pub(super) waiting: Vec<(Tracee, Stop)>,
    pub(super) killed: Vec<KilledParent>,
}
