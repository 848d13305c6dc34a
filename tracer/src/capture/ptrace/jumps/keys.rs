//! How a thread's trampolines find its ring, where a spare register can hold the ring's slot.
//! `key_table.rs` has the same methods, for a processor that has no such register.

use std::ops::Range;

use crate::arch::Registers;
use crate::capture::ptrace::memory::Memory;
use crate::sys::ptrace::Tracee;

/// The bytes that each address space needs for this.
pub(super) const TABLE_SIZE: u64 = 0;

/// One address space's.
#[derive(Default)]
pub(in crate::capture::ptrace) struct Keys {
    pub(super) table: Option<u64>,
}

impl Keys {
    pub(super) fn forked(&self) -> Self {
        Self { table: self.table }
    }

    /// The slot that a thread finds: 0 if it may be given one, and some other value if not.
    pub(super) fn get(&self, _: Tracee, _: &Memory, registers: &Registers) -> u64 {
        registers.ring_key()
    }

    pub(super) fn set(&self, _: Tracee, _: &Memory, registers: &mut Registers, slot: u64) -> bool {
        registers.set_ring_key(slot);
        true
    }

    /// Makes a thread forget its ring or, if it is new, that of its parent.
    pub(super) fn clear(&mut self, tracee: Tracee, _: &Memory, slots: Option<Range<u64>>) {
        let Some(slots) = slots else { return };
        if let Some(mut registers) = tracee.registers().filter(|it| slots.contains(&it.ring_key()))
        {
            registers.set_ring_key(0);
            tracee.set_registers(&registers);
        }
    }

    /// Whether other threads may have found this one's ring. A register is a thread's own.
    pub(super) fn was_lent(&mut self, _: Tracee, _: &Memory) -> bool {
        false
    }

    /// The thread has left this address space.
    pub(in crate::capture::ptrace) fn forget(&mut self, _: Tracee, _: &Memory) {}
}
