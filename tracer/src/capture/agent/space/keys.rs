//! Links threads to their rings on x86-64, where a segment base register points to the ring.
//! `key_table.rs` provides the same methods for processors without such a register.

use foldhash::HashSet;

use crate::arch::Registers;
use crate::capture::agent::memory::Memory;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;

/// The size of the key table. It is 0 because x86-64 needs no table.
pub(crate) const TABLE_SIZE: u64 = 0;

/// The ring keys of one address space. A key is the address by which a thread finds its ring.
#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) table: Option<u64>,
    /// The key for a thread with no ring. It is the vDSO's address, which is always readable. A
    /// trampoline reads through the key, and a fault would reset a blocked SIGSEGV's action.
    no_ring: Option<u64>,
    /// Every key assigned in this process or before it forked, so that we recognize inherited keys.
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

    /// Clears the thread's ring key, which a new thread inherits from its parent.
    pub(crate) fn reset(&mut self, tracee: Tracee, _: &Memory) {
        if self.no_ring.is_none() {
            self.no_ring = procfs::auxiliary_value(tracee.0, libc::AT_SYSINFO_EHDR);
        }
        self.replace(tracee, self.no_ring.unwrap_or(0));
    }

    /// Resets the segment base to 0 before we detach, unless the program has set it.
    pub(crate) fn clear(&mut self, tracee: Tracee, _: &Memory) {
        self.replace(tracee, 0);
    }

    /// Sets the segment base to `key`, unless the program has put its own value there.
    fn replace(&self, tracee: Tracee, key: u64) {
        let Some(mut registers) = tracee.registers() else { return };
        let old = registers.ring_key();
        if old != key && (old == 0 || self.no_ring == Some(old) || self.given.contains(&old)) {
            registers.set_ring_key(key);
            tracee.set_registers(&registers);
        }
    }

    /// Whether another thread may have used this thread's ring. On x86-64 that cannot happen.
    pub(crate) fn was_lent(&mut self, _: Tracee, _: &Memory) -> bool {
        false
    }

    /// Does nothing. Only aarch64 has a key table from which a departing thread must be removed.
    pub(crate) fn forget(&mut self, _: Tracee, _: &Memory) {}
}
