//! Moves a signalled thread out of a trampoline, so that its handler sees only program addresses.

use std::ffi::c_int;
use std::rc::Rc;

use crate::arch::Registers;
use crate::arch::code::{TRAP, trap_address};
use crate::arch::jump::Position;
use crate::capture::agent::output::Output;
use crate::capture::agent::report::Reporter;
use crate::capture::agent::resume::Phase;
use crate::capture::agent::space::{Patch, SiteKind, jumps};
use crate::capture::agent::thread::Task;
use crate::sys::ptrace::{FAULT_SIGNALS, Stop, Tracee, signal_bit};
use crate::sys::thread_stat;

pub(super) const LEFT_IN_TRAMPOLINE: &str = "a signal came in mid-hit, and its handler may have seen an address in our code; --backend ptrace avoids that";

/// Returns true if the thread hit the temporary trap that covers a jump during its removal. In that
/// case it also rewinds the thread, so that it runs the restored code.
pub(super) fn on_closed_jump(
    task: &mut Task<'_>,
    out: &mut Output<'_>,
    registers: &mut Registers,
) -> bool {
    let address = trap_address(registers.pc());
    let breakpoints = &task.space.breakpoints;
    if breakpoints.contains_key(&address) {
        return false;
    }
    let restart_for = |patch: &Rc<Patch>| {
        if patch.relay.as_ref().is_some_and(|relay| relay.displaced_at() == Some(address)) {
            return Some(address);
        }
        // If the patch is on a call, restart at the call: the code before it has already run.
        let restart_at = if patch.is_call { patch.start } else { patch.start.min(patch.site) };
        (patch.start == address).then_some(restart_at)
    };
    let found = (task.space.mappings.patches())
        .filter(|patch| breakpoints.contains_key(&patch.site))
        .find_map(restart_for);
    let Some(restart_at) = found else { return false };
    task.claim_signal(restart_at);
    registers.set_pc(restart_at);
    task.set_registers(registers);
    task.recover_from_trap(out);
    true
}

/// Moves a thread out of a trampoline, once `registers` hold the program's values again. The thread
/// is single-stepped through the copies of the moved instructions, because the jump has overwritten
/// the originals. If a copy faults, the jump is removed.
pub(super) fn step_out(
    task: &mut Task<'_>,
    reporter: &mut Reporter<'_>,
    phase: Phase,
    mut is_fault: bool,
    registers: &mut Registers,
) {
    while let Some((patch, position)) = task.space.mappings.find(registers.pc()) {
        let patch = &*patch;
        let has_jump =
            task.space.breakpoints.get(&patch.owner).is_some_and(|it| it.jump().is_some());
        let is_restored = !has_jump || phase == Phase::Detaching;
        // Do not rewind the thread to the site if a redirected call or moved instructions have run
        // already, or if the thread is past the trap that replaced its jump.
        let is_past_site = patch.is_call
            || patch.is_before_site()
            || patch.kind == SiteKind::Exit
            || (!has_jump && patch.has_lead_in());
        match position {
            Position::BeforeCommit if phase == Phase::Detaching => {
                registers.set_pc(patch.way_out());
            }
            Position::BeforeCommit if is_past_site => {
                task.thread.read_stat(&mut reporter.out);
                reporter.on_missed_record(task, patch, registers);
                registers.set_pc(patch.trampoline.resume_at());
            }
            Position::BeforeCommit if is_restored => registers.set_pc(patch.site),
            Position::BeforeCommit => registers.set_pc(patch.start),
            Position::AtEnd(end) => registers.set_pc(end),
            Position::AtCopy(original)
                if is_restored || (is_fault && remove_jump(task, patch, &mut reporter.out)) =>
            {
                registers.set_pc(original);
            }
            _ if !is_fault && may_single_step(task, &mut reporter.out) => {
                task.set_registers(registers);
                let Some((stepped, has_faulted)) = single_step(task) else { return };
                *registers = stepped;
                is_fault = has_faulted;
            }
            _ => {
                task.space.mappings.must_stay = true;
                reporter.out.note(LEFT_IN_TRAMPOLINE);
                break;
            }
        }
    }
    task.set_registers(registers);
}

/// Permanently replaces a jump with a trap and the original code. Other threads may be running.
fn remove_jump(task: &mut Task<'_>, patch: &Patch, out: &mut Output<'_>) -> bool {
    const WHY: &str = "a moved instruction faulted, and so was put back in its place";
    if !jumps::remove(task.space, patch, WHY) {
        return false;
    }
    // A thread between the site and the jump has passed the trap, so it may lose its hit.
    let first_site = task.space.breakpoints[&patch.owner].patch().map_or(patch.site, |it| it.site);
    // For a marker, the range leaves out a thread that stopped at the temporary trap over the jump.
    // That thread is rewound to the site, so its hit is not lost.
    let at_closed_jump = if patch.kind == SiteKind::Marker { 0 } else { TRAP.len() as u64 };
    let between = first_site + 1..=patch.start + at_closed_jump;
    let may_be_between = |other: &Tracee| {
        let is_there = || other.registers().is_some_and(|it| between.contains(&it.pc()));
        *other != task.tracee && (thread_stat::is_runnable(other.0) || is_there())
    };
    if first_site < patch.start && task.space.members.iter().any(may_be_between) {
        out.gap(format!(
            "a jump was taken out while other threads ran, which may have cost a hit: {WHY}"
        ));
    }
    true
}

/// Returns false if the program ignores SIGTRAP, since a single step would reset that action.
fn may_single_step(task: &mut Task<'_>, out: &mut Output<'_>) -> bool {
    task.thread.read_stat(out);
    !task.thread.actions.ignores(libc::SIGTRAP)
}

/// Single-steps a thread that is stopped for a signal, and keeps that signal for later delivery.
/// Returns the new registers, and whether the instruction faulted.
fn single_step(task: &mut Task<'_>) -> Option<(Registers, bool)> {
    let tracee = task.tracee;
    let held = tracee.signal_info()?;
    let mask = tracee.mask()?;
    // Block all signals except those that single-stepping can raise. If one of those were raised
    // while blocked, the kernel would reset its action.
    let faults: u64 = FAULT_SIGNALS.into_iter().map(signal_bit).sum();
    tracee.set_mask(!(faults | signal_bit(libc::SIGTRAP)));
    let mut passed: c_int = 0;
    // Signals that other processes send during the step. We send them again afterwards.
    let mut postponed: Vec<c_int> = Vec::new();
    let mut was_paused = false;
    let has_faulted = loop {
        tracee.single_step(std::mem::take(&mut passed));
        match tracee.wait() {
            Stop::Signal(libc::SIGSTOP) => passed = libc::SIGSTOP,
            Stop::Signal(signal) if tracee.signal_code().is_some_and(|code| code <= 0) => {
                postponed.push(signal);
            }
            Stop::Signal(signal) => break signal != libc::SIGTRAP,
            Stop::Paused | Stop::Group => was_paused = true,
            stop => {
                task.backlog.push_front((tracee, stop));
                return None;
            }
        }
    };
    tracee.set_mask(mask);
    tracee.set_signal_info(&held);
    for signal in postponed {
        tracee.send(signal);
    }
    if was_paused {
        // Single-stepping consumed a pending stop, so interrupt the thread to get it again.
        tracee.interrupt();
    }
    Some((tracee.registers()?, has_faulted))
}
