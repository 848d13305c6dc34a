//! A slab that stores the loop's entries. It reuses indices, but never ids.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};

/// Identifies one entry. Indices are reused, so `id` distinguishes entries that had the same index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    id: NonZeroU64,
    pub(crate) index: u32,
}

impl Key {
    #[inline]
    pub(crate) fn id(self) -> u64 {
        self.id.get()
    }
}

/// Returns an id that is unique in the process, so that one loop's handle never matches in another.
fn next_id() -> NonZeroU64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NonZeroU64::new(NEXT.fetch_add(1, Ordering::Relaxed)).expect("2^64 ids outlast any process")
}

enum Slot<T> {
    Used { id: NonZeroU64, value: T },
    Free { next: u32 },
}

pub(crate) struct Slab<T> {
    slots: Vec<Slot<T>>,
    /// The head of the free list. The index `slots.len()` marks the list's end.
    free: u32,
    len: usize,
}

impl<T> Slab<T> {
    pub(crate) fn new() -> Self {
        Self { slots: Vec::new(), free: 0, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Returns the key that the next insertion will use. The caller need not go on to insert.
    pub(crate) fn next_key(&mut self) -> Key {
        if self.free as usize == self.slots.len() {
            let next = self.free.checked_add(1).expect("a loop holds fewer than 2^32 entries");
            self.slots.push(Slot::Free { next });
        }
        Key { id: next_id(), index: self.free }
    }

    /// Stores `value` under the key that [`next_key`](Self::next_key) has just given.
    pub(crate) fn insert(&mut self, key: Key, value: T) {
        let slot = &mut self.slots[key.index as usize];
        let Slot::Free { next } = *slot else { unreachable!("the free list holds a used slot") };
        *slot = Slot::Used { id: key.id, value };
        self.free = next;
        self.len += 1;
    }

    #[inline]
    pub(crate) fn at(&mut self, index: u32) -> Option<(Key, &mut T)> {
        match self.slots.get_mut(index as usize)? {
            Slot::Used { id, value } => Some((Key { id: *id, index }, value)),
            Slot::Free { .. } => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.at(key.index).and_then(|(found, value)| (found == key).then_some(value))
    }

    pub(crate) fn take(&mut self, key: Key) -> Option<T> {
        self.get_mut(key)?;
        self.len -= 1;
        let free = Slot::Free { next: std::mem::replace(&mut self.free, key.index) };
        match std::mem::replace(&mut self.slots[key.index as usize], free) {
            Slot::Used { value, .. } => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Used { id, .. } => Some(id.get()),
            Slot::Free { .. } => None,
        })
    }
}
