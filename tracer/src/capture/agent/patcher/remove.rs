//! Removes trampolines and rings from a process that keeps running after we detach.

use crate::arch::jump::Position;
use crate::capture::agent::space::KEY_TABLE_SIZE;
use crate::capture::agent::thread::Task;
use crate::sys::ptrace;

/// Whether the thread has faulted in a trampoline, and the fault's signal is still pending.
pub(in crate::capture::agent) fn has_fault_pending(task: &Task<'_>) -> bool {
    if !task.space.mappings.areas.is_empty()
        && let Some(registers) = task.tracee.registers()
        && let Some((_, Position::BeforeCommit)) = task.space.mappings.find(registers.pc())
    {
        return task.tracee.pending().any(|(signal, code)| ptrace::is_fault(signal, code));
    }
    false
}

/// If the thread is in a trampoline, moves it to the same point in the restored code.
pub(super) fn leave_trampoline(task: &mut Task<'_>) {
    let Some(mut registers) = task.tracee.registers() else { return };
    // Loop, because leaving one trampoline can put the thread at the start of another.
    while let Some((patch, position)) = task.space.mappings.find(registers.pc()) {
        if !patch.unwind(&mut registers, &task.space.mappings, &task.space.memory) {
            task.space.mappings.must_stay = true;
            return;
        }
        registers.set_pc(match position {
            Position::AtCopy(original) | Position::AtEnd(original) => original,
            _ if patch.is_call => patch.way_out(),
            _ => patch.start.max(patch.site),
        });
        task.set_registers(&registers);
    }
}

pub(super) fn unmap_all(task: &mut Task<'_>) {
    let mut injector = task.injector();
    if !injector.is_allowed() {
        return;
    }
    let mappings = &injector.space.mappings;
    let rings = mappings.rings.iter().map(|ring| ring.addresses());
    let table = mappings.keys.table.map(|start| start..start + KEY_TABLE_SIZE);
    let areas = mappings.areas.iter().map(|area| area.range.clone());
    for range in areas.chain(rings).chain(table).filter(|range| !range.is_empty()) {
        injector.munmap(&range);
    }
    task.thread.pause_again(task.backlog);
}
