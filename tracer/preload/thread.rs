//! Per-thread state, and the slow path that makes system calls. The slow path runs at a thread's
//! first hook, and again after a fork, after dropped records, or for a function in a new mapping.

use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::layout::{Arena, MAX_RECORD, tag};
use crate::maps::Maps;
use crate::mode::VERBOSE;
use crate::process::{self, PARENT, PROCESS};
use crate::ring::{Head, MAX_HOOK_WORDS, Mapping, Ring};
use crate::stack::Stack;
use crate::sys::{self, Rseq};

/// Per-thread data that is too large for thread-local storage. All zeroes is a valid value.
#[repr(C)]
pub(crate) struct Memory {
    pub(crate) maps: Maps,
    pub(crate) stack: Stack,
    rings: Mapping,
}

// Define the TLS in assembly: stable Rust offers it only through `std`, which may allocate.
core::arch::global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign {align}",
    ".globl sdt_thread",
    ".hidden sdt_thread",
    "sdt_thread: .zero {size}",
    ".popsection",
    align = const align_of::<Thread>(),
    size = const size_of::<Thread>(),
);

/// A thread's state. It starts as all zeroes, which means that it has run no hook.
#[repr(C)]
pub(crate) struct Thread {
    /// `Process::stamp` plus 1, as of the last [`Self::prepare`]. 0 forces a new `prepare`.
    pub(crate) prepared: Cell<u64>,
    /// Counts attempts to write a record. If it changes during a hook, a signal handler ran hooks.
    pub(crate) turns: AtomicU64,
    /// A private copy of the call depth. A forked child needs it, because its parent keeps changing
    /// the depth in the shared slot.
    pub(crate) depth: Cell<u32>,
    pub(crate) rseq: Cell<*mut Rseq>,
    /// The thread's `Memory`. It is null until the thread first gets a ring.
    memory: Cell<*const Memory>,
    ring: Cell<core::mem::MaybeUninit<Ring>>,
    /// Whether verbose mode is dropping records: from when the ring fills until a `GAP` is written.
    pub(crate) dropping: Cell<bool>,
    /// Whether the hooks are off, because the thread cannot be traced or is in our slow path.
    pub(crate) disabled: Cell<bool>,
    restartable: Cell<bool>,
    /// If this thread has called `clone` directly: its process's serial number and its own tid.
    pub(crate) shared_by: Cell<(u32, u32)>,
    /// The serial number of the process in which the ring was claimed.
    process: Cell<u32>,
    /// `Process::stamp` as of when `Memory::maps` was filled. A newer stamp makes that cache stale.
    maps_stamp: Cell<Option<core::num::NonZeroU64>>,
    /// A scratch buffer that records are written to while verbose mode is dropping them.
    pub(crate) discard: UnsafeCell<[u64; MAX_HOOK_WORDS]>,
    own_rseq: UnsafeCell<Rseq>,
}

impl Thread {
    #[inline]
    pub(crate) fn current() -> &'static Self {
        // SAFETY: the reference cannot leave the thread, because `Thread` is not `Sync`.
        unsafe { &*crate::arch::thread_state().cast() }
    }

    /// Whether a child made by a direct `clone` call may share this state. False after a fork.
    pub(crate) fn is_shared(&self) -> bool {
        let (process, tid) = self.shared_by.get();
        tid != 0 && process == PROCESS.identity().0
    }

    /// # Safety
    /// [`Self::prepare`] must have succeeded at least once.
    #[inline]
    pub(crate) unsafe fn parts(&self) -> (Ring, &Memory) {
        // SAFETY: `claim` has set both, and the memory is never unmapped while the thread lives.
        unsafe { (self.ring.get().assume_init(), &*self.memory.get()) }
    }

    /// Prepares the thread to record a call of `function`. Returns the value to store in
    /// [`Self::prepared`], or `None` if the thread cannot be traced.
    ///
    /// # Safety
    /// Signals must be blocked.
    pub(crate) unsafe fn prepare(&self, function: usize) -> Option<u64> {
        let arena = process::attach()?;
        let is_new = self.memory.get().is_null() || self.process.get() != PROCESS.identity().0;
        if is_new {
            self.claim(arena)?;
        }
        // SAFETY: the thread has claimed a ring, now or earlier.
        let (mut ring, memory) = unsafe { self.parts() };
        let head = ring.head();
        if memory.stack.make_room(head.depth).is_none() {
            arena.unmapped.fetch_add(1, Relaxed);
            return None;
        }
        // Grow the ring if it cannot fit two `MAP` records and a record for each inherited frame.
        let frames = if is_new { head.depth as usize } else { 0 };
        if ring.may_grow && ring.room(head) < 2 * MAX_RECORD + 16 * frames {
            ring.grow(&memory.rings);
            self.ring.set(core::mem::MaybeUninit::new(ring));
        }
        let stamp = PROCESS.settled_stamp().and_then(core::num::NonZeroU64::new);
        if self.maps_stamp.replace(stamp) != stamp || stamp.is_none() {
            memory.maps.forget();
        }
        // SAFETY: `announce` needs signals to be blocked, and our caller guarantees that they are.
        let announce = |address: usize| unsafe { memory.maps.announce(&ring, address) };
        let catch_up = || {
            if self.dropping.get() {
                if !can_resume(&ring) {
                    return None;
                }
                ring.push(tag::GAP, &[ring.slot.dropped.load(Relaxed)])?;
            }
            if is_new || self.dropping.get() {
                // List the open frames: the tracer missed their entries, or lost track in a gap.
                let depth = ring.head().depth;
                let most = if VERBOSE { ring.size / 16 } else { u32::MAX };
                for at in depth.saturating_sub(most)..depth {
                    let function = memory.stack.at(at).call.function;
                    announce(function)?;
                    ring.push(tag::FRAME, &[function as u64, at.into()])?;
                }
            }
            announce(function)
        };
        match catch_up() {
            None if !VERBOSE => return None,
            done => self.dropping.set(done.is_none()),
        }
        match stamp {
            Some(stamp) if self.restartable.get() && !self.is_shared() => Some(stamp.get() + 1),
            _ => Some(0),
        }
    }

    fn open_ring(&self, arena: &'static Arena, index: usize) -> Option<(Ring, &'static Memory)> {
        // SAFETY: each address points to a `Memory` that no other thread uses or ever unmaps.
        let memory = unsafe {
            if let Some(inherited) = self.memory.get().as_ref() {
                inherited.rings.forget();
                inherited
            } else {
                let used = process::memory_of_slot(index).load(Relaxed);
                let address = if used == 0 { sys::map_private(size_of::<Memory>())? } else { used };
                &*(address as *const Memory)
            }
        };
        Some((Ring::open(arena, index, &memory.rings)?, memory))
    }

    fn claim(&self, arena: &'static Arena) -> Option<()> {
        let index = Ring::claim_slot(arena)?;
        let Some((ring, memory)) = self.open_ring(arena, index) else {
            arena.unmapped.fetch_add(1, Relaxed);
            return None;
        };
        if self.memory.get().is_null() {
            self.memory.set(memory);
            // SAFETY: thread-local storage lasts as long as the thread.
            let rseq = unsafe { sys::rseq(self.own_rseq.get()) };
            arena.slowed.fetch_add(rseq.is_none().into(), Relaxed);
            self.restartable.set(rseq.is_some());
            self.rseq.set(rseq.unwrap_or(self.own_rseq.get()));
        } else {
            // This is a forked child, so start its new ring at the call depth that it inherited.
            ring.set_head(Head { position: 0, depth: self.depth.get() });
        }
        process::memory_of_slot(index).store(self.memory.get() as usize, Relaxed);
        self.ring.set(core::mem::MaybeUninit::new(ring));
        let (serial, pid) = PROCESS.identity();
        self.process.set(serial);
        self.dropping.set(false);
        self.maps_stamp.set(None);
        // A `vfork` child shares this ring with its parent thread, so record the parent's tid. libc
        // wrote that tid into the slot's mutex when it locked it.
        let tid = if sys::pid() == pid { sys::tid() } else { ring.slot.owner.futex.load(Relaxed) };
        let [name, rest] = sys::command_name();
        let parent = PARENT.load(Relaxed);
        ring.push(tag::THREAD, &[pid.into(), tid.into(), serial.into(), parent.into(), name, rest])
    }
}

/// Whether to stop dropping records. We wait for a half-empty ring, to avoid many short gaps.
#[inline]
pub(crate) fn can_resume(ring: &Ring) -> bool {
    ring.room(ring.head()) >= ring.size as usize / 2
}
