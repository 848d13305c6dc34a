//! The tracer's view of the arena: shared memory with a slot that describes each thread's ring. For
//! `--instrument`, the arena holds the rings too.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::layout::{Arena, MAX_RECORD, SLOTS};
use crate::sys::shared_memory::Segment;

/// The smallest ring size in bytes. It leaves room for four of the longest records.
const MIN_RING: u64 = (4 * MAX_RECORD * size_of::<u64>()) as u64;
const LARGEST_RING: u64 = 1 << 30;

/// Ring sizes in words: a thread's first ring, and the larger ring that replaces it.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) first: u32,
    pub(crate) large: u32,
}

impl Sizes {
    pub(crate) fn new(first_bytes: u64, large_bytes: u64) -> Self {
        let words =
            |bytes: u64| (bytes.clamp(MIN_RING, LARGEST_RING).next_power_of_two() / 8) as u32;
        Self { first: words(first_bytes.min(large_bytes)), large: words(large_bytes) }
    }

    fn offset(self, index: usize) -> usize {
        Arena::ring_offset(self.first, self.large, index)
    }

    /// The size of a file with the arena and all its rings.
    pub(crate) fn bytes(self) -> usize {
        self.offset(SLOTS)
    }
}

enum Memory {
    File(MmapRaw),
    Segment(Segment),
}

pub(crate) struct Rings {
    memory: Memory,
    /// Our own copy of the ring sizes, because the target can overwrite the copy in the arena.
    pub(crate) sizes: Sizes,
    /// The bytes that each segment reserves for a stack snapshot. It is 0 if no stacks are taken.
    pub(crate) snapshot_bytes: usize,
}

impl Rings {
    /// Resizes `file` to hold the arena and its rings, and maps it. The file must never shrink.
    pub(crate) fn in_file(file: &File, sizes: Sizes) -> io::Result<Self> {
        file.set_len(sizes.bytes() as u64)?;
        let memory = MmapOptions::new().no_reserve_swap().map_raw(file)?;
        memory.advise(Advice::DontDump)?;
        memory.advise(Advice::DontFork)?;
        Ok(Self { memory: Memory::File(memory), sizes, snapshot_bytes: 0 })
    }

    /// Puts the slots in System V shared memory, which the agent inherits when we fork it. Each
    /// ring is a separate segment, and the ring's slot stores the segment's id.
    pub(crate) fn in_segments(sizes: Sizes, snapshot_bytes: usize) -> io::Result<Self> {
        Ok(Self { memory: Memory::Segment(Segment::new(Arena::BYTES)?), sizes, snapshot_bytes })
    }

    fn start(&self) -> *const u8 {
        match &self.memory {
            Memory::File(memory) => memory.as_ptr(),
            Memory::Segment(segment) => segment.start(),
        }
    }

    pub(crate) fn arena(&self) -> &Arena {
        // SAFETY: the mapping is aligned and large enough, and any bits are a valid `Arena`.
        unsafe { &*self.start().cast() }
    }

    /// Locks the robust mutex through which the hooks detect our death. Returns false on failure.
    pub(crate) fn lock_for_this_thread(&self) -> bool {
        // SAFETY: only the collector thread calls this, once, and the mutex stays mapped until that
        // thread has been joined.
        unsafe { self.arena().tracer.lock_for_life() }
    }

    /// Returns a slot's first and large rings, each with the overflow space after its end. Returns
    /// `None` if each ring is a separate System V segment.
    pub(super) fn in_slot(&self, index: usize) -> Option<[&[AtomicU64]; 2]> {
        let Memory::File(memory) = &self.memory else { return None };
        assert!(index < SLOTS);
        // SAFETY: `index < SLOTS`, so both rings lie inside the mapping, which lives as long as
        // `self`. The elements are atomics, so the target may write to them concurrently.
        let ring = |offset: usize, words: u32| unsafe {
            std::slice::from_raw_parts(
                memory.as_ptr().add(offset).cast(),
                words as usize + MAX_RECORD,
            )
        };
        let Sizes { first, large } = self.sizes;
        let start = self.sizes.offset(index);
        Some([ring(start, first), ring(start + Arena::ring_bytes(first), large)])
    }
}
