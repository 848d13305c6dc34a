//! Drains the rings once. The program can write anywhere in them, so their contents are untrusted.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::arena::Rings;
use super::clock::Anchor;
use super::layout::{Header, MAX_RECORD, SLOTS, Slot, growth, stage};
use super::ring_segment::RingSegment;
use super::spare::SpareBuffers;

/// The data that the collector drained from one slot's ring in one pass.
#[derive(Default)]
pub(crate) struct Part {
    pub(crate) slot: usize,
    /// The records drained from the ring, as raw words. Only whole records are included.
    pub(crate) words: Vec<u64>,
    /// `None` while the thread runs. Once it has ended, the total number of events it dropped.
    pub(crate) ended: Option<u64>,
    pub(crate) damaged: bool,
    /// Whether the ring is filling so fast that it should be drained again soon.
    pub(super) is_busy: bool,
}

pub(super) struct Drainer<'a> {
    rings: &'a Rings,
    spare: &'a SpareBuffers,
    /// The attached segment of each slot. Only the jump back end has segments.
    segments: Vec<Option<RingSegment>>,
}

impl<'a> Drainer<'a> {
    pub(super) fn new(rings: &'a Rings, spare: &'a SpareBuffers) -> Self {
        Self { rings, spare, segments: (0..SLOTS).map(|_| None).collect() }
    }

    fn open_slots(&self) -> impl Iterator<Item = (usize, &'a Slot)> + use<'a> {
        let arena = self.rings.arena();
        let used = arena.slots.iter().enumerate().take(arena.used.load(Acquire) as usize);
        used.filter(|(_, slot)| slot.stage.load(Acquire) == stage::OPEN)
    }

    /// Attaches new rings, without draining them. The agent cannot exit until they are attached.
    pub(super) fn attach_new_rings(&mut self) {
        for (index, slot) in self.open_slots() {
            self.attach(index, slot);
        }
    }

    fn attach(&mut self, index: usize, slot: &Slot) {
        if self.rings.in_slot(index).is_none() && slot.is_attached.load(Relaxed) == 0 {
            let id = slot.segment.load(Relaxed).cast_signed();
            self.segments[index] = RingSegment::attach(id, self.rings.snapshot_bytes);
            slot.is_attached.store(1, Release);
        }
    }

    /// Takes the records written up to the time `end`, and frees the slots of threads that ended.
    pub(super) fn drain(&mut self, end: Anchor, is_last: bool) -> Vec<Part> {
        let until = if is_last { None } else { Some(end) };
        let mut parts = Vec::new();
        for (index, slot) in self.open_slots() {
            self.attach(index, slot);
            let owner_has_died = is_last || slot.owner.owner_has_died();
            let mut part = Part { slot: index, ..Part::default() };
            let is_empty = self.drain_slot(slot, until, &mut part);
            if owner_has_died && is_empty {
                part.ended = Some(slot.dropped.load(Relaxed));
                if !is_last {
                    self.segments[index] = None;
                    free(slot);
                }
            }
            if !part.words.is_empty() || part.ended.is_some() || part.damaged {
                parts.push(part);
            }
        }
        parts
    }

    /// Moves the records in one slot's rings to `part`. Returns true if none is left.
    fn drain_slot(&self, slot: &Slot, until: Option<Anchor>, part: &mut Part) -> bool {
        let index = part.slot;
        let mut take = |ring, head, tail| take(ring, head, tail, until, self.spare, part);
        if let Some(segment) = &self.segments[index] {
            let state = segment.state();
            return take(segment.words(), state.head.load(Acquire), &state.tail.0);
        }
        let Some([first, large]) = self.rings.in_slot(index) else {
            // This ring's shared memory could not be attached, so its records are lost.
            part.damaged = true;
            return true;
        };
        // Load `head` before `growth`, so that if `growth` is NONE, `head` is for the first ring.
        let head = slot.head.load(Acquire) as u32;
        match slot.growth.load(Acquire) {
            growth::NONE => return take(first, head, &slot.tail),
            growth::WRITER_MOVED => {
                if !take(first, slot.moved_at.load(Relaxed), &slot.tail) {
                    return false;
                }
                slot.growth.store(growth::BOTH_MOVED, Relaxed);
            }
            _ => {}
        }
        take(large, slot.head.load(Acquire) as u32, &slot.tail)
    }
}

fn free(slot: &Slot) {
    slot.head.store(0, Relaxed);
    slot.tail.store(0, Relaxed);
    slot.dropped.store(0, Relaxed);
    slot.growth.store(growth::NONE, Relaxed);
    slot.is_attached.store(0, Relaxed);
    slot.stage.store(stage::FREE, Release);
}

/// Moves the records before `head` into `part`, stopping at the first one later than `until`.
/// Returns true if it moved them all.
fn take(
    ring: &[AtomicU64],
    head: u32,
    shared_tail: &AtomicU32,
    until: Option<Anchor>,
    spare: &SpareBuffers,
    part: &mut Part,
) -> bool {
    let size = ring.len() - MAX_RECORD;
    let mut tail = shared_tail.load(Relaxed);
    let mut unread = head.wrapping_sub(tail) as usize;
    let mut damaged = unread > size;
    if part.words.is_empty() {
        part.words = spare.take(unread.min(size));
    }
    // This loops at most twice: once up to the end of the ring, and once from its start.
    while unread > 0 && !damaged {
        let run = &ring[tail as usize % size..];
        let most = unread.min(size - tail as usize % size);
        let mut length: usize = 0;
        while length < most {
            let header = Header(run[length].load(Relaxed));
            if until.is_some_and(|until| until.age(header) < 0) {
                break;
            }
            length += header.words();
        }
        damaged = length > unread;
        if !damaged {
            part.words.extend(run[..length].iter().map(|word| word.load(Relaxed)));
            tail = tail.wrapping_add(length as u32);
            unread -= length;
        }
        if length < most {
            break;
        }
    }
    shared_tail.store(if damaged { head } else { tail }, Release);
    part.damaged |= damaged;
    part.is_busy = part.words.len() > size / 32;
    unread == 0 || damaged
}
