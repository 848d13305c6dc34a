//! Takes jumps, trampolines and rings out of processes that run on.

use std::rc::Rc;

use super::keys::TABLE_SIZE;
use super::signals::{is_fault, unwind};
use crate::arch::jump::Position;
use crate::capture::ptrace::engine::Engine;
use crate::capture::ptrace::inject::{self, Injector};
use crate::capture::ptrace::space::Space;
use crate::capture::ptrace::thread::Thread;

impl Space {
    /// The first step in removing its jumps while threads run. Returns whether it has any.
    pub(in crate::capture::ptrace) fn close_jumps(&self) -> bool {
        let jumps = self.breakpoints.values().filter_map(|breakpoint| breakpoint.jump());
        jumps.filter(|patch| patch.close(&self.memory)).count() > 0
    }
}

impl Thread {
    /// Whether it has faulted in a trampoline, and has yet to report that.
    pub(in crate::capture::ptrace) fn has_fault_pending(&self) -> bool {
        let space = self.space.borrow();
        let position =
            space.mappings.arena.and_then(|_| space.mappings.find(self.tracee.registers()?.pc()));
        matches!(position, Some((_, Position::BeforeCommit)))
            && self.tracee.pending().any(|(signal, code)| is_fault(signal, code))
    }

    /// Whether it is the last thread that we trace in an address space with mappings of ours.
    pub(in crate::capture::ptrace) fn must_unmap(&self) -> bool {
        Rc::strong_count(&self.space) == 1 && self.space.borrow().mappings.is_removable()
    }
}

impl Engine<'_> {
    /// Just before `thread` is detached, with the program's code restored.
    pub(in crate::capture::ptrace) fn leave_jumps(&mut self, thread: &Thread) {
        let Some(arena_size) = self.jumps.as_ref().map(|it| it.rings.sizes.bytes()) else { return };
        let tracee = thread.tracee;
        self.check_ring_key(tracee, &mut thread.space.borrow_mut());
        thread.clear_ring_key();
        leave_trampoline(thread);
        if !thread.must_unmap() || !inject::is_allowed(tracee) {
            return;
        }
        let space = &*thread.space.borrow();
        let mut injector = Injector { tracee, space, backlog: &mut self.backlog };
        let arena = space.mappings.arena.map(|start| start..start + arena_size as u64);
        let table = space.mappings.keys.table.map(|start| start..start + TABLE_SIZE);
        let areas = space.mappings.areas.iter().map(|area| &area.range);
        for range in areas.chain(&arena).chain(&table).filter(|range| !range.is_empty()) {
            injector.unmap(range);
        }
        injector.pause_again();
    }
}

fn leave_trampoline(thread: &Thread) {
    let space = &mut *thread.space.borrow_mut();
    let Some(mut registers) = thread.tracee.registers() else { return };
    let Some((patch, position)) = space.mappings.find(registers.pc()) else { return };
    if !unwind(&patch, &mut registers, space) {
        space.mappings.must_stay = true;
        return;
    }
    registers.set_pc(match position {
        Position::AtCopy(original) | Position::AtEnd(original) => original,
        _ => patch.start.max(patch.site),
    });
    thread.tracee.set_registers(&registers);
}
