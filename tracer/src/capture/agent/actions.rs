//! Restores the signal actions that the kernel resets because of our traps and faults.
//!
//! If an instruction raises a signal that its thread blocks or ignores, the kernel resets the
//! signal's handler and unblocks it, before the tracer sees anything. Our traps raise SIGTRAP, and
//! a trampoline raises SIGSEGV or SIGBUS at a bad pointer. So we save the actions of these signals
//! when we can, and restore an action when it has clearly been reset.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;

use super::inject::Injector;
use super::output::Output;
use crate::arch::{Registers, abi};
use crate::sys::ptrace::signal_bit;

const DEFAULT: u64 = libc::SIG_DFL as u64;
const IGNORE: u64 = libc::SIG_IGN as u64;
const FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

impl Action {
    /// This action after the kernel resets it to the default, which changes only the handler.
    fn reset(self) -> Self {
        Self { handler: DEFAULT, ..self }
    }

    fn resets_itself(self) -> bool {
        self.flags & u64::from(libc::SA_RESETHAND.cast_unsigned()) != 0
    }
}

fn sigaction(injector: &mut Injector<'_>, signal: c_int, new: Option<Action>) -> Option<Action> {
    let stack_pointer = injector.tracee.registers()?.stack_pointer();
    let buffer = stack_pointer.checked_sub(abi::RED_ZONE + size_of::<Action>() as u64)?;
    // Save these bytes and restore them afterwards: they may belong to another coroutine's stack.
    let borrowed: [u8; size_of::<Action>()] = injector.space.memory.bytes(buffer)?;
    let old = sigaction_at(buffer, injector, signal, new);
    injector.space.memory.poke(buffer, &borrowed);
    old
}

fn sigaction_at(
    buffer: u64,
    injector: &mut Injector<'_>,
    signal: c_int,
    new: Option<Action>,
) -> Option<Action> {
    let memory = &injector.space.memory;
    if let Some(Action { handler, flags, restorer, mask }) = new {
        let words = [handler, flags, restorer, mask].map(u64::to_le_bytes);
        if !memory.poke(buffer, words.as_flattened()) {
            return None;
        }
    }
    let from = if new.is_some() { buffer } else { 0 };
    injector.call(libc::SYS_rt_sigaction, [signal as u64, from, buffer, 8, 0, 0])?;
    let mut words = [[0; 8]; 4];
    if !memory.fill(buffer, words.as_flattened_mut()) {
        return None;
    }
    let [handler, flags, restorer, mask] = words.map(u64::from_le_bytes);
    Some(Action { handler, flags, restorer, mask })
}

/// Guesses whether the thread had blocked all signals, by checking whether SIGILL is blocked.
fn had_blocked_all(mask: u64) -> bool {
    mask & signal_bit(libc::SIGILL) != 0
}

#[derive(Default)]
pub(super) struct SignalActions {
    /// The masks of ignored and caught signals, from the last read of the thread's `stat` file.
    ignored: u64,
    caught: u64,
    /// Our copy of the SIGTRAP action. Threads that share the real action also share this copy.
    trap: Rc<Cell<Option<Action>>>,
    /// The address and value of a word in the last SIGTRAP handler's stack frame. We use them to
    /// tell whether that handler is still running.
    trap_frame: Option<(u64, u64)>,
    faults: [Option<Action>; 2],
}

impl SignalActions {
    /// Returns the state for another thread of this process. Both share the saved SIGTRAP action.
    pub(super) fn for_sibling(&self) -> Self {
        Self { trap: Rc::clone(&self.trap), ..Self::default() }
    }

    /// Returns the state for a new child. `is_shared` is true if it was cloned with CLONE_SIGHAND.
    pub(super) fn for_child(&self, is_shared: bool) -> Self {
        let trap = if is_shared { Rc::clone(&self.trap) } else { Rc::new((*self.trap).clone()) };
        Self { ignored: self.ignored, caught: self.caught, trap, ..Self::default() }
    }

    pub(super) fn update(&mut self, ignored: u64, caught: u64) {
        self.ignored = ignored;
        self.caught = caught;
    }

    /// `exec` resets every action, except that an ignored signal stays ignored.
    pub(super) fn on_exec(&mut self) {
        if self.ignores(libc::SIGTRAP) {
            self.trap.set(Some(Action { handler: IGNORE, ..Action::default() }));
        }
    }

    pub(super) fn ignores(&self, signal: c_int) -> bool {
        self.ignored & signal_bit(signal) != 0
    }

    pub(super) fn handles(&self, signal: c_int) -> bool {
        (self.ignored | self.caught) & signal_bit(signal) != 0
    }

    /// Whether the process ignores or catches SIGTRAP with an action that we have not saved yet.
    pub(super) fn lacks_trap_action(&self) -> bool {
        self.handles(libc::SIGTRAP) && self.trap.get().is_none()
    }

    /// Whether to stop on entry to the handler of `signal`, to save the SIGTRAP action. We cannot
    /// wait longer, because the handler may block SIGTRAP and then hit a breakpoint.
    pub(super) fn wants_handler_entry(&self, signal: c_int) -> bool {
        self.caught & signal_bit(signal) != 0
            && (signal == libc::SIGTRAP || self.lacks_trap_action())
    }

    /// Saves the SIGTRAP action. The thread must be at the first instruction of `signal`'s handler.
    pub(super) fn on_handler_entry(
        &mut self,
        signal: c_int,
        registers: &Registers,
        injector: &mut Injector<'_>,
    ) {
        self.copy_trap_action(injector);
        if signal == libc::SIGTRAP {
            let slot = abi::signal_frame_slot(registers);
            self.trap_frame = injector.space.memory.word(slot).map(|word| (slot, word));
        }
    }

    pub(super) fn copy_trap_action(&self, injector: &mut Injector<'_>) {
        // If seccomp refuses the call, assume the default action, so that we do not try again.
        self.trap.set(Some(sigaction(injector, libc::SIGTRAP, None).unwrap_or_default()));
    }

    /// Restores the SIGTRAP action and the signal mask, if our trap made the kernel reset them.
    pub(super) fn restore_trap_action(&self, injector: &mut Injector<'_>, out: &mut Output<'_>) {
        if self.lacks_trap_action() {
            return self.copy_trap_action(injector);
        }
        if self.handles(libc::SIGTRAP) {
            return;
        }
        let tracee = injector.tracee;
        let Some(action) = self.trap.take().filter(|action| action.handler != DEFAULT) else {
            // There is no action to put back, but the trap may still have unblocked SIGTRAP. Check
            // SIGFPE too, since a program may block SIGILL alone, as in that signal's handler.
            if let Some(mask) = tracee.mask()
                && had_blocked_all(mask)
                && mask & signal_bit(libc::SIGFPE) != 0
            {
                tracee.set_mask(mask | signal_bit(libc::SIGTRAP));
            }
            return;
        };
        let (Some(registers), Some(mask)) = (tracee.registers(), tracee.mask()) else { return };
        let is_in_handler = self.trap_frame.is_some_and(|(slot, word)| {
            registers.stack_pointer() <= slot && injector.space.memory.word(slot) == Some(word)
        });
        let was_blocked = is_in_handler || had_blocked_all(mask);
        // Our trap resets SIGTRAP only if it is ignored or blocked, so the program did this reset.
        if action.handler != IGNORE && !was_blocked {
            return;
        }
        if !(action.resets_itself() && is_in_handler)
            && sigaction(injector, libc::SIGTRAP, None) == Some(action.reset())
            && sigaction(injector, libc::SIGTRAP, Some(action)).is_some()
        {
            self.trap.set(Some(action));
            // We saved the action as its handler began, so outside the handler it may be stale.
            if action.handler != IGNORE && !is_in_handler {
                out.note("a hit with signals blocked reset a process's SIGTRAP handler, and the last one that we saw was put back");
            }
        }
        if was_blocked {
            tracee.set_mask(mask | signal_bit(libc::SIGTRAP));
        }
    }

    pub(super) fn copy_fault_actions(&mut self, injector: &mut Injector<'_>) {
        let is_allowed = FAULTS.iter().any(|&it| self.handles(it)) && injector.is_allowed();
        self.faults = FAULTS.map(|signal| {
            if is_allowed && self.handles(signal) {
                sigaction(injector, signal, None)
            } else {
                None
            }
        });
    }

    /// Restores `signal`'s action and the mask, if a trampoline's fault made the kernel reset them.
    pub(super) fn restore_fault_action(
        &mut self,
        signal: c_int,
        injector: &mut Injector<'_>,
        out: &mut Output<'_>,
    ) {
        let Some(at) = FAULTS.iter().position(|&it| it == signal) else { return };
        if self.handles(signal) {
            return self.copy_fault_actions(injector);
        }
        let Some(mask) = injector.tracee.mask() else { return };
        let now = if injector.is_allowed() { sigaction(injector, signal, None) } else { None };
        let mut was_blocked = had_blocked_all(mask);
        match (self.faults[at], now) {
            (Some(copy), Some(now)) if copy.reset() == now.reset() && !copy.resets_itself() => {
                sigaction(injector, signal, Some(copy));
                was_blocked |= copy.handler != IGNORE;
                out.note("reading a bad pointer reset a process's action for SIGSEGV or SIGBUS, and the last one that we saw was put back");
            }
            // With no flags, restorer or mask, the program never set an action, so none was lost.
            (None, None | Some(Action { flags: 0, restorer: 0, mask: 0, .. })) => {}
            _ => out.gap("reading a bad pointer may have reset a process's action for SIGSEGV or SIGBUS; use --backend ptrace"),
        }
        if was_blocked {
            injector.tracee.set_mask(mask | signal_bit(signal));
        }
    }
}

#[cfg(test)]
mod tests {
    use libc::{SIGTRAP, SIGUSR1, SIGUSR2};

    use super::*;

    fn catching(signals: &[c_int]) -> SignalActions {
        let caught = signals.iter().copied().map(signal_bit).sum();
        SignalActions { caught, ..SignalActions::default() }
    }

    #[test]
    fn only_a_child_with_clone_sighand_shares_the_copy() {
        let parent = catching(&[SIGTRAP]);
        let [thread, process] = [true, false].map(|is_shared| parent.for_child(is_shared));
        parent.trap.set(Some(Action::default()));
        assert!(!thread.lacks_trap_action());
        assert!(process.lacks_trap_action());
    }

    #[test]
    fn a_handler_is_entered_only_while_the_trap_action_is_at_risk() {
        assert!(!catching(&[SIGUSR1]).wants_handler_entry(SIGUSR1));
        let actions = catching(&[SIGTRAP, SIGUSR1]);
        assert!(actions.wants_handler_entry(SIGUSR1));
        assert!(!actions.wants_handler_entry(SIGUSR2));
        actions.trap.set(Some(Action::default()));
        assert!(!actions.wants_handler_entry(SIGUSR1));
        assert!(actions.wants_handler_entry(SIGTRAP));
    }
}
