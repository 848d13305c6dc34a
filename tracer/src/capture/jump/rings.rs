//! The agent's side of the rings: their sizes, their addresses in the target, and their owners.
//!
//! A ring stays mapped until its process ends or we detach. One thread at a time writes to it.

use std::cell::Cell;
use std::mem::offset_of;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::record::tag;
use crate::arch::jump::RingLayout;
use crate::arch::time::cycles;
use crate::arch::{SENT_BELOW_STACK_POINTER, StackLayout};
use crate::capture::shm::arena::{Rings, Sizes};
use crate::capture::shm::layout::{FUTEX_OWNER_DIED, Header, MAX_RECORD, Slot, stage};
use crate::capture::shm::ring_segment::{RingSegment, RingState};
use crate::sys::memory::page_size;
use crate::sys::shared_memory::Segment;

/// The initial sizes in bytes of a process's first ring and of its later ones. Rings start small,
/// as a program may limit or lock its memory. A full ring is replaced by one of `LARGE_RING` bytes.
const FIRST_RING: u64 = 512 << 10;
const FURTHER_RING: u64 = 128 << 10;
const LARGE_RING: u64 = 4 << 20;
/// At most this many rings may be larger than `FIRST_RING`, to bound memory use with many threads.
const LARGE_RINGS: usize = 16;
const MAGIC: u32 = 0x5d7a_c3e9;

/// Returns the ring sizes. If the user gave a size, rings start at it and never grow.
pub(in crate::capture) fn sizes(buffer: Option<u64>) -> Sizes {
    Sizes::new(buffer.unwrap_or(FURTHER_RING), buffer.unwrap_or(LARGE_RING))
}

pub(in crate::capture) fn layout(key_table: u64, is_beside_hooks: bool) -> RingLayout {
    RingLayout {
        key_table,
        is_beside_hooks,
        magic: (offset_of!(RingState, magic) as i32, MAGIC),
        frame: offset_of!(RingState, frame) as i32,
        head: offset_of!(RingState, head) as i32,
        tail: offset_of!(RingState, tail) as i32,
        size: offset_of!(RingState, size) as i32,
        address: offset_of!(RingState, address) as i32,
        was_full: offset_of!(RingState, was_full) as i32,
        stack: StackLayout {
            low: offset_of!(RingState, stack.low) as i32,
            top: offset_of!(RingState, stack.top) as i32,
            to_snapshot: offset_of!(RingState, stack.to_snapshot) as i32,
            sent_from: offset_of!(RingState, stack.sent_from) as i32,
            scratch: offset_of!(RingState, stack.scratch) as i32,
        },
        length_shift: Header::LENGTH_SHIFT,
        time_shift: Header::TIME_SHIFT,
    }
}

pub(in crate::capture) struct RingMaker {
    rings: Arc<Rings>,
    /// Each shared memory segment that we made, with its slot's index. We stay attached until the
    /// slot is free, so the segment survives a target that exits before the collector attaches.
    made: Vec<(usize, Rc<RingSegment>)>,
}

impl RingMaker {
    pub(in crate::capture) fn new(rings: &Arc<Rings>) -> Self {
        Self { rings: Arc::clone(rings), made: Vec::new() }
    }

    fn slots(&self) -> &[Slot] {
        &self.rings.arena().slots
    }

    fn drop_freed(&mut self) {
        let slots = &self.rings.arena().slots;
        self.made.retain(|&(index, _)| slots[index].stage.load(Acquire) != stage::FREE);
    }

    /// Returns `words` as the ring size, or a smaller size if there are too many large rings.
    fn allow(&mut self, words: u32) -> usize {
        self.drop_freed();
        let is_large = |words: usize| words > FIRST_RING as usize / 8;
        let large = self.made.iter().filter(|(_, segment)| is_large(size(segment))).count();
        if is_large(words as usize) && large >= LARGE_RINGS {
            return FURTHER_RING as usize / 8;
        }
        words as usize
    }

    /// The size in words of a thread's first ring. Set `is_only` if its process has no ring yet.
    pub(in crate::capture) fn first_size(&mut self, is_only: bool) -> usize {
        let Sizes { first, large } = self.rings.sizes;
        self.allow(if is_only { (FIRST_RING as u32 / 8).clamp(first, large) } else { first })
    }

    /// The size in words of the next ring for a thread that has filled its ring.
    pub(in crate::capture) fn large_size(&mut self) -> usize {
        self.allow(self.rings.sizes.large)
    }

    pub(in crate::capture) fn bytes_for(&self, words: usize) -> u64 {
        RingSegment::bytes_for(words, self.rings.snapshot_bytes) as u64
    }

    pub(in crate::capture) fn has_free_slot(&self) -> bool {
        self.slots().iter().any(|slot| slot.stage.load(Acquire) == stage::FREE)
    }

    /// Creates a ring of `words` words. `map` must attach it in the target and return its address.
    pub(in crate::capture) fn make(
        &mut self,
        words: usize,
        map: impl FnOnce(&Segment) -> Option<u64>,
    ) -> Option<MappedRing> {
        let index = self.slots().iter().position(|slot| slot.stage.load(Acquire) == stage::FREE)?;
        self.drop_freed();
        let segment = Rc::new(RingSegment::new(words, self.rings.snapshot_bytes).ok()?);
        let start = map(&segment.memory)?;
        let state = segment.state();
        state.magic.store(MAGIC, Relaxed);
        state.size.store(words as u32, Relaxed);
        state.address.store(start + size_of::<RingState>() as u64, Relaxed);
        let slot = &self.slots()[index];
        slot.segment.store(segment.memory.id().cast_unsigned(), Relaxed);
        slot.owner.futex.store(0, Relaxed);
        slot.stage.store(stage::OPEN, Release);
        self.rings.arena().used.fetch_max(index as u32 + 1, Release);
        self.made.push((index, Rc::clone(&segment)));
        let rings = Arc::clone(&self.rings);
        Some(MappedRing { rings, index, segment, start, is_taken: Cell::new(false) })
    }

    /// Waits until the collector has attached each ring's shared memory segment, or has died.
    pub(in crate::capture) fn hand_over(&self) {
        let is_awaited = |slot: &Slot| {
            slot.is_attached.load(Acquire) == 0 && slot.stage.load(Acquire) == stage::OPEN
        };
        while self.made.iter().any(|&(index, _)| is_awaited(&self.slots()[index]))
            && !self.rings.arena().tracer.owner_has_died()
        {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// The ring's capacity in words.
fn size(segment: &RingSegment) -> usize {
    segment.words().len() - MAX_RECORD
}

/// A ring that is mapped into a target. Once this is dropped, the collector drains and frees it.
pub(in crate::capture) struct MappedRing {
    rings: Arc<Rings>,
    index: usize,
    segment: Rc<RingSegment>,
    start: u64,
    is_taken: Cell<bool>,
}

impl MappedRing {
    /// The ring's capacity in words.
    pub(in crate::capture) fn size(&self) -> usize {
        size(&self.segment)
    }

    pub(in crate::capture) fn addresses(&self) -> Range<u64> {
        self.start..self.start + (self.segment.memory.bytes() as u64).next_multiple_of(page_size())
    }

    /// Like [`Self::addresses`], but without the stack snapshot, which is mostly unused.
    pub(in crate::capture) fn data_addresses(&self) -> Range<u64> {
        self.start..self.start + self.segment.data_end() as u64
    }

    /// The snapshot's capacity in bytes. It is 0 if the run captures no stacks.
    pub(in crate::capture) fn snapshot_bytes(&self) -> u64 {
        self.rings.snapshot_bytes as u64
    }

    /// Whether no thread owns the ring and it is at least half empty, so a thread can take it.
    pub(in crate::capture) fn is_spare(&self) -> bool {
        !self.is_taken.get() && self.is_half_empty()
    }

    fn is_half_empty(&self) -> bool {
        let state = self.segment.state();
        let unread = state.head.load(Relaxed).wrapping_sub(state.tail.0.load(Acquire));
        unread as usize <= self.size() / 2
    }

    /// Copies a trampoline's saved registers into `bytes`, if this ring keeps them at `address`.
    /// This reads our own mapping, so it works even if the process is not dumpable.
    pub(in crate::capture) fn read_frame(&self, address: u64, bytes: &mut [u8]) -> bool {
        if address != self.start + offset_of!(RingState, frame) as u64 {
            return false;
        }
        for (bytes, word) in bytes.as_chunks_mut().0.iter_mut().zip(&self.segment.state().frame) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        true
    }
}

impl Drop for MappedRing {
    fn drop(&mut self) {
        self.rings.arena().slots[self.index].owner.futex.store(FUTEX_OWNER_DIED, Release);
    }
}

/// A ring that one thread has claimed. Once this is dropped, another thread may take the ring.
pub(in crate::capture) struct Ring {
    pub(in crate::capture) mapped: Rc<MappedRing>,
    seen: u32,
    /// The ring's write position before this thread's first hit.
    first: u32,
}

impl Ring {
    /// Takes a spare ring, and writes a `THREAD` record that names its new owner. `stack` is the
    /// range that trampolines may copy. It must be 64-byte aligned and fit in the stack snapshot.
    pub(in crate::capture) fn take(
        mapped: Rc<MappedRing>,
        [pid, tid]: [u32; 2],
        stack: Range<u64>,
    ) -> Self {
        mapped.is_taken.set(true);
        let header =
            cycles() << Header::TIME_SHIFT | 3 << Header::LENGTH_SHIFT | u64::from(tag::THREAD);
        let record = [header, pid.into(), tid.into(), stack.end];
        let state = mapped.segment.state();
        let snapshot_end = mapped.data_addresses().end + mapped.snapshot_bytes();
        state.stack.low.store(stack.start + SENT_BELOW_STACK_POINTER, Relaxed);
        state.stack.top.store(stack.end, Relaxed);
        state.stack.to_snapshot.store(snapshot_end.wrapping_sub(stack.end), Relaxed);
        state.stack.sent_from.store(stack.end, Relaxed);
        let head = state.head.load(Relaxed);
        for (word, value) in
            mapped.segment.words()[head as usize % mapped.size()..].iter().zip(record)
        {
            word.store(value, Relaxed);
        }
        let first = head.wrapping_add(record.len() as u32);
        state.head.store(first, Release);
        Self { mapped, seen: head, first }
    }

    pub(in crate::capture) fn is_unused(&self) -> bool {
        self.mapped.segment.state().head.load(Relaxed) == self.first
    }

    /// The ring's address in the target, by which the thread's trampolines find it.
    pub(in crate::capture) fn key(&self) -> u64 {
        self.mapped.start
    }

    /// Whether a trampoline has found the ring full since this was last called.
    pub(in crate::capture) fn was_full(&self) -> bool {
        self.mapped.segment.state().was_full.swap(0, Relaxed) != 0
    }

    /// Whether a trampoline has failed to send its stack since this was last called.
    pub(in crate::capture) fn was_sending_stack(&self) -> bool {
        let stack = &self.mapped.segment.state().stack;
        let nothing_sent = stack.top.load(Relaxed);
        stack.sent_from.compare_exchange(u64::MAX, nothing_sent, Relaxed, Relaxed).is_ok()
    }

    /// Waits up to about a millisecond for the collector to drain half of the ring. With a full
    /// ring, the thread would trap at every hit, which would slow the collector further.
    pub(in crate::capture) fn wait_for_room(&self) {
        for _ in 0..8 {
            if self.mapped.is_half_empty() {
                return;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Whether the thread has written to the ring since this method was last called.
    pub(in crate::capture) fn has_new_hits(&mut self) -> bool {
        let head = self.mapped.segment.state().head.load(Relaxed);
        std::mem::replace(&mut self.seen, head) != head
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.mapped.is_taken.set(false);
    }
}
