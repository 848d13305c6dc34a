//! The writer's side of a thread's ring buffer.

use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::arch;
use crate::layout::{Arena, Header, Slot, growth, stage};
use crate::mode::VERBOSE;
use crate::process::{self, DETACHED, PROCESS};
use crate::sys::{self, File, Rseq};
use crate::timens;

/// The most words that a hook writes at once.
pub(crate) const MAX_HOOK_WORDS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub(crate) position: u32,
    pub(crate) depth: u32,
}

impl Head {
    #[inline]
    pub(crate) fn bits(self) -> u64 {
        u64::from(self.depth) << 32 | u64::from(self.position)
    }
}

/// The values of `Thread::turns` and `Process::stamp` when a hook starts. If either has changed by
/// the commit, a signal handler, fork or `dlclose` intervened, so the hook rebuilds its record.
#[derive(Clone, Copy)]
pub(crate) struct Guard<'a> {
    pub(crate) rseq: *mut Rseq,
    pub(crate) turns: &'a AtomicU64,
    pub(crate) turn: u64,
    pub(crate) stamp: u64,
}

/// Where this process has mapped one slot's rings. `bytes` is 0 until they are mapped.
#[repr(C)]
pub(crate) struct Mapping {
    start: Cell<usize>,
    bytes: Cell<usize>,
}

impl Mapping {
    /// Forgets the mapping. Call it in a forked child, which does not inherit the rings.
    pub(crate) fn forget(&self) {
        self.bytes.set(0);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Ring {
    pub(crate) arena: &'static Arena,
    pub(crate) slot: &'static Slot,
    words: *mut u64,
    pub(crate) size: u32,
    pub(crate) may_grow: bool,
    cycles: bool,
    /// The offset to add, with wrapping, to our `CLOCK_MONOTONIC` to get the tracer's.
    clock_shift: u64,
}

impl Ring {
    pub(crate) fn claim_slot(arena: &Arena) -> Option<usize> {
        const SETTING_UP: u32 = stage::OPEN + 1;
        let take = |slot: &Slot| {
            slot.stage.load(Relaxed) == stage::FREE
                && slot.stage.compare_exchange(stage::FREE, SETTING_UP, Acquire, Relaxed).is_ok()
        };
        loop {
            let freed_soon = arena
                .slots
                .iter()
                .any(|slot| slot.stage.load(Relaxed) == stage::FREE || slot.owner.owner_has_died());
            match arena.slots.iter().position(take) {
                Some(index) => return Some(index),
                None if !VERBOSE && freed_soon && wait(arena) => {}
                None => {
                    arena.without_slot.fetch_add(1, Relaxed);
                    return None;
                }
            }
        }
    }

    /// Opens the first ring of a slot that the calling thread has claimed.
    pub(crate) fn open(arena: &'static Arena, index: usize, mapping: &Mapping) -> Option<Self> {
        let slot = arena.slots.get(index)?;
        let size = arena.first_words.load(Relaxed);
        let large = arena.large_words.load(Relaxed);
        if mapping.bytes.get() == 0 {
            let bytes = Arena::ring_bytes(size);
            mapping.start.set(process::map_part(
                arena,
                Arena::ring_offset(size, large, index),
                bytes,
            )?);
            mapping.bytes.set(bytes);
        }
        // SAFETY: the arena stays mapped, and the slot is ours alone.
        if !unsafe { slot.owner.lock_for_life() } {
            return None;
        }
        arena.used.fetch_max(index as u32 + 1, Relaxed);
        slot.stage.store(stage::OPEN, Release);
        let cycles = arena.cycles.load(Relaxed) != 0;
        let clock_shift = if cycles { 0 } else { clock_shift(arena).unwrap_or(0) };
        let words = mapping.start.get() as *mut u64;
        Some(Self { arena, slot, words, size, may_grow: large > size, cycles, clock_shift })
    }

    /// Switches to the large ring, if it can be mapped. Signals must be blocked.
    pub(crate) fn grow(&mut self, mapping: &Mapping) {
        self.may_grow = false;
        let large = self.arena.large_words.load(Relaxed);
        let first_bytes = Arena::ring_bytes(self.size);
        let bytes = first_bytes + Arena::ring_bytes(large);
        if !PROCESS.reserve_growth(bytes - mapping.bytes.get()) {
            return;
        }
        // SAFETY: the mapping is ours, and is shared.
        unsafe { sys::unlock(mapping.start.get(), mapping.bytes.get()) };
        // SAFETY: only an interrupted hook can still hold the old address, and that hook's commit
        // will fail before it writes anything there.
        let moved = unsafe { sys::remap(mapping.start.get(), mapping.bytes.get(), bytes) };
        let Some(start) = moved else { return };
        mapping.start.set(start);
        mapping.bytes.set(bytes);
        self.words = (start + first_bytes) as *mut u64;
        self.size = large;
        self.slot.moved_at.store(self.head().position, Relaxed);
        self.slot.growth.store(growth::WRITER_MOVED, Release);
    }

    #[inline]
    pub(crate) fn head(&self) -> Head {
        let bits = self.slot.head.load(Relaxed);
        Head { position: bits as u32, depth: (bits >> 32) as u32 }
    }

    /// Stores the head without a restartable sequence, so signals must be blocked.
    pub(crate) fn set_head(&self, head: Head) {
        self.slot.head.store(head.bits(), Release);
    }

    #[inline]
    pub(crate) fn room(&self, head: Head) -> usize {
        let unread = head.position.wrapping_sub(self.slot.tail.load(Acquire));
        self.size.saturating_sub(unread) as usize
    }

    #[inline]
    pub(crate) fn place(&self, head: Head) -> *mut u64 {
        self.words.wrapping_add((head.position & (self.size - 1)) as usize)
    }

    /// Builds a record header, stamped with the current time, for a payload of `payload` words.
    #[inline]
    pub(crate) fn header(&self, tag: u64, payload: usize) -> u64 {
        let time = if self.cycles {
            arch::cycles()
        } else {
            sys::monotonic().wrapping_add(self.clock_shift)
        };
        time << Header::TIME_SHIFT | (payload as u64) << Header::LENGTH_SHIFT | tag
    }

    /// Writes a record. Signals must be blocked. If the ring is full, verbose mode returns `None`,
    /// and fast mode waits for as long as the tracer lives.
    pub(crate) fn push(&self, tag: u64, payload: &[u64]) -> Option<()> {
        let head = self.head();
        while self.room(head) <= payload.len() {
            if VERBOSE || !wait(self.arena) {
                return None;
            }
        }
        let header = self.header(tag, payload.len());
        for (at, &word) in [header].iter().chain(payload).enumerate() {
            // SAFETY: the ring has room. A record that runs past its end lands in spare space.
            unsafe { self.place(head).add(at).write_volatile(word) };
        }
        let words = Header(header).words() as u32;
        self.set_head(Head { position: head.position.wrapping_add(words), ..head });
        Some(())
    }
}

/// The offset from our clock to the tracer's, which may be in another time namespace.
#[cold]
fn clock_shift(arena: &Arena) -> Option<u64> {
    let mut text = [0; 64];
    let length = File::open(c"/proc/self/timens_offsets", false)?.read(&mut text)?;
    let own = timens::monotonic_offset(text.get(..length)?)?;
    Some(arena.clock_offset.load(Relaxed).wrapping_sub(own.cast_unsigned()))
}

/// Sleeps briefly so that the tracer can drain the ring. Returns false if the tracer has died.
#[cold]
pub(crate) fn wait(arena: &Arena) -> bool {
    if arena.tracer.owner_has_died() {
        DETACHED.store(true, Relaxed);
        return false;
    }
    arena.waited.fetch_add(sys::short_sleep(), Relaxed);
    true
}
