//! The jumps of one address space, and the mappings that they need.

use std::ops::Range;
use std::rc::Rc;

use super::keys::Keys;
use crate::arch::Registers;
use crate::arch::code::TRAP;
use crate::arch::jump::{self, JUMP_LENGTH, Position, Trampoline};
use crate::capture::agent::memory::Memory;
use crate::capture::jump::rings::MappedRing;
use crate::capture::mapped;
use crate::sys::procfs::{self, Region};

/// The jump for one marker site. All addresses are run-time addresses.
pub(crate) struct Patch {
    pub(crate) site: u64,
    /// The address of the jump instruction.
    pub(crate) start: u64,
    pub(crate) jump: [u8; JUMP_LENGTH],
    pub(crate) original: [u8; JUMP_LENGTH],
    pub(crate) trampoline: Trampoline,
    /// Whether the jump is the program's own call, redirected to the trampoline. A thread in that
    /// trampoline has already made the call, so it cannot be rewound to the site.
    pub(crate) is_call: bool,
}

impl Patch {
    /// Whether the jump lies before the site. The site then keeps its trap.
    pub(crate) fn is_before_site(&self) -> bool {
        self.start < self.site
    }

    /// Where to resume a thread that leaves the trampoline without recording its hit.
    pub(crate) fn way_out(&self) -> u64 {
        if self.is_call { self.trampoline.resume_at() } else { self.site }
    }

    /// The registers as they were at the marker, given those on entry to the trampoline.
    pub(crate) fn at_site(&self, registers: &Registers) -> Registers {
        let mut at_site = if self.is_call { jump::before_call(*registers) } else { *registers };
        at_site.set_pc(self.site);
        at_site
    }

    /// Gives `registers` the values that they had at the site, if the trampoline's frame can be read.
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

    fn bytes(&self, memory: &Memory) -> Option<[u8; JUMP_LENGTH]> {
        memory.bytes(self.start)
    }

    /// Whether the jump is in place, perhaps under a trap.
    pub(crate) fn is_jump_there(&self, memory: &Memory) -> bool {
        self.bytes(memory).is_some_and(|bytes| match bytes.split_at(TRAP.len()) {
            (whole, []) => whole == self.jump || whole == TRAP,
            (_, distance) => *distance == self.jump[TRAP.len()..],
        })
    }

    /// Whether the jump is there, or is half removed.
    pub(crate) fn is_planted(&self, memory: &Memory) -> bool {
        let is_half_removed = |bytes: [u8; JUMP_LENGTH]| {
            bytes.strip_prefix(&TRAP) == Some(&self.original[TRAP.len()..])
        };
        self.is_jump_there(memory) || self.bytes(memory).is_some_and(is_half_removed)
    }

    /// Writes a trap over the jump's start. Once every CPU sees it, the other bytes may change.
    pub(crate) fn close(&self, memory: &Memory) -> bool {
        self.is_jump_there(memory) && memory.poke(self.start, &TRAP)
    }

    /// Restores the code under a closed jump. The trap is replaced last, so no thread runs a mix.
    pub(crate) fn remove(&self, memory: &Memory) -> bool {
        let (first, rest) = self.original.split_at(TRAP.len());
        memory.poke(self.start + TRAP.len() as u64, rest) && memory.poke(self.start, first)
    }
}

/// A mapping that holds the trampolines for one region of code, sorted by address.
#[derive(Clone)]
pub(crate) struct Area {
    pub(crate) range: Range<u64>,
    pub(crate) patches: Rc<[Rc<Patch>]>,
}

/// What we have mapped in one address space.
#[derive(Default)]
pub(crate) struct Mappings {
    /// The rings mapped here. A forked child inherits none, because of `MADV_DONTFORK`.
    pub(in crate::capture) rings: Vec<Rc<MappedRing>>,
    pub(crate) areas: Vec<Area>,
    pub(crate) keys: Keys,
    /// Whether our mappings must outlive the detach, because a thread may still run in one.
    pub(crate) must_stay: bool,
}

impl Mappings {
    pub(crate) fn forked(&self) -> Self {
        Self { rings: Vec::new(), areas: self.areas.clone(), keys: self.keys.forked(), ..*self }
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

    /// Forgets the mappings that are not in `regions`, for a child forked before we made them.
    pub(crate) fn keep_only(&mut self, regions: &[Region]) {
        let is_area =
            |region: &Region| region.executable && !region.writable && mapped::is_anonymous(region);
        self.areas.retain(|area| procfs::region_at(regions, area.range.start).is_some_and(is_area));
        let is_table = |region: &Region| !region.writable && mapped::is_anonymous(region);
        self.keys.table.take_if(|table| !procfs::region_at(regions, *table).is_some_and(is_table));
    }
}
