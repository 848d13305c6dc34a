//! The memory that the preloaded hooks share with the tracer. Both sides compile this file.
//!
//! ```text
//! Arena, with a Slot for each thread | first ring 0 | large ring 0 | first ring 1 | …
//! ```
//!
//! A thread starts by mapping only its first ring, and maps the large one when the first fills.
//!
//! A ring holds records of 64-bit words. Only its thread writes to it, and only the tracer reads.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

/// The tracer replaces this text with the arena's path in its copy of the hook library. We cannot
/// use an environment variable, since a hook may run before the environment is readable.
pub(crate) const PATH_PLACEHOLDER: [u8; 48] = *b"the path of the arena is written over this text\0";

/// How many threads can be traced at one time.
pub(crate) const SLOTS: usize = 2048;

/// The room for each path in [`Arena::isolated`], in bytes.
pub(crate) const ISOLATED_PATH: usize = 240;

/// The maximum record length, in words. Each ring has this much spare room past its end, so that a
/// record never has to wrap around.
pub(crate) const MAX_RECORD: usize = 1 << LENGTH_BITS;

/// Record tags. Each one's comment describes the words that follow the header.
pub(crate) mod tag {
    /// A function was entered. Payload: its address, and in verbose mode the call site.
    pub(crate) const ENTRY: u64 = 0;
    /// A function returned. The payload is empty, or in verbose mode its address and the call site.
    pub(crate) const EXIT: u64 = 1;
    /// An exit from a function that has no open frame. The payload is the same as for `EXIT`.
    pub(crate) const STRAY: u64 = 2;
    /// Frames ended without an exit hook, as after `longjmp`. Payload: how many frames ended, and
    /// how many of the outermost ones were inlined into a frame that is still open.
    pub(crate) const UNWIND: u64 = 3;
    /// A frame is open, but its `ENTRY` is not in this ring. Payload: its function and its depth.
    pub(crate) const FRAME: u64 = 4;
    /// Events were dropped. Payload: the thread's total of dropped events so far.
    pub(crate) const GAP: u64 = 5;
    /// The first record of a ring. Payload: the pid; the tid; the process's serial number, which
    /// changes at each fork and exec; the parent's pid after a fork, or 0; and a 16-byte comm.
    pub(crate) const THREAD: u64 = 6;
    /// A line of `/proc/self/maps`, padded with NULs.
    pub(crate) const MAP: u64 = 7;
}

const TAG_BITS: u32 = 4;
const LENGTH_BITS: u32 = 10;

/// The first word of a record. From the low bits up it holds the tag, the payload's length, and the
/// low bits of the time.
#[derive(Clone, Copy)]
pub(crate) struct Header(pub(crate) u64);

impl Header {
    pub(crate) const TIME_SHIFT: u32 = TAG_BITS + LENGTH_BITS;
    pub(crate) const LENGTH_SHIFT: u32 = TAG_BITS;

    /// The record's length in words, with the header.
    #[inline]
    pub(crate) fn words(self) -> usize {
        (self.0 >> Self::LENGTH_SHIFT) as usize % MAX_RECORD + 1
    }
}

pub(crate) const FUTEX_OWNER_DIED: u32 = 0x4000_0000;

/// A robust mutex that a thread locks and never unlocks. The kernel marks it when that thread ends
/// in any way, so the tracer and the hooks can each detect the other's death without a system call.
#[repr(C, align(8))]
pub(crate) struct RobustMutex {
    /// The futex word: the tid of the thread that holds the mutex, plus flag bits.
    pub(crate) futex: AtomicU32,
    rest: UnsafeCell<[u32; 11]>,
}

// SAFETY: only the kernel and the thread that calls `lock_for_life` touch `rest`.
unsafe impl Sync for RobustMutex {}

unsafe extern "C" {
    fn pthread_mutexattr_init(attributes: *mut u64) -> i32;
    fn pthread_mutexattr_setpshared(attributes: *mut u64, shared: i32) -> i32;
    fn pthread_mutexattr_setrobust(attributes: *mut u64, robust: i32) -> i32;
    fn pthread_mutex_init(mutex: *const RobustMutex, attributes: *const u64) -> i32;
    fn pthread_mutex_trylock(mutex: *const RobustMutex) -> i32;
}

impl RobustMutex {
    /// Locks the mutex for the rest of the calling thread's life. Returns true on success.
    ///
    /// # Safety
    /// No living thread may hold the mutex, and it must stay mapped until this thread has ended.
    pub(crate) unsafe fn lock_for_life(&self) -> bool {
        let mut attributes: u64 = 0;
        // SAFETY: `attributes` and `self` are big enough for libc's types. No call here allocates.
        unsafe {
            pthread_mutexattr_init(&raw mut attributes) == 0
                && pthread_mutexattr_setpshared(&raw mut attributes, 1) == 0
                && pthread_mutexattr_setrobust(&raw mut attributes, 1) == 0
                && pthread_mutex_init(self, &raw const attributes) == 0
                && pthread_mutex_trylock(self) == 0
        }
    }

    pub(crate) fn owner_has_died(&self) -> bool {
        self.futex.load(Ordering::Acquire) & FUTEX_OWNER_DIED != 0
    }
}

pub(crate) mod stage {
    pub(crate) const FREE: u32 = 0;
    pub(crate) const OPEN: u32 = 1;
}

/// The values of [`Slot::growth`].
#[allow(dead_code, reason = "the hooks need only one of them")]
pub(crate) mod growth {
    pub(crate) const NONE: u32 = 0;
    /// The writer has moved to its large ring, but the first ring may still hold unread records.
    pub(crate) const WRITER_MOVED: u32 = 1;
    pub(crate) const BOTH_MOVED: u32 = 2;
}

/// The state of one thread's rings. Positions are in words, and wrap at 2^32. The hooks write the
/// fields in the first cache line, and the tracer writes those in the second.
#[repr(C, align(128))]
pub(crate) struct Slot {
    /// The low 32 bits are the thread's write position, and the high 32 bits are its call depth.
    /// They share a word so that one store updates both.
    pub(crate) head: AtomicU64,
    pub(crate) dropped: AtomicU64,
    pub(crate) owner: RobustMutex,
    /// The position up to which the tracer has read.
    pub(crate) tail: AtomicU32,
    /// A [`stage`] constant. Any other value means that a thread is setting the slot up.
    pub(crate) stage: AtomicU32,
    /// A value from [`growth`]. Once the thread moves to a large ring, records start at `moved_at`.
    pub(crate) growth: AtomicU32,
    pub(crate) moved_at: AtomicU32,
    /// The id of the ring's System V shared memory segment, and whether the reader has attached
    /// it. Only the jump back end uses these two fields.
    pub(crate) segment: AtomicU32,
    pub(crate) is_attached: AtomicU32,
}

/// An empty type that is aligned to the largest page size that the kernel can have.
#[cfg_attr(target_arch = "x86_64", repr(C, align(4096)))]
#[cfg_attr(target_arch = "aarch64", repr(C, align(65536)))]
pub(crate) struct PageAligned;

#[repr(C)]
pub(crate) struct Arena {
    pub(crate) tracer: RobustMutex,
    /// The sizes, in words, of a thread's initial ring and its large ring. Both are powers of two.
    pub(crate) first_words: AtomicU32,
    pub(crate) large_words: AtomicU32,
    /// Nonzero if timestamps are in cycles, and zero if in nanoseconds of `CLOCK_MONOTONIC`.
    pub(crate) cycles: AtomicU32,
    /// How far the tracer's `CLOCK_MONOTONIC` is ahead of the host's, as the bits of an `i64`.
    pub(crate) clock_offset: AtomicU64,
    /// The high-water mark of slots: none at or above this index has ever been used.
    pub(crate) used: AtomicU32,
    /// A counter that gives each process a unique serial number. It holds the last one given out.
    pub(crate) serial: AtomicU64,
    /// The number of threads that went untraced because no slot was free.
    pub(crate) without_slot: AtomicU64,
    /// The number of processes and threads that could not map the memory that the hooks need.
    pub(crate) unmapped: AtomicU64,
    /// The number of attempts to start a program that would not load the hooks.
    pub(crate) unhooked: AtomicU64,
    /// The number of threads that lack rseq, and so must block signals in each hook.
    pub(crate) slowed: AtomicU64,
    /// The total time that threads have waited for room in a full ring, in nanoseconds.
    pub(crate) waited: AtomicU64,
    /// The number of threads that called `clone` directly, and so check their tid in each hook.
    pub(crate) cloning: AtomicU64,
    /// Nonzero if calls went unrecorded in a child that was made by calling `clone` directly.
    pub(crate) cloned: AtomicU64,
    /// The number of libraries that were loaded where they cannot see our hooks. `isolated` has the
    /// paths of the first few. A path with no final NUL was truncated.
    pub(crate) isolated_count: AtomicU64,
    pub(crate) isolated: [[AtomicU8; ISOLATED_PATH]; 16],
    /// For each signal, the pid of the last child that `wait` reported as killed by it, or 0.
    pub(crate) killed: [AtomicU32; 32],
    pub(crate) slots: [Slot; SLOTS],
}

/// The pid in [`Arena::killed`] for a child of `system` or `popen`, which report no pid.
pub(crate) const UNKNOWN_PID: u32 = u32::MAX;

impl Arena {
    /// The arena's size, rounded up to the largest page size so that rings start on a page.
    pub(crate) const BYTES: usize = size_of::<Self>().next_multiple_of(align_of::<PageAligned>());

    /// The size of a ring in bytes, including the overflow room at its end, rounded up to pages.
    pub(crate) fn ring_bytes(words: u32) -> usize {
        ((words as usize + MAX_RECORD) * size_of::<u64>())
            .next_multiple_of(align_of::<PageAligned>())
    }

    /// The byte offset of slot `index`'s rings. Passing [`SLOTS`] gives the arena's total size.
    pub(crate) fn ring_offset(first_words: u32, large_words: u32, index: usize) -> usize {
        Self::BYTES + index * (Self::ring_bytes(first_words) + Self::ring_bytes(large_words))
    }
}
