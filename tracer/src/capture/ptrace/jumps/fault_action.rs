//! Keeps the program's own handling of SIGSEGV and SIGBUS.
//!
//! A trampoline faults on a bad pointer. If its thread blocks or ignores the signal, the kernel
//! resets the action and unblocks it, as `sigtrap.rs` describes for traps. So each thread's first
//! hit copies the actions, and such a fault puts them back.

use std::ffi::c_int;

use crate::capture::ptrace::inject::{self, Injector};
use crate::capture::ptrace::output::Output;
use crate::capture::ptrace::sigtrap::exchange;
use crate::capture::ptrace::space::Space;
use crate::capture::ptrace::thread::{Action, Thread, bit};
use crate::sys::ptrace::Backlog;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

impl Thread {
    /// As of the last look at its `stat` file.
    pub(super) fn copy_fault_actions(&mut self, space: &Space, backlog: &mut Backlog) {
        let is_allowed =
            SIGNALS.iter().any(|&signal| self.handles(signal)) && inject::is_allowed(self.tracee);
        let mut injector = Injector { tracee: self.tracee, space, backlog };
        self.fault_actions = SIGNALS.map(|signal| {
            (is_allowed && self.handles(signal)).then(|| exchange(&mut injector, signal, None))?
        });
    }

    /// After a trampoline's fault with `signal`.
    pub(super) fn restore_fault_action(
        &mut self,
        signal: c_int,
        space: &Space,
        backlog: &mut Backlog,
        out: &mut Output<'_>,
    ) {
        let Some(at) = SIGNALS.iter().position(|&it| it == signal) else { return };
        if self.handles(signal) {
            return self.copy_fault_actions(space, backlog);
        }
        let Some(mask) = self.tracee.mask() else { return };
        let mut injector = Injector { tracee: self.tracee, space, backlog };
        let now = inject::is_allowed(self.tracee)
            .then(|| exchange(&mut injector, signal, None))
            .flatten();
        // If SIGILL is blocked, assume that all signals were.
        let mut was_blocked = mask & bit(libc::SIGILL) != 0;
        let resets_itself =
            |[_, flags, ..]: Action| flags & u64::from(libc::SA_RESETHAND.cast_unsigned()) != 0;
        match (self.fault_actions[at], now) {
            // The kernel changes only the handler.
            (Some(copy), Some(now)) if copy[1..] == now[1..] && !resets_itself(copy) => {
                exchange(&mut injector, signal, Some(copy));
                was_blocked |= copy[0] != libc::SIG_IGN as u64;
                out.note("reading a bad pointer reset a process's action for SIGSEGV or SIGBUS, and the last one that we saw was put back");
            }
            // A program that has never set an action has no flags either.
            (None, None | Some([_, 0, 0, 0])) => {}
            _ => out.gap("reading a bad pointer may have reset a process's action for SIGSEGV or SIGBUS; use --backend ptrace"),
        }
        if was_blocked {
            self.tracee.set_mask(mask | bit(signal));
        }
    }
}
