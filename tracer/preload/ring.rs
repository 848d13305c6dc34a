//! The writing end of a thread's ring.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::arch;
use crate::layout::{Arena, Header, Slot, stage};
use crate::mode::VERBOSE;
use crate::process::DETACHED;
use crate::sys::{self, File, Rseq};
use crate::timens;

/// The most words that a hook writes at once.
pub(crate) const MAX_HOOK_WORDS: usize = 3;

/// The two halves of [`Slot::head`].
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

/// The attempt counter and the process stamp that a hook saw when it began. If either has
/// changed, a signal handler or a fork came between, and the record must be made again.
#[derive(Clone, Copy)]
pub(crate) struct Guard<'a> {
    pub(crate) rseq: *mut Rseq,
    pub(crate) turns: &'a AtomicU64,
    pub(crate) turn: u64,
    pub(crate) stamp: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Ring {
    pub(crate) arena: &'static Arena,
    pub(crate) slot: &'static Slot,
    words: *mut u64,
    pub(crate) size: u32,
    cycles: bool,
    /// What turns our `CLOCK_MONOTONIC` into the tracer's, by wrapping addition.
    clock_shift: u64,
}

impl Ring {
    /// Takes a free slot for the calling thread, and returns its index too.
    pub(crate) fn claim(arena: &'static Arena) -> Option<(Self, usize)> {
        const SETTING_UP: u32 = stage::OPEN + 1;
        let take = |slot: &Slot| {
            slot.stage.load(Relaxed) == stage::FREE
                && slot.stage.compare_exchange(stage::FREE, SETTING_UP, Acquire, Relaxed).is_ok()
        };
        let index = loop {
            let freed_soon = arena
                .slots
                .iter()
                .any(|slot| slot.stage.load(Relaxed) == stage::FREE || slot.owner.owner_has_died());
            match arena.slots.iter().position(take) {
                Some(index) => break index,
                None if !VERBOSE && freed_soon && wait(arena) => {}
                None => {
                    arena.without_slot.fetch_add(1, Relaxed);
                    return None;
                }
            }
        };
        let slot = &arena.slots[index];
        let size = arena.ring_words.load(Relaxed);
        let [start, end] = [index, index + 1]
            .map(|index| &raw const *arena as usize + Arena::ring_offset(size, index));
        // SAFETY: the ring lies in the arena's mapping, which stays, and the slot is ours alone.
        if unsafe {
            sys::allow_writing(start, end - start).is_none() || !slot.owner.lock_for_life()
        } {
            arena.unmapped.fetch_add(1, Relaxed);
            return None;
        }
        arena.used.fetch_max(index as u32 + 1, Relaxed);
        slot.stage.store(stage::OPEN, Release);
        let cycles = arena.cycles.load(Relaxed) != 0;
        let clock_shift = if cycles { 0 } else { clock_shift(arena).unwrap_or(0) };
        Some((Self { arena, slot, words: start as *mut u64, size, cycles, clock_shift }, index))
    }

    #[inline]
    pub(crate) fn head(&self) -> Head {
        let bits = self.slot.head.load(Relaxed);
        Head { position: bits as u32, depth: (bits >> 32) as u32 }
    }

    /// Only with signals blocked.
    pub(crate) fn set_head(&self, head: Head) {
        self.slot.head.store(head.bits(), Release);
    }

    /// How many words are free.
    #[inline]
    pub(crate) fn room(&self, head: Head) -> usize {
        let unread = head.position.wrapping_sub(self.slot.tail.0.load(Acquire));
        self.size.saturating_sub(unread) as usize
    }

    #[inline]
    pub(crate) fn place(&self, head: Head) -> *mut u64 {
        self.words.wrapping_add((head.position & (self.size - 1)) as usize)
    }

    /// The header of a record that is made now, with `payload` words after it.
    #[inline]
    pub(crate) fn header(&self, tag: u64, payload: usize) -> u64 {
        let time = if self.cycles {
            arch::cycles()
        } else {
            sys::monotonic().wrapping_add(self.clock_shift)
        };
        time << Header::TIME_SHIFT | (payload as u64) << Header::LENGTH_SHIFT | tag
    }

    /// Writes a record of any length, with signals blocked. Fast mode waits for room.
    pub(crate) fn push(&self, tag: u64, payload: &[u64]) -> Option<()> {
        let head = self.head();
        while self.room(head) <= payload.len() {
            if VERBOSE || !wait(self.arena) {
                return None;
            }
        }
        let header = self.header(tag, payload.len());
        for (at, &word) in [header].iter().chain(payload).enumerate() {
            // SAFETY: there is room, and a record may run past the ring's end.
            unsafe { self.place(head).add(at).write_volatile(word) };
        }
        let words = Header(header).words() as u32;
        self.set_head(Head { position: head.position.wrapping_add(words), ..head });
        Some(())
    }
}

/// The program may be in another time namespace than the tracer.
#[cold]
fn clock_shift(arena: &Arena) -> Option<u64> {
    let mut text = [0; 64];
    let length = File::open(c"/proc/self/timens_offsets", false)?.read(&mut text)?;
    let own = timens::monotonic_offset(text.get(..length)?)?;
    Some(arena.clock_offset.load(Relaxed).wrapping_sub(own.cast_unsigned()))
}

/// Gives the tracer a moment to make room. Returns false if it is gone.
#[cold]
pub(crate) fn wait(arena: &Arena) -> bool {
    if arena.tracer.owner_has_died() {
        DETACHED.store(true, Relaxed);
        return false;
    }
    arena.waited.fetch_add(sys::short_sleep(), Relaxed);
    true
}
