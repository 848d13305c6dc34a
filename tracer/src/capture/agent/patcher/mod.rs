//! Manages jumps. Every site first gets a trap, which the patcher replaces with a jump where it
//! can. It also handles signals that arrive in trampolines, and unmaps our memory at detach.

mod candidates;
mod faults;
mod give_ring;
mod in_use;
mod notes;
mod plant;
mod remove;
mod signals;

use std::ffi::c_int;
use std::sync::Arc;

pub(super) use give_ring::{early as give_ring_early, on_fork};
pub(super) use remove::has_fault_pending;

use super::objects::Objects;
use super::output::Output;
use super::report::Reporter;
use super::resume::Phase;
use super::space::Patch;
use super::thread::Task;
use super::threads::Threads;
use crate::arch::Registers;
use crate::arch::code::TRAP_CODE;
use crate::arch::jump::{Position, Window};
use crate::capture::jump::rings::RingMaker;
use crate::capture::shm::arena::Rings;
use crate::sys::ptrace;
use candidates::Code;
use notes::TrapNotes;

pub(super) struct Patcher {
    maker: RingMaker,
    pub(super) notes: TrapNotes,
}

impl Patcher {
    pub(super) fn new(rings: &Arc<Rings>) -> Self {
        Self { maker: RingMaker::new(rings), notes: TrapNotes::default() }
    }

    /// Plants jumps in code that the thread has just loaded, which no thread has run yet.
    ///
    /// Another thread may already be running code that the program itself mapped with `mmap`. In
    /// that case pass the dynamic loader's load bias, so that only the loader's files get jumps.
    pub(super) fn plant_in_new_code(
        &mut self,
        task: &mut Task<'_>,
        objects: &Objects<'_>,
        loader_bias: Option<u64>,
    ) {
        let space = &task.space;
        if let Some(loader_bias) = loader_bias
            && space.members.len() > 1
            && !space.unpatched.is_empty()
        {
            let loaded = space.loaded_biases(loader_bias);
            self.plant(task, objects, &|_, bias| loaded.contains(&bias));
        } else {
            self.plant(task, objects, &|_, _| true);
        }
    }

    /// Handles the first stop of a thread or process that the target has just created.
    pub(super) fn on_start(&mut self, task: &mut Task<'_>, objects: &Objects<'_>) {
        give_ring::at_start(&mut self.maker, task, objects);
    }

    /// Plants jumps in each address space in which we are holding all threads stopped.
    pub(super) fn plant_in_held_threads(&mut self, threads: &mut Threads, objects: &Objects<'_>) {
        for members in threads.by_space() {
            let in_use = in_use::addresses(threads, &members);
            let is_idle = |window: &Window, bias: u64| {
                // A thread at the start of a window will take the jump, which is safe.
                let mut inside = window.boundaries.iter().filter(|&&at| at != window.start);
                in_use
                    .as_ref()
                    .is_some_and(|it| !inside.any(|at| it.contains(&at.wrapping_add(bias))))
            };
            let Some(mut task) = threads.task(members[0]) else { continue };
            let changes = task.space.changes;
            self.plant(&mut task, objects, &is_idle);
            if task.space.changes != changes {
                task.thread.pause_again(task.backlog);
            }
        }
    }

    /// Plants jumps in all unpatched regions. The thread must be able to run injected calls.
    /// `is_idle(window, bias)` may return true only if no thread is running in that window or will
    /// return into it.
    fn plant(
        &mut self,
        task: &mut Task<'_>,
        objects: &Objects<'_>,
        is_idle: &dyn Fn(&Window, u64) -> bool,
    ) {
        for (region, object) in std::mem::take(&mut task.space.unpatched) {
            let (Some(file), Some(sites)) = (&object.file, &object.sites) else { continue };
            let code = Code { objects, region: &region, object: &object, file, sites };
            plant::plant(code, task, &mut self.maker, is_idle);
        }
    }

    /// Examines a signal before the rest of the agent does. Returns true to suppress the signal, as
    /// when we caused it or the thread is gone. Otherwise it prepares for delivery: it moves the
    /// thread out of any trampoline if possible, and updates `registers`.
    pub(super) fn on_signal(
        &mut self,
        task: &mut Task<'_>,
        reporter: &mut Reporter<'_>,
        phase: Phase,
        (signal, code): (c_int, c_int),
        registers: &mut Registers,
    ) -> bool {
        task.space.mappings.relays.pass(task.tracee, registers, &task.space.memory);
        let Some((patch, position)) = task.space.mappings.find(registers.pc()) else {
            if ptrace::is_fault(signal, code) {
                return faults::must_wait(task, signal);
            }
            return (signal, code) == (libc::SIGTRAP, TRAP_CODE)
                && signals::on_closed_jump(task, &mut reporter.out, registers);
        };
        let is_fault = ptrace::is_fault(signal, code);
        let is_ours = match position {
            Position::Trapped => true,
            // Treat a single-step trap as ours, or the thread would restart this code forever.
            Position::BeforeCommit => is_fault || (signal == libc::SIGTRAP && code > 0),
            _ => false,
        };
        if !patch.unwind(registers, &task.space.mappings, &task.space.memory) {
            // We cannot read the saved registers. This happens in a child that is not dumpable.
            patch.trampoline.abandon_record(registers);
            task.space.mappings.must_stay = true;
            task.set_registers(registers);
            if is_ours {
                task.claim_signal(registers.pc());
            } else {
                reporter.out.note(signals::LEFT_IN_TRAMPOLINE);
            }
            return is_ours;
        }
        if is_ours {
            self.on_bail(task, reporter, phase, &patch, is_fault.then_some(signal), registers);
            return true;
        }
        match position {
            Position::AfterCommit => registers.set_pc(patch.trampoline.resume_at()),
            Position::BeforeCommit => registers.set_pc(patch.trampoline.record()),
            Position::Trapped | Position::AtCopy(_) | Position::AtEnd(_) => {}
        }
        task.set_registers(registers);
        log::debug!("thread {} got signal {signal} in a trampoline: {position:x?}", task.tracee);
        signals::step_out(task, reporter, phase, is_fault, registers);
        task.has_stopped_again()
    }

    /// Handles a trampoline that trapped or faulted before recording its hit. Either the thread
    /// gets a ring and retries, or we record the hit here. `registers` hold the program's values.
    fn on_bail(
        &mut self,
        task: &mut Task<'_>,
        reporter: &mut Reporter<'_>,
        phase: Phase,
        patch: &Patch,
        fault: Option<c_int>,
        registers: &mut Registers,
    ) {
        // Restore the registers first, since restoring a signal action needs the program's stack.
        registers.set_pc(patch.way_out());
        task.set_registers(registers);
        task.claim_signal(patch.way_out());
        if let Some(signal) = fault {
            task.thread.read_stat(&mut reporter.out);
            let (actions, mut injector) = task.actions();
            actions.restore_fault_action(signal, &mut injector, &mut reporter.out);
        } else {
            task.recover_from_trap(&mut reporter.out);
        }
        log::debug!("thread {} bailed out of the trampoline of {:#x}", task.tracee, patch.site);
        check_ring_key(task, &mut reporter.out);
        if phase == Phase::Detaching || !task.space.breakpoints.contains_key(&patch.site) {
            return;
        }
        let key = task.space.mappings.keys.get(task.tracee, &task.space.memory, registers);
        let is_unsafe = faults::endangers_others(task, reporter);
        let why_trap = if is_unsafe {
            Some(faults::BLOCKED)
        } else if key == 0 {
            give_ring::at_first_hit(&mut self.maker, task, registers).err()
        } else {
            Some(self.notes.why_bailed(task.thread.ring.as_ref(), key, fault.is_some()))
        };
        if let Some(why) = why_trap {
            self.notes.on_trap(&task.space.breakpoints[&patch.site].purposes, why, reporter);
            reporter.on_missed_record(task, patch, registers);
            registers.set_pc(patch.trampoline.resume_at());
            if why == notes::FULL {
                give_ring::grow(&mut self.maker, task, registers);
                // Wait for room in the ring, unless that would hold up other stopped threads.
                if let Some(ring) = &task.thread.ring
                    && task.backlog.is_empty()
                {
                    ring.wait_for_room();
                }
            }
        } else {
            registers.set_pc(patch.trampoline.record());
        }
        task.set_registers(registers);
        if is_unsafe {
            reset_ring_key(task);
        }
    }

    /// Waits until the collector has attached every ring, and adds the final notes to the report.
    /// Call it after the last thread has gone.
    pub(super) fn finish(&self, out: &mut Output<'_>) {
        self.maker.hand_over();
        self.notes.finish(out);
    }

    /// Moves the thread out of any trampoline, and unlinks it from its ring. The last thread of an
    /// address space also unmaps our memory. The program's code must already be restored.
    pub(super) fn before_detach(&self, task: &mut Task<'_>, out: &mut Output<'_>) {
        check_ring_key(task, out);
        remove::leave_trampoline(task);
        task.space.mappings.keys.clear(task.tracee, &task.space.memory);
        if task.space.must_unmap() {
            remove::unmap_all(task);
        }
    }
}

/// Clears the value by which the thread finds its ring, so that it cannot use an inherited ring.
pub(super) fn reset_ring_key(task: &mut Task<'_>) {
    task.space.mappings.keys.reset(task.tracee, &task.space.memory);
}

/// Reports a gap if another thread may have written to the ring of `task`'s thread.
pub(super) fn check_ring_key(task: &mut Task<'_>, out: &mut Output<'_>) {
    if task.space.mappings.keys.was_lent(task.tracee, &task.space.memory) {
        out.gap("a thread changed its thread pointer, so hits may be lost or under the wrong thread; use --backend ptrace");
    }
}
