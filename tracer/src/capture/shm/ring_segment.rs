//! The shared memory for one ring of the jump back end. Each ring has its own segment, so that a
//! process maps only its own rings.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::layout::MAX_RECORD;
use crate::sys::shared_memory::Segment;

/// Gives a value its own cache line, to avoid false sharing between the writer and the reader.
#[repr(C, align(128))]
pub(crate) struct CachePadded<T>(pub(crate) T);

/// The header before a ring's data. Positions count words, and wrap at 2^32.
#[repr(C)]
pub(crate) struct RingState {
    /// A magic number by which a trampoline checks that it has found a ring, and not other data.
    pub(crate) magic: AtomicU32,
    /// The position at which the target writes its next record.
    pub(crate) head: AtomicU32,
    pub(crate) size: AtomicU32,
    pub(crate) was_full: AtomicU32,
    /// The address of the ring's data in the target.
    pub(crate) address: AtomicU64,
    /// The save area in which a trampoline spills the program's registers.
    pub(crate) frame: [AtomicU64; 8],
    pub(crate) stack: StackState,
    pub(crate) tail: CachePadded<AtomicU32>,
}

/// What a trampoline needs to send its thread's stack. All addresses are the target's.
#[repr(C)]
pub(crate) struct StackState {
    /// The stack is sent only if the stack pointer lies in `low..top`.
    pub(crate) low: AtomicU64,
    pub(crate) top: AtomicU64,
    /// The offset from a stack address to its copy in the snapshot.
    pub(crate) to_snapshot: AtomicU64,
    /// The snapshot matches the reader's copy of the stack from this address up. It is `u64::MAX`
    /// while a trampoline is sending, so that an interrupted send makes the next one start over.
    pub(crate) sent_from: AtomicU64,
    pub(crate) scratch: [AtomicU64; 3],
}

/// Holds a `RingState`, the ring's data, and then the snapshot of the thread's stack.
pub(crate) struct RingSegment {
    pub(crate) memory: Segment,
    snapshot_bytes: usize,
}

impl RingSegment {
    pub(crate) fn bytes_for(words: usize, snapshot_bytes: usize) -> usize {
        size_of::<RingState>() + (words + MAX_RECORD) * size_of::<u64>() + snapshot_bytes
    }

    pub(crate) fn new(words: usize, snapshot_bytes: usize) -> io::Result<Self> {
        Ok(Self { memory: Segment::new(Self::bytes_for(words, snapshot_bytes))?, snapshot_bytes })
    }

    pub(super) fn attach(id: c_int, snapshot_bytes: usize) -> Option<Self> {
        let memory = Segment::attach(id).ok()?;
        let is_whole = memory.bytes() >= Self::bytes_for(1, snapshot_bytes);
        is_whole.then_some(Self { memory, snapshot_bytes })
    }

    /// The offset at which the ring's data ends, and the snapshot starts.
    pub(crate) fn data_end(&self) -> usize {
        self.memory.bytes() - self.snapshot_bytes
    }

    pub(crate) fn state(&self) -> &RingState {
        // SAFETY: the mapping is page-aligned and larger than a `RingState`. That struct holds only
        // atomics, so any bits are valid and the target may write to it concurrently.
        unsafe { &*self.memory.start().cast() }
    }

    /// Returns the ring's data, including the overflow space after its end.
    pub(crate) fn words(&self) -> &[AtomicU64] {
        let length = (self.data_end() - size_of::<RingState>()) / size_of::<u64>();
        // SAFETY: the slice lies inside the mapping, and atomics allow concurrent writes.
        unsafe {
            std::slice::from_raw_parts(
                self.memory.start().add(size_of::<RingState>()).cast(),
                length,
            )
        }
    }
}
