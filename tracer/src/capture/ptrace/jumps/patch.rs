//! The jumps of one address space, and the mappings that they need.

use std::ops::Range;
use std::rc::Rc;

use super::keys::Keys;
use crate::arch::code::TRAP;
use crate::arch::jump::{JUMP_LENGTH, Position, Trampoline};
use crate::capture::mapped;
use crate::capture::ptrace::memory::Memory;
use crate::sys::procfs::{self, Region};

/// One site's jump. Addresses are as loaded.
pub(in crate::capture::ptrace) struct Patch {
    pub(in crate::capture::ptrace) site: u64,
    /// Where the jump lies.
    pub(in crate::capture::ptrace) start: u64,
    pub(in crate::capture::ptrace) jump: [u8; JUMP_LENGTH],
    pub(super) original: [u8; JUMP_LENGTH],
    pub(in crate::capture::ptrace) trampoline: Trampoline,
}

impl Patch {
    /// The site then keeps its trap, which no thread should reach.
    pub(in crate::capture::ptrace) fn is_before_site(&self) -> bool {
        self.start < self.site
    }

    fn bytes(&self, memory: &Memory) -> Option<[u8; JUMP_LENGTH]> {
        memory.bytes(self.start)
    }

    /// Whether the jump is in place, perhaps under a trap.
    pub(in crate::capture::ptrace) fn has_distance(&self, memory: &Memory) -> bool {
        self.bytes(memory).is_some_and(|bytes| match bytes.split_at(TRAP.len()) {
            (whole, []) => whole == self.jump || whole == TRAP,
            (_, distance) => *distance == self.jump[TRAP.len()..],
        })
    }

    /// Whether the jump is there, or is half removed.
    pub(in crate::capture::ptrace) fn is_planted(&self, memory: &Memory) -> bool {
        let is_half_removed = |bytes: [u8; JUMP_LENGTH]| {
            bytes.strip_prefix(&TRAP) == Some(&self.original[TRAP.len()..])
        };
        self.has_distance(memory) || self.bytes(memory).is_some_and(is_half_removed)
    }

    /// Puts a trap on the jump. Once every processor has seen that, its other bytes may change.
    pub(super) fn close(&self, memory: &Memory) -> bool {
        self.has_distance(memory) && memory.poke(self.start, &TRAP)
    }

    /// The trap goes last, so that no thread runs a mix of the two codes.
    pub(in crate::capture::ptrace) fn remove(&self, memory: &Memory) -> bool {
        let (first, rest) = self.original.split_at(TRAP.len());
        memory.poke(self.start + TRAP.len() as u64, rest) && memory.poke(self.start, first)
    }
}

/// A mapping of ours, with the trampolines of one region of code, in order.
pub(super) struct Area {
    pub(super) range: Range<u64>,
    pub(super) patches: Vec<Rc<Patch>>,
}

/// What we have mapped in one address space.
#[derive(Default)]
pub(in crate::capture::ptrace) struct Mappings {
    /// The address of the rings' arena.
    pub(in crate::capture::ptrace) arena: Option<u64>,
    pub(super) areas: Vec<Rc<Area>>,
    pub(in crate::capture::ptrace) keys: Keys,
    /// Whether the program may yet run in an area after we have gone, so that they must stay.
    pub(in crate::capture::ptrace) must_stay: bool,
}

impl Mappings {
    pub(in crate::capture::ptrace) fn forked(&self) -> Self {
        Self { areas: self.areas.clone(), keys: self.keys.forked(), ..*self }
    }

    /// The patch whose trampoline holds `pc`.
    pub(super) fn find(&self, pc: u64) -> Option<(Rc<Patch>, Position)> {
        let patches = &self.areas.iter().find(|area| area.range.contains(&pc))?.patches;
        let patch = patches[..patches.partition_point(|it| it.trampoline.entry() <= pc)].last()?;
        Some((Rc::clone(patch), patch.trampoline.position(pc)?))
    }

    pub(super) fn patches(&self) -> impl Iterator<Item = &Rc<Patch>> {
        self.areas.iter().flat_map(|area| &area.patches)
    }

    pub(in crate::capture::ptrace) fn is_removable(&self) -> bool {
        !self.must_stay && (self.arena.is_some() || !self.areas.is_empty())
    }

    /// For a child that may have been forked before we mapped some of it.
    pub(in crate::capture::ptrace) fn keep_only(&mut self, regions: &[Region]) {
        let is_area =
            |region: &Region| region.executable && !region.writable && mapped::is_anonymous(region);
        self.areas.retain(|area| procfs::region_at(regions, area.range.start).is_some_and(is_area));
        let is_table = |region: &Region| !region.writable && mapped::is_anonymous(region);
        self.keys.table = self
            .keys
            .table
            .filter(|&table| procfs::region_at(regions, table).is_some_and(is_table));
        self.arena =
            self.arena.filter(|&arena| regions.iter().any(|it| it.start.0 == arena && it.shared));
    }
}
