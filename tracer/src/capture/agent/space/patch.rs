//! The jumps planted in one address space, and the memory mappings that they need.

use std::ops::Range;
use std::rc::Rc;

use super::keys::Keys;
use super::relay::{Relay, Relays};
use crate::arch::Registers;
use crate::arch::code::TRAP;
use crate::arch::jump::{Position, Trampoline};
use crate::capture::agent::memory::Memory;
use crate::capture::jump::rings::MappedRing;
use crate::capture::mapped;
use crate::sys::procfs::{self, Region};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SiteKind {
    Marker,
    Entry,
    Exit,
}

/// One site's trampoline and the jump to it, at run-time addresses. In a tiny function the entry
/// and the exit share one jump, and the entry's trampoline leads on to the exit's.
pub(crate) struct Patch {
    pub(crate) site: u64,
    pub(crate) kind: SiteKind,
    /// The address of the breakpoint that owns the jump: `site` for a marker, otherwise `start`.
    pub(crate) owner: u64,
    pub(crate) start: u64,
    pub(crate) jump: Vec<u8>,
    pub(crate) original: Vec<u8>,
    /// The nearby long jump that `jump` leads to, if `jump` is too short to reach the trampoline.
    pub(crate) relay: Option<Rc<Relay>>,
    pub(crate) trampoline: Trampoline,
    /// Whether the jump is the program's own call, redirected to the trampoline. A thread in that
    /// trampoline has already made the call, so it cannot be rewound to the site.
    pub(crate) is_call: bool,
    /// How far the stack pointer has moved since the site when the trampoline records the hit.
    pub(crate) pushed: i32,
    /// Where the site's frame pointer was saved, as an offset from the site's stack pointer. It is
    /// `None` if the frame pointer is unchanged when the trampoline records the hit.
    pub(crate) saved_frame_pointer: Option<i32>,
}

impl Patch {
    pub(crate) fn is_before_site(&self) -> bool {
        self.start < self.site
    }

    /// Whether `address` lies in the middle of the jump instruction, where no trap can be.
    pub(crate) fn hides(&self, address: u64) -> bool {
        (self.start + 1..self.start + self.jump.len() as u64).contains(&address)
    }

    /// Whether a function's first instructions run in place, before the jump.
    pub(crate) fn has_lead_in(&self) -> bool {
        self.kind == SiteKind::Entry && self.site < self.start
    }

    /// Where to resume a thread that leaves the trampoline without recording its hit, once the
    /// original code is restored.
    pub(crate) fn way_out(&self) -> u64 {
        if self.is_call {
            self.trampoline.resume_at()
        } else if self.has_lead_in() {
            self.start
        } else {
            self.site
        }
    }

    /// Reconstructs the registers at the site from those at the start of the recording code. Never
    /// write the result to the thread: a call cannot be undone, because a shadow stack also holds
    /// its return address.
    pub(crate) fn at_site(&self, registers: &Registers, memory: &Memory) -> Registers {
        let mut at_site = *registers;
        let stack_pointer = registers.stack_pointer().wrapping_add_signed(self.pushed.into());
        at_site.set_stack_pointer(stack_pointer);
        if let Some(offset) = self.saved_frame_pointer
            && let Some(saved) = memory.word(stack_pointer.wrapping_add_signed(offset.into()))
        {
            at_site.set_frame_pointer(saved);
        }
        at_site.set_pc(self.site);
        at_site
    }

    /// Undoes the trampoline's changes to `registers`. Returns false if its frame is unreadable.
    pub(crate) fn unwind(
        &self,
        registers: &mut Registers,
        mappings: &Mappings,
        memory: &Memory,
    ) -> bool {
        let read = |at: u64, bytes: &mut [u8]| {
            mappings.rings.iter().any(|ring| ring.read_frame(at, bytes)) || memory.fill(at, bytes)
        };
        self.trampoline.unwind(registers, read).is_some()
    }

    fn bytes(&self, memory: &Memory) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.jump.len()];
        memory.fill(self.start, &mut bytes).then_some(bytes)
    }

    /// Whether the jump is in place, perhaps under a trap.
    pub(crate) fn is_jump_there(&self, memory: &Memory) -> bool {
        self.bytes(memory).is_some_and(|bytes| match bytes.split_at(TRAP.len()) {
            (whole, []) => whole == self.jump || whole == TRAP,
            (_, distance) => *distance == self.jump[TRAP.len()..],
        })
    }

    /// Whether memory still holds the jump, its relay, or a jump that is only half removed.
    pub(crate) fn is_planted(&self, memory: &Memory) -> bool {
        let is_half_removed =
            |bytes: Vec<u8>| bytes.strip_prefix(&TRAP) == Some(&self.original[TRAP.len()..]);
        self.is_jump_there(memory)
            || self.bytes(memory).is_some_and(is_half_removed)
            || self.relay.as_ref().is_some_and(|relay| relay.is_there(memory))
    }

    pub(super) fn plant(&self, memory: &Memory) -> bool {
        self.relay.as_ref().is_none_or(|relay| relay.plant(memory))
            && memory.poke(self.start, &self.jump)
    }

    /// Writes a trap over the jump's start. Once all CPUs see the trap, the rest can be restored.
    pub(crate) fn close(&self, memory: &Memory) -> bool {
        self.is_jump_there(memory)
            && memory.poke(self.start, &TRAP)
            && self.relay.as_ref().is_none_or(|relay| relay.close(memory))
    }

    /// Restores the original code, but with a trap at each of `traps`. Call [`Self::close`] first.
    pub(crate) fn remove(&self, traps: &[u64], memory: &Memory) -> bool {
        if self.relay.as_ref().is_some_and(|relay| !relay.remove(memory)) {
            return false;
        }
        let mut bytes = self.original.clone();
        for (address, bytes) in (self.start..).step_by(TRAP.len()).zip(bytes.as_chunks_mut().0) {
            if traps.contains(&address) {
                *bytes = TRAP;
            }
        }
        let (first, rest) = bytes.split_at(TRAP.len());
        // Write the first instruction last, so that no thread runs half-restored code.
        memory.poke(self.start + TRAP.len() as u64, rest) && memory.poke(self.start, first)
    }
}

/// A mapping that holds the trampolines for one code region. `patches` is sorted by address.
#[derive(Clone)]
pub(crate) struct Area {
    pub(crate) range: Range<u64>,
    pub(crate) patches: Rc<[Rc<Patch>]>,
}

/// The memory that we have mapped into one of the target's address spaces.
#[derive(Default)]
pub(crate) struct Mappings {
    /// The rings mapped here. A forked child inherits none, because of `MADV_DONTFORK`.
    pub(in crate::capture) rings: Vec<Rc<MappedRing>>,
    pub(crate) areas: Vec<Area>,
    pub(crate) relays: Relays,
    pub(crate) keys: Keys,
    /// Whether our mappings must outlive the detach, because a thread may still run in one.
    pub(crate) must_stay: bool,
}

impl Mappings {
    pub(crate) fn forked(&self) -> Self {
        Self {
            rings: Vec::new(),
            areas: self.areas.clone(),
            relays: self.relays.clone(),
            keys: self.keys.forked(),
            ..*self
        }
    }

    /// The patch whose trampoline holds `pc`.
    pub(crate) fn find(&self, pc: u64) -> Option<(Rc<Patch>, Position)> {
        let patches = &self.areas.iter().find(|area| area.range.contains(&pc))?.patches;
        let patch = patches[..patches.partition_point(|it| it.trampoline.entry() <= pc)].last()?;
        Some((Rc::clone(patch), patch.trampoline.position(pc)?))
    }

    pub(crate) fn patches(&self) -> impl Iterator<Item = &Rc<Patch>> {
        self.areas.iter().flat_map(|area| area.patches.iter())
    }

    pub(crate) fn is_removable(&self) -> bool {
        !self.must_stay && (!self.rings.is_empty() || !self.areas.is_empty())
    }

    /// Forgets our mappings that `regions` lacks, as in a child forked before we made them.
    pub(crate) fn keep_only(&mut self, regions: &[Region]) {
        let is_area =
            |region: &Region| region.executable && !region.writable && mapped::is_anonymous(region);
        self.areas.retain(|area| procfs::region_at(regions, area.range.start).is_some_and(is_area));
        let is_table = |region: &Region| !region.writable && mapped::is_anonymous(region);
        self.keys.table.take_if(|table| !procfs::region_at(regions, *table).is_some_and(is_table));
    }
}
