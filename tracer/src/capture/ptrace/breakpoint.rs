//! One armed address: its trap, or the jump that has taken the trap's place.

use std::rc::Rc;

use smallvec::SmallVec;

use super::jumps::patch::Patch;
use super::memory::Memory;
use super::objects::Role;
use crate::arch::code::{Emulated, TRAP};
use crate::sys::procfs::Region;

/// As many bytes of code as a trap replaces.
pub(super) type TrapBytes = [u8; TRAP.len()];

/// A mapped file's inode, and the address that its offset 0 would have. Splitting a region keeps
/// both.
pub(super) type Place = (u64, u64);

pub(super) fn place(region: &Region) -> Place {
    (region.inode, region.start.0.wrapping_sub(region.offset.0))
}

#[derive(Clone)]
pub(super) struct Breakpoint {
    /// Empty at a return address that has no other use.
    pub(super) roles: SmallVec<[Role; 2]>,
    /// What the loader added to the addresses of its file.
    pub(super) bias: u64,
    /// Where a thread goes on from here; worked out at the first hit.
    pub(super) resume_at: Option<u64>,
    /// The instruction, if we do its work ourselves. Like `past_nop`, it comes from the file,
    /// because the memory of an undumpable child is closed to us.
    pub(super) emulated: Option<Emulated>,
    /// The length of the instruction, if it is a nop.
    pub(super) past_nop: Option<u64>,
    pub(super) original: TrapBytes,
    pub(super) place: Place,
    /// Each was raised once for this breakpoint.
    pub(super) semaphores: SmallVec<[u64; 1]>,
    /// Both can hold: the trap then lies over the jump's first byte, or beside the jump.
    pub(super) has_trap: bool,
    pub(super) has_jump: bool,
    /// It stays when the jump is taken out, since a forked child may still have that.
    pub(super) patch: Option<Rc<Patch>>,
    /// Under the jump back end: why a marker's site has a trap.
    pub(super) why_trap: &'static str,
}

impl Breakpoint {
    /// Whether what we wrote at `address` is still there. `read` fills a buffer from an address.
    pub(super) fn is_intact(&self, address: u64, read: impl Fn(u64, &mut [u8]) -> bool) -> bool {
        let holds = |address: u64, expected: &[u8]| {
            let mut found: SmallVec<[u8; 8]> = expected.into();
            !read(address, &mut found) || *found == *expected
        };
        let is_jump_intact = |patch: &Rc<Patch>| {
            let covered = if self.has_trap && patch.start == address { TRAP.len() } else { 0 };
            holds(patch.start + covered as u64, &patch.jump[covered..])
        };
        (!self.has_trap || holds(address, &TRAP)) && self.jump().is_none_or(is_jump_intact)
    }

    pub(super) fn jump(&self) -> Option<&Rc<Patch>> {
        self.patch.as_ref().filter(|_| self.has_jump)
    }

    /// Puts the jump of `patch` in place of the trap. No thread may be in the code that it covers.
    pub(super) fn plant_jump(&mut self, patch: &Rc<Patch>, memory: &Memory) {
        self.has_jump = memory.poke(patch.start, &patch.jump);
        if self.has_jump && !patch.is_before_site() {
            self.has_trap = patch.start != patch.site && !memory.poke(patch.site, &self.original);
        }
        self.patch = Some(Rc::clone(patch));
        self.update_resume_at(patch.site);
    }

    /// Makes each hit a trap, with a write of one instruction. The jump stays behind it.
    pub(super) fn cover_jump(&mut self, address: u64, memory: &Memory, why: &'static str) -> bool {
        self.why_trap = why;
        self.has_trap = self.has_trap || memory.poke(address, &TRAP);
        self.has_trap
    }

    pub(super) fn update_resume_at(&mut self, address: u64) {
        let after_nop = self.past_nop.map(|length| address + length);
        self.resume_at = self.jump().map(|patch| patch.trampoline.resume_at()).or(after_nop);
    }

    /// In a child whose fork raced with our writes: finds out which of them it got. Returns whether
    /// it got any.
    pub(super) fn match_memory(&mut self, address: u64, memory: &Memory) -> bool {
        self.has_trap = memory.bytes(address) == Some(TRAP);
        self.has_jump = self.patch.as_ref().is_some_and(|patch| patch.has_distance(memory));
        self.update_resume_at(address);
        self.has_trap || self.has_jump
    }

    /// Takes it out, and returns whether it is out. A jump must have been closed first.
    pub(super) fn remove(&self, address: u64, memory: &Memory) -> bool {
        let has_trap = self.has_trap && memory.bytes(address) == Some(TRAP);
        let patch = self.patch.as_ref().filter(|patch| patch.is_planted(memory));
        if !has_trap && patch.is_none() {
            return memory.refusal().is_none();
        }
        // Lower the semaphores first, so that a fork in between never keeps one raised.
        for &semaphore in &self.semaphores {
            add(memory, semaphore, -1);
        }
        patch.is_none_or(|patch| patch.remove(memory))
            && (!has_trap || memory.poke(address, &self.original))
    }
}

/// Raises or lowers a semaphore. It is a counter, which other tracers may have raised too.
pub(super) fn add(memory: &Memory, semaphore: u64, step: i16) {
    let mut bytes = [0; 2];
    if memory.peek(semaphore, &mut bytes) == 2 {
        let count = u16::from_le_bytes(bytes).saturating_add_signed(step);
        memory.poke(semaphore, &count.to_le_bytes());
    }
}
