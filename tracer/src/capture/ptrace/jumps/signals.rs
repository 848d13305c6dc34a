//! A signal for a thread in a trampoline. The program's handler must see only the program's code.

use std::ffi::c_int;
use std::rc::Rc;

use super::patch::Patch;
use crate::arch::Registers;
use crate::arch::code::{TRAP_CODE, trap_address};
use crate::arch::jump::Position;
use crate::capture::ptrace::engine::{Engine, Phase};
use crate::capture::ptrace::space::Space;
use crate::capture::ptrace::thread::{Thread, bit};
use crate::sys::process::wait_for_all_processors;
use crate::sys::ptrace::{Stop, Tracee};
use crate::sys::thread_stat;

/// The signals that an instruction can raise.
const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

pub(super) fn is_fault(signal: c_int, code: c_int) -> bool {
    FAULTS.contains(&signal) && code > 0
}

/// Gives `registers` the values that they had at the site, if the trampoline's frame can be read.
pub(super) fn unwind(patch: &Patch, registers: &mut Registers, space: &Space) -> bool {
    patch.trampoline.unwind(registers, |at, bytes| space.memory.fill(at, bytes)).is_some()
}

impl Engine<'_> {
    /// Returns whether the signal was ours, or the thread is gone. If neither, the thread and
    /// `registers` are left where the signal can be delivered.
    pub(in crate::capture::ptrace) fn on_signal_in_trampoline(
        &mut self,
        thread: &mut Thread,
        space: &mut Space,
        [signal, code]: [c_int; 2],
        registers: &mut Registers,
    ) -> bool {
        let Some((patch, position)) = space.mappings.find(registers.pc()) else {
            let is_trap = [signal, code] == [libc::SIGTRAP, TRAP_CODE];
            return is_trap && self.on_closed_jump(thread, space, registers);
        };
        let tracee = thread.tracee;
        let is_fault = is_fault(signal, code);
        let is_ours = match position {
            Position::Trapped => true,
            // A program that single-steps itself would never get to the commit.
            Position::BeforeCommit => is_fault || (signal == libc::SIGTRAP && code > 0),
            _ => false,
        };
        if !unwind(&patch, registers, space) {
            // The memory of an undumpable child is closed to us.
            patch.trampoline.abandon_record(registers);
            space.mappings.must_stay = true;
            tracee.set_registers(registers);
            return is_ours;
        }
        if is_ours {
            self.on_bail(thread, space, &patch, is_fault.then_some(signal), registers);
            return true;
        }
        match position {
            Position::AfterCommit => registers.set_pc(patch.trampoline.resume_at()),
            Position::BeforeCommit | Position::Trapped => {
                registers.set_pc(patch.trampoline.record())
            }
            Position::AtCopy(_) | Position::AtEnd(_) => {}
        }
        tracee.set_registers(registers);
        self.leave(thread, space, &patch, is_fault, registers);
        self.has_stopped_again(tracee)
    }

    /// Returns whether the thread ran into the trap that was on a jump while it was taken out. It
    /// then runs the original code, from the site on if it has passed that.
    fn on_closed_jump(
        &mut self,
        thread: &mut Thread,
        space: &Space,
        registers: &mut Registers,
    ) -> bool {
        let address = trap_address(registers.pc());
        if space.breakpoints.contains_key(&address) {
            return false;
        }
        let is_it = |patch: &&Rc<Patch>| {
            patch.start == address && space.breakpoints.contains_key(&patch.site)
        };
        let Some(patch) = space.mappings.patches().find(is_it) else { return false };
        registers.set_pc(patch.start.min(patch.site));
        thread.tracee.set_registers(registers);
        thread.read_stat(&mut self.out);
        thread.restore_action(space, &mut self.backlog);
        true
    }

    /// Takes a thread that has the program's registers out of a trampoline. The originals of the
    /// moved instructions lie under the jump, so it runs on past them. If one faults, the jump is
    /// taken out.
    fn leave(
        &mut self,
        thread: &mut Thread,
        space: &mut Space,
        patch: &Patch,
        mut is_fault: bool,
        registers: &mut Registers,
    ) {
        let tracee = thread.tracee;
        while let Some(position) = patch.trampoline.position(registers.pc()) {
            let has_jump = space.breakpoints.get(&patch.site).is_some_and(|it| it.has_jump);
            let is_restored = !has_jump || self.phase == Phase::Detaching;
            match position {
                Position::BeforeCommit if is_restored => registers.set_pc(patch.site),
                // The instructions before the site have run, so the hit is taken here and now.
                Position::BeforeCommit if patch.is_before_site() => {
                    registers.set_pc(patch.site);
                    self.on_breakpoint(thread, space, registers);
                    registers.set_pc(patch.trampoline.resume_at());
                }
                Position::BeforeCommit => registers.set_pc(patch.start),
                Position::AtEnd(end) => registers.set_pc(end),
                Position::AtCopy(original) if is_restored => registers.set_pc(original),
                Position::AtCopy(original)
                    if is_fault && self.remove_jump(thread, patch, space) =>
                {
                    registers.set_pc(original);
                }
                _ if !is_fault && self.may_single_step(thread) => {
                    let Some((stepped, has_faulted)) = self.single_step(tracee) else { return };
                    *registers = stepped;
                    is_fault = has_faulted;
                }
                _ => {
                    space.mappings.must_stay = true;
                    break;
                }
            }
        }
        tracee.set_registers(registers);
    }

    /// Puts the moved instructions back for good, behind a trap. Other threads may be running.
    fn remove_jump(&mut self, thread: &Thread, patch: &Patch, space: &mut Space) -> bool {
        const WHY: &str = "an instruction beside its nop faulted, and so was put back in its place";
        let Some(breakpoint) = space.breakpoints.get_mut(&patch.site) else { return false };
        if !breakpoint.cover_jump(patch.site, &space.memory, WHY) || !patch.close(&space.memory) {
            return false;
        }
        space.changes += 1;
        wait_for_all_processors();
        // One that is preempted between the nop and the jump will now pass both.
        let mut others =
            self.threads.values().filter(|other| Rc::ptr_eq(&other.space, &thread.space));
        if !patch.is_before_site() && others.any(|other| thread_stat::is_runnable(other.tracee.0)) {
            self.out.gap(format!(
                "a jump was taken out while other threads ran, which may have cost a hit: {WHY}"
            ));
        }
        breakpoint.has_jump = !patch.remove(&space.memory);
        breakpoint.update_resume_at(patch.site);
        !breakpoint.has_jump
    }

    /// A step raises SIGTRAP, which the program would then no longer ignore.
    fn may_single_step(&mut self, thread: &mut Thread) -> bool {
        thread.read_stat(&mut self.out);
        thread.ignored & bit(libc::SIGTRAP) == 0
    }

    /// Runs one instruction of a thread that is about to get a signal, and leaves it about to get
    /// that same signal. Returns its registers, and whether the instruction faulted instead.
    fn single_step(&mut self, tracee: Tracee) -> Option<(Registers, bool)> {
        let held = tracee.signal_info()?;
        let mask = tracee.mask()?;
        // The kernel resets the action of a signal that it raises while that is blocked.
        let raised = FAULTS.into_iter().fold(bit(libc::SIGTRAP), |all, signal| all | bit(signal));
        tracee.set_mask(!raised);
        let mut passed: c_int = 0;
        let mut sent: Vec<c_int> = Vec::new();
        let mut was_paused = false;
        let has_faulted = loop {
            tracee.single_step(std::mem::take(&mut passed));
            match tracee.wait() {
                Stop::Signal(libc::SIGSTOP) => passed = libc::SIGSTOP,
                Stop::Signal(signal) if tracee.signal_code().is_some_and(|code| code <= 0) => {
                    sent.push(signal)
                }
                Stop::Signal(signal) => break signal != libc::SIGTRAP,
                Stop::Paused | Stop::Group => was_paused = true,
                stop => {
                    self.backlog.push_front((tracee, stop));
                    return None;
                }
            }
        };
        tracee.set_mask(mask);
        tracee.set_signal_info(&held);
        for signal in sent {
            tracee.send(signal);
        }
        if was_paused {
            // It reports again the stop that we skipped.
            tracee.interrupt();
        }
        Some((tracee.registers()?, has_faulted))
    }
}
