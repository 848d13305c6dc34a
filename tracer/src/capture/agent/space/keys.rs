//! How a thread's trampolines find its ring, where a spare register can point to the ring.
//! `key_table.rs` has the same methods, for a processor that has no such register.

use foldhash::HashSet;

use crate::arch::Registers;
use crate::capture::agent::memory::Memory;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;

/// The size of the table that each address space needs.
pub(crate) const TABLE_SIZE: u64 = 0;

/// The keys of one address space.
#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) table: Option<u64>,
    /// The key of a thread with no ring: the address of the vDSO. A trampoline reads what the key
    /// points to, and at 0 would raise a SIGSEGV that the thread may have blocked.
    no_ring: Option<u64>,
    /// Each key that was given here or before a fork. A new thread inherits its parent's.
    given: HashSet<u64>,
}

impl Keys {
    pub(crate) fn forked(&self) -> Self {
        Self { given: self.given.clone(), ..*self }
    }

    /// The key that the thread's trampolines see. It is 0 if the thread may be given a ring.
    pub(crate) fn get(&self, _: Tracee, _: &Memory, registers: &Registers) -> u64 {
        let key = registers.ring_key();
        if self.no_ring == Some(key) { 0 } else { key }
    }

    pub(crate) fn set(
        &mut self,
        _: Tracee,
        _: &Memory,
        registers: &mut Registers,
        key: u64,
    ) -> bool {
        self.given.insert(key);
        registers.set_ring_key(key);
        true
    }

    /// Makes a thread forget its ring or, if it is new, that of its parent.
    pub(crate) fn reset(&mut self, tracee: Tracee, _: &Memory) {
        if self.no_ring.is_none() {
            self.no_ring = procfs::auxiliary_value(tracee.0, libc::AT_SYSINFO_EHDR);
        }
        self.replace(tracee, self.no_ring.unwrap_or(0));
    }

    /// Leaves the thread as it would be without us.
    pub(crate) fn clear(&mut self, tracee: Tracee, _: &Memory) {
        self.replace(tracee, 0);
    }

    /// Sets the register to `key`, unless the program uses it.
    fn replace(&self, tracee: Tracee, key: u64) {
        let Some(mut registers) = tracee.registers() else { return };
        let old = registers.ring_key();
        if old != key && (old == 0 || self.no_ring == Some(old) || self.given.contains(&old)) {
            registers.set_ring_key(key);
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
