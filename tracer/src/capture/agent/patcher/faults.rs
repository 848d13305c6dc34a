//! Keeps a fault in a trampoline from killing another thread.
//!
//! A bad pointer raises SIGSEGV or SIGBUS. If the faulting thread blocks that signal, the kernel
//! resets the process's handler. Until we restore it, a fault in any other thread is fatal.

use std::ffi::c_int;

use crate::arch::jump::Position;
use crate::capture::agent::report::Reporter;
use crate::capture::agent::thread::Task;
use crate::sys::ptrace::{Tracee, signal_bit};
use crate::sys::thread_stat;

pub(super) const BLOCKED: &str =
    "its thread blocks SIGSEGV or SIGBUS, whose handler a bad pointer would reset";

/// Whether a fault in this thread's trampoline could reset a handler that other threads need.
pub(super) fn endangers_others(task: &Task<'_>, reporter: &Reporter<'_>) -> bool {
    let mut fetches = reporter.objects.probes.iter().flat_map(|probe| &probe.fetches);
    if task.space.members.len() < 2
        || !fetches.any(|fetch| !fetch.wanted.is_scalar() || !fetch.offsets.is_empty())
    {
        return false;
    }
    let mask = task.tracee.mask().unwrap_or(0);
    let is_at_risk = |signal| mask & signal_bit(signal) != 0 && task.thread.actions.handles(signal);
    is_at_risk(libc::SIGSEGV) || is_at_risk(libc::SIGBUS)
}

/// Whether to delay a fault of the program itself, because a trampoline fault in another thread has
/// reset the handler of `signal`. If resumed without the signal, this thread just faults again.
pub(super) fn must_wait(task: &Task<'_>, signal: c_int) -> bool {
    // Check for a pending signal before checking for a stop, or we could miss a thread that stops
    // in between.
    let has_faulted = |other: &Tracee| {
        let is_pending = thread_stat::has_pending(other.0, signal);
        let Some(registers) = other.registers() else {
            return is_pending && thread_stat::is_runnable(other.0);
        };
        matches!(task.space.mappings.find(registers.pc()), Some((_, Position::BeforeCommit)))
            && (is_pending || other.signal_info().is_some_and(|info| info.si_signo == signal))
    };
    task.space.mappings.patches().next().is_some()
        && !thread_stat::catches(task.tracee.0, signal)
        && task.space.members.iter().filter(|other| **other != task.tracee).any(has_faulted)
}
