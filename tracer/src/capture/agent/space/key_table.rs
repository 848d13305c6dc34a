//! Links threads to their rings on aarch64, where trampolines look the ring up in a table keyed by
//! thread pointer. `keys.rs` documents the methods.
//!
//! Two threads must never write to the same ring. So a thread pointer that is shared, as after
//! `vfork` or a `clone` without `CLONE_SETTLS`, is kept out of the table, and those threads trap at
//! each hit.

use foldhash::HashMap;

use crate::arch::jump::key_table::{self, EMPTY, REMOVED};
use crate::arch::{self, Registers};
use crate::capture::agent::memory::Memory;
use crate::sys::ptrace::Tracee;

pub(crate) const TABLE_SIZE: u64 = key_table::SIZE;

#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) table: Option<u64>,
    /// The last thread pointer that we saw in each thread.
    pointers: HashMap<Tracee, u64>,
}

impl Keys {
    /// The keys of a forked child. Its table starts empty, because of `MADV_WIPEONFORK`.
    pub(crate) fn forked(&self) -> Self {
        Self { table: self.table, pointers: HashMap::default() }
    }

    /// Searches for `pointer`, yielding each entry's address and key until an entry is empty.
    fn search(&self, pointer: u64, memory: &Memory) -> impl Iterator<Item = (u64, u64)> {
        let entries = self.table.into_iter().flat_map(move |it| key_table::entries(it, pointer));
        let mut has_ended = false;
        entries.map_while(move |entry| {
            if has_ended {
                return None;
            }
            let key = memory.word(entry)?;
            has_ended = key == EMPTY;
            Some((entry, key))
        })
    }

    fn find(&self, pointer: u64, memory: &Memory) -> Option<u64> {
        let is_it = |&(_, key): &(u64, u64)| key == pointer && key > REMOVED;
        self.search(pointer, memory).find(is_it).map(|(entry, _)| entry)
    }

    /// Removes the ring from the entry for `pointer`, and returns whether there was a ring. The key
    /// stays while any thread has that thread pointer, as a trampoline may be looking it up.
    fn remove(&self, pointer: u64, memory: &Memory) -> bool {
        let Some(entry) = self.find(pointer, memory) else { return false };
        let had_ring = memory.word(entry + 8).is_some_and(|slot| slot != 0);
        let key = if self.pointers.values().any(|&it| it == pointer) { pointer } else { REMOVED };
        memory.poke(entry, [key, 0].map(u64::to_ne_bytes).as_flattened()) && had_ring
    }

    /// Returns the thread's TLS pointer, unless another thread has the same one.
    fn own_pointer(&self, tracee: Tracee) -> Option<u64> {
        let pointer = *self.pointers.get(&tracee).filter(|&&it| it > REMOVED)?;
        (self.pointers.values().filter(|&&it| it == pointer).count() == 1).then_some(pointer)
    }

    pub(crate) fn get(&self, tracee: Tracee, memory: &Memory, _: &Registers) -> u64 {
        let slot = |pointer: u64| self.find(pointer, memory).and_then(|it| memory.word(it + 8));
        self.own_pointer(tracee).map_or(u64::MAX, |pointer| slot(pointer).unwrap_or(0))
    }

    pub(crate) fn set(
        &self,
        tracee: Tracee,
        memory: &Memory,
        _: &mut Registers,
        slot: u64,
    ) -> bool {
        self.own_pointer(tracee).is_some_and(|pointer| {
            let words = [pointer, slot].map(u64::to_ne_bytes);
            let free = || self.search(pointer, memory).find(|&(_, key)| key <= REMOVED);
            let entry = self.find(pointer, memory).or_else(|| Some(free()?.0));
            entry.is_some_and(|entry| memory.poke(entry, words.as_flattened()))
        })
    }

    pub(crate) fn clear(&mut self, tracee: Tracee, memory: &Memory) {
        self.reset(tracee, memory);
    }

    pub(crate) fn reset(&mut self, tracee: Tracee, memory: &Memory) {
        if let Some(pointer) = thread_pointer(tracee) {
            self.pointers.insert(tracee, pointer);
            self.remove(pointer, memory);
        }
    }

    /// Whether the thread may have shared a ring with another, because its thread pointer changed.
    pub(crate) fn was_lent(&mut self, tracee: Tracee, memory: &Memory) -> bool {
        let Some(now) = thread_pointer(tracee) else { return false };
        let before = self.pointers.insert(tracee, now);
        if before == Some(now) {
            return false;
        }
        let had_ring = before.is_some_and(|before| self.remove(before, memory));
        let has_another = self.remove(now, memory);
        (had_ring || has_another) && self.pointers.len() > 1
    }

    pub(crate) fn forget(&mut self, tracee: Tracee, memory: &Memory) {
        if let Some(pointer) = self.pointers.remove(&tracee) {
            self.remove(pointer, memory);
        }
    }
}

/// Reads the thread's TLS pointer, keeping only the bits that trampolines compare.
fn thread_pointer(tracee: Tracee) -> Option<u64> {
    arch::ptrace::thread_pointer(tracee.0).map(key_table::key)
}
