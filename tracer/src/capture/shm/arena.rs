//! The tracer's view of the memory that holds the rings.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::layout::{Arena, MAX_RECORD, SLOTS};
use crate::sys::shared_memory::Segment;

/// A ring must hold the longest record, with room to spare.
const MIN_RING: u64 = (4 * MAX_RECORD * size_of::<u64>()) as u64;
const LARGEST_RING: u64 = 1 << 30;

/// How many words each ring has: the first `large_count` have `large`, and the rest `small`.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    large: u32,
    large_count: usize,
    small: u32,
}

impl Sizes {
    pub(crate) fn new(large_bytes: u64, large_count: usize, small_bytes: u64) -> Self {
        let words =
            |bytes: u64| (bytes.clamp(MIN_RING, LARGEST_RING).next_power_of_two() / 8) as u32;
        Self { large: words(large_bytes), large_count, small: words(small_bytes) }
    }

    fn offset(self, index: usize) -> usize {
        let small_rings = index.saturating_sub(self.large_count);
        let small_bytes = Arena::ring_offset(self.small, small_rings) - Arena::BYTES;
        Arena::ring_offset(self.large, index - small_rings) + small_bytes
    }

    /// The size of the arena with all its rings.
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
    /// Our own copy, because the program can overwrite the size that is in the arena.
    pub(crate) sizes: Sizes,
}

impl Rings {
    /// Gives `file` its size, which must then never shrink.
    pub(crate) fn in_file(file: &File, sizes: Sizes) -> io::Result<Self> {
        file.set_len(sizes.bytes() as u64)?;
        let memory = MmapOptions::new().no_reserve_swap().map_raw(file)?;
        memory.advise(Advice::DontDump)?;
        memory.advise(Advice::DontFork)?;
        Ok(Self { memory: Memory::File(memory), sizes })
    }

    /// Puts the rings in System V shared memory, which the agent inherits when it is forked.
    pub(crate) fn in_segment(sizes: Sizes) -> io::Result<Self> {
        Ok(Self { memory: Memory::Segment(Segment::new(sizes.bytes())?), sizes })
    }

    pub(crate) fn segment(&self) -> Option<&Segment> {
        match &self.memory {
            Memory::File(_) => None,
            Memory::Segment(segment) => Some(segment),
        }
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

    /// Locks the robust mutex by which the hooks see the tracer's death. Returns whether that
    /// worked.
    pub(crate) fn lock_for_this_thread(&self) -> bool {
        // SAFETY: only the collector's thread calls this, once, and is joined before we unmap.
        unsafe { self.arena().tracer.lock_for_life() }
    }

    /// The size of a ring, in words.
    pub(crate) fn words(&self, index: usize) -> usize {
        (if index < self.sizes.large_count { self.sizes.large } else { self.sizes.small }) as usize
    }

    /// Where a ring starts in the arena, in bytes.
    pub(crate) fn offset(&self, index: usize) -> usize {
        self.sizes.offset(index)
    }

    /// A ring, with the room past its end.
    pub(crate) fn ring(&self, index: usize) -> &[AtomicU64] {
        assert!(index < SLOTS);
        // SAFETY: the mapping holds that many rings, and atomics may change under us.
        unsafe {
            let start = self.start().add(self.offset(index));
            std::slice::from_raw_parts(start.cast(), self.words(index) + MAX_RECORD)
        }
    }
}
