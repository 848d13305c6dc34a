//! How a thread's trampolines find its ring, where a spare register can hold the ring's slot.
//! `key_table.rs` has the same methods, for a processor that has no such register.

use std::ops::Range;

use crate::arch::Registers;
use crate::capture::agent::memory::Memory;
use crate::sys::ptrace::Tracee;

/// The size of the table that each address space needs.
pub(crate) const TABLE_SIZE: u64 = 0;

/// The keys of one address space.
#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) table: Option<u64>,
}

impl Keys {
    pub(crate) fn forked(&self) -> Self {
        Self { table: self.table }
    }

    /// The key that the thread's trampolines see. It is 0 if the thread may be given a ring.
    pub(crate) fn get(&self, _: Tracee, _: &Memory, registers: &Registers) -> u64 {
        registers.ring_key()
    }

    pub(crate) fn set(&self, _: Tracee, _: &Memory, registers: &mut Registers, slot: u64) -> bool {
        registers.set_ring_key(slot);
        true
    }

    /// Makes a thread forget its ring or, if it is new, that of its parent.
    pub(crate) fn clear(&mut self, tracee: Tracee, _: &Memory, slots: Option<Range<u64>>) {
        if let Some(slots) = slots
            && let Some(mut registers) = tracee.registers()
            && slots.contains(&registers.ring_key())
        {
            registers.set_ring_key(0);
            tracee.set_registers(&registers);
        }
    }

    /// Whether other threads may have found this one's ring. A register is a thread's own.
    pub(crate) fn was_lent(&mut self, _: Tracee, _: &Memory) -> bool {
        false
    }

    /// The thread has left this address space.
    pub(crate) fn forget(&mut self, _: Tracee, _: &Memory) {}
}
