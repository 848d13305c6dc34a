//! A ring of the jump back end. Each has its own segment, so a process maps only its own rings.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::layout::MAX_RECORD;
use crate::sys::shared_memory::Segment;

/// Keeps what one side writes off the cache lines that the other side writes.
#[repr(C, align(128))]
pub(crate) struct CachePadded<T>(pub(crate) T);

/// The header before a ring's data. Positions count words, and wrap at 2^32.
#[repr(C)]
pub(crate) struct RingState {
    /// A magic number that distinguishes a ring from other data at the segment base.
    pub(crate) magic: AtomicU32,
    /// The position at which the target writes its next record.
    pub(crate) head: AtomicU32,
    pub(crate) size: AtomicU32,
    pub(crate) was_full: AtomicU32,
    /// The address of the ring's data in the target.
    pub(crate) address: AtomicU64,
    /// Where a trampoline keeps the program's registers.
    pub(crate) frame: [AtomicU64; 8],
    /// The position of the next record that the collector will read.
    pub(crate) tail: CachePadded<AtomicU32>,
}

pub(crate) struct RingSegment(pub(crate) Segment);

impl RingSegment {
    pub(crate) fn bytes_for(words: usize) -> usize {
        size_of::<RingState>() + (words + MAX_RECORD) * size_of::<u64>()
    }

    pub(crate) fn new(words: usize) -> io::Result<Self> {
        Segment::new(Self::bytes_for(words)).map(Self)
    }

    pub(super) fn attach(id: c_int) -> Option<Self> {
        let segment = Segment::attach(id).ok()?;
        (segment.bytes() >= Self::bytes_for(1)).then_some(Self(segment))
    }

    pub(crate) fn state(&self) -> &RingState {
        // SAFETY: the mapping is page-aligned and larger than a `RingState`. That struct holds only
        // atomics, so any bits are valid and the target may write to it concurrently.
        unsafe { &*self.0.start().cast() }
    }

    /// Returns the ring's data, including the overflow space after its end.
    pub(crate) fn words(&self) -> &[AtomicU64] {
        let length = (self.0.bytes() - size_of::<RingState>()) / size_of::<u64>();
        // SAFETY: the slice is the rest of the mapping, and atomics allow concurrent writes.
        unsafe {
            std::slice::from_raw_parts(self.0.start().add(size_of::<RingState>()).cast(), length)
        }
    }
}
