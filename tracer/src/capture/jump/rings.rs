//! The agent's side of the rings: where they lie in a target, and which thread has which.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::record::tag;
use crate::arch::jump::RingLayout;
use crate::arch::time::cycles;
use crate::capture::shm::arena::{Rings, Sizes};
use crate::capture::shm::layout::{Arena, FUTEX_OWNER_DIED, Header, SLOTS, Slot, stage};

/// The first threads to hit get rings of this size, unless the user gives one.
const LARGE_RING: u64 = 4 << 20;
const LARGE_RINGS: usize = 16;
/// The rest get these, which bounds the memory for thousands of threads.
const SMALL_RING: u64 = 128 << 10;

pub(in crate::capture) fn sizes(buffer: Option<u64>) -> Sizes {
    let large = buffer.unwrap_or(LARGE_RING);
    Sizes::new(large, LARGE_RINGS, large.min(SMALL_RING))
}

/// For a target that has the arena at `base`.
pub(in crate::capture) fn slots(base: u64) -> Range<u64> {
    let start = base + offset_of!(Arena, slots) as u64;
    start..start + size_of::<[Slot; SLOTS]>() as u64
}

pub(in crate::capture) fn layout(base: u64, key_table: u64) -> RingLayout {
    RingLayout {
        slots: slots(base),
        key_table,
        head: offset_of!(Slot, head) as i32,
        tail: offset_of!(Slot, tail) as i32,
        size: offset_of!(Slot, ring_words) as i32,
        address: offset_of!(Slot, ring_address) as i32,
        was_full: offset_of!(Slot, was_full) as i32,
        length_shift: Header::LENGTH_SHIFT,
        time_shift: Header::TIME_SHIFT,
    }
}

/// One thread's ring. Once this is dropped, the collector empties the ring and frees it.
pub(in crate::capture) struct Ring {
    rings: Arc<Rings>,
    index: usize,
    /// Where the arena lies in the thread's process.
    base: u64,
    /// The head at the last [`Self::has_new_hits`].
    seen: u64,
}

impl Ring {
    /// `None` if all are taken.
    pub(in crate::capture) fn open(
        rings: &Arc<Rings>,
        base: u64,
        [pid, tid]: [u32; 2],
    ) -> Option<Self> {
        let arena = rings.arena();
        let index = arena.slots.iter().position(|slot| slot.stage.load(Acquire) == stage::FREE)?;
        let header =
            cycles() << Header::TIME_SHIFT | 2 << Header::LENGTH_SHIFT | u64::from(tag::THREAD);
        let record = [header, pid.into(), tid.into()];
        for (word, value) in rings.ring(index).iter().zip(record) {
            word.store(value, Relaxed);
        }
        let ring = Self { rings: Arc::clone(rings), index, base, seen: 0 };
        let slot = ring.slot();
        slot.head.store(record.len() as u64, Relaxed);
        slot.ring_words.store(rings.words(index) as u32, Relaxed);
        slot.ring_address.store(ring.addresses().start, Relaxed);
        slot.owner.futex.store(0, Relaxed);
        arena.used.fetch_max(index as u32 + 1, Release);
        slot.stage.store(stage::OPEN, Release);
        Some(ring)
    }

    fn slot(&self) -> &Slot {
        &self.rings.arena().slots[self.index]
    }

    /// What the thread's trampolines find it by.
    pub(in crate::capture) fn key(&self) -> u64 {
        slots(self.base).start + (self.index * size_of::<Slot>()) as u64
    }

    /// Where its records lie in the thread's process.
    pub(in crate::capture) fn addresses(&self) -> Range<u64> {
        let offset = |index: usize| self.base + self.rings.offset(index) as u64;
        offset(self.index)..offset(self.index + 1)
    }

    /// Whether a trampoline has found no room since the last call.
    pub(in crate::capture) fn was_full(&self) -> bool {
        self.slot().was_full.swap(0, Relaxed) != 0
    }

    /// Whether the thread has written to it since the last call.
    pub(in crate::capture) fn has_new_hits(&mut self) -> bool {
        let head = self.slot().head.load(Relaxed);
        std::mem::replace(&mut self.seen, head) != head
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.slot().owner.futex.store(FUTEX_OWNER_DIED, Release);
    }
}
