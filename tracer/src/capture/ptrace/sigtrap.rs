//! Keeps the program's own handling of SIGTRAP.
//!
//! When a thread that blocks or ignores SIGTRAP runs into a breakpoint, the kernel resets the
//! signal's action and unblocks it, before we get to see either. A marker inside a SIGTRAP handler
//! is enough. So we copy the action when we can, and put it back when it has plainly been reset.

use super::inject::Injector;
use super::space::Space;
use super::thread::{Action, Thread, bit};
use crate::arch::abi::RED_ZONE;
use crate::sys::ptrace::Backlog;

const DEFAULT: u64 = libc::SIG_DFL as u64;
const IGNORE: u64 = libc::SIG_IGN as u64;

/// What `exec` leaves of the action, given the signals that are ignored.
pub(super) fn after_exec(ignored: u64) -> Option<Action> {
    (ignored & bit(libc::SIGTRAP) != 0).then_some([IGNORE, 0, 0, 0])
}

/// Reads the action for `signal`, and replaces it with `new` if that is given.
pub(super) fn exchange(
    injector: &mut Injector<'_>,
    signal: libc::c_int,
    new: Option<Action>,
) -> Option<Action> {
    let memory = &injector.space.memory;
    let old = injector
        .tracee
        .registers()?
        .stack_pointer()
        .checked_sub(RED_ZONE + size_of::<Action>() as u64)?;
    let from = match new {
        Some(new) => memory.poke(old, new.map(u64::to_le_bytes).as_flattened()).then_some(old)?,
        None => 0,
    };
    injector.call(libc::SYS_rt_sigaction, [signal as u64, from, old, 8, 0, 0])?;
    let mut words = [[0; 8]; 4];
    let whole = memory.peek(old, words.as_flattened_mut()) == size_of::<Action>();
    whole.then(|| words.map(u64::from_le_bytes))
}

impl Thread {
    /// Whether the process has an action that we have no copy of, as of the last look.
    pub(super) fn has_unknown_action(&self) -> bool {
        self.handles(libc::SIGTRAP) && self.trap_action.get().is_none()
    }

    /// Copies the action. The thread must be stopped in its own code, with no signal to deliver.
    pub(super) fn copy_action(&self, space: &Space, backlog: &mut Backlog) {
        let action =
            exchange(&mut Injector { tracee: self.tracee, space, backlog }, libc::SIGTRAP, None);
        // If seccomp refuses `rt_sigaction`, assume the default action, so that we do not try
        // again.
        self.trap_action.set(Some(action.unwrap_or_default()));
    }

    /// At a breakpoint: puts back the SIGTRAP action and mask, which the kernel resets to deliver a
    /// blocked or ignored trap.
    pub(super) fn restore_action(&self, space: &Space, backlog: &mut Backlog) {
        if self.has_unknown_action() {
            return self.copy_action(space, backlog);
        }
        let Some(action) = self.trap_action.get().filter(|_| !self.handles(libc::SIGTRAP)) else {
            return;
        };
        self.trap_action.set(None);
        let Some((registers, mask)) = self.tracee.registers().zip(self.tracee.mask()) else {
            return;
        };
        let [handler, flags, ..] = action;
        let is_in_handler = self.trap_frame.is_some_and(|(slot, word)| {
            registers.stack_pointer() <= slot && space.memory.word(slot) == Some(word)
        });
        // If SIGILL is blocked, assume that all signals were, and so that the kernel reset the
        // action. Otherwise the program did.
        let was_blocked = is_in_handler || mask & bit(libc::SIGILL) != 0;
        let resets_itself = flags & u64::from(libc::SA_RESETHAND.cast_unsigned()) != 0;
        if handler == DEFAULT || (handler != IGNORE && !was_blocked) {
            return;
        }
        let mut injector = Injector { tracee: self.tracee, space, backlog };
        // The kernel changes only the handler.
        let is_reset = |now: Action| now[0] == DEFAULT && now[1..] == action[1..];
        if !(resets_itself && is_in_handler)
            && exchange(&mut injector, libc::SIGTRAP, None).is_some_and(is_reset)
            && exchange(&mut injector, libc::SIGTRAP, Some(action)).is_some()
        {
            self.trap_action.set(Some(action));
        }
        if was_blocked {
            self.tracee.set_mask(mask | bit(libc::SIGTRAP));
        }
    }
}
