//! One armed address: its trap, or the jump that has taken the trap's place.

use std::rc::Rc;

use log::debug;
use smallvec::SmallVec;

use super::patch::Patch;
use crate::arch::code::{Emulated, TRAP, nop_length};
use crate::capture::agent::memory::Memory;
use crate::capture::agent::objects::{Object, Purpose};
use crate::sys::procfs::Region;

pub(super) const UNWRITABLE: &str = "its code cannot be written";
pub(super) const GENERATED: &str = "it is not in the read-only code of a file";

/// Which file a region maps, and where. It stays the same when the region is split.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Image {
    inode: u64,
    /// The address that the file's offset 0 would have.
    base: u64,
}

impl Image {
    pub(super) fn of(region: &Region) -> Self {
        Self { inode: region.inode, base: region.start.0.wrapping_sub(region.offset.0) }
    }
}

/// What we have written at a breakpoint.
#[derive(Clone)]
enum Site {
    Trap,
    Jump(Rc<Patch>),
    /// The trap lies over the jump's first instruction, or beside the jump.
    TrapAndJump(Rc<Patch>),
    /// The jump was removed. The patch is kept, since a forked child may still have the jump.
    TrapAfterJump(Rc<Patch>),
}

#[derive(Clone)]
pub(crate) struct Breakpoint {
    pub(super) address: u64,
    site: Site,
    /// What the breakpoint is for. The list is empty if it only catches a function's return.
    pub(crate) purposes: SmallVec<[Purpose; 2]>,
    /// The load bias of the file that contains the breakpoint.
    pub(crate) bias: u64,
    /// Where to resume after a hit. If that needs a detour, it is None until the first hit.
    pub(crate) resume_at: Option<u64>,
    /// The replaced instruction, if we emulate it instead of running a copy.
    pub(crate) emulated: Option<Emulated>,
    /// The address of the next instruction, if the replaced instruction is a nop.
    after_nop: Option<u64>,
    /// The bytes under the trap.
    pub(super) original: [u8; TRAP.len()],
    pub(super) image: Image,
    /// The addresses of the semaphores that we incremented for this breakpoint.
    pub(super) semaphores: SmallVec<[u64; 1]>,
    /// Why this marker has a trap and not a jump. Only the jump back end reports it.
    pub(crate) why_trap: &'static str,
}

impl Breakpoint {
    /// Checks that `address` can take a trap, and writes nothing. The instruction comes from the
    /// file, because the memory of an undumpable child is closed to us.
    pub(super) fn new(
        address: u64,
        region: &Region,
        object: &Object,
        memory: &Memory,
    ) -> Result<Self, &'static str> {
        // Refuse JIT code, since it can be rewritten or moved under a breakpoint.
        let (Some(file), false) = (&object.file, region.writable) else { return Err(GENERATED) };
        let image = Image::of(region);
        let code = file.data().get(address.wrapping_sub(image.base) as usize..).ok_or(GENERATED)?;
        let original = *code.first_chunk().ok_or(GENERATED)?;
        if original != TRAP && !memory.may_hold(address, &original) {
            return Err("its code differs from the file's, as when another tracer has armed it");
        }
        let after_nop = nop_length(code).map(|length| address + length);
        Ok(Self {
            address,
            site: Site::Trap,
            purposes: SmallVec::new(),
            bias: 0,
            resume_at: after_nop,
            emulated: Emulated::of(code),
            after_nop,
            original,
            image,
            semaphores: SmallVec::new(),
            why_trap: "its code was mapped where we could not patch it",
        })
    }

    pub(super) fn has_trap(&self) -> bool {
        !matches!(self.site, Site::Jump(_))
    }

    /// Returns the patch if its jump is currently in place.
    pub(crate) fn jump(&self) -> Option<&Rc<Patch>> {
        match &self.site {
            Site::Jump(patch) | Site::TrapAndJump(patch) => Some(patch),
            Site::Trap | Site::TrapAfterJump(_) => None,
        }
    }

    /// Returns the patch, even if its jump has since been removed.
    pub(crate) fn patch(&self) -> Option<&Rc<Patch>> {
        if let Site::TrapAfterJump(patch) = &self.site { Some(patch) } else { self.jump() }
    }

    fn set_site(&mut self, site: Site) {
        self.site = site;
        let moving = self.jump().filter(|patch| !patch.is_call);
        self.resume_at = moving.map(|patch| patch.trampoline.resume_at()).or(self.after_nop);
    }

    /// Whether our trap and jump are still in memory. Unreadable memory counts as intact.
    pub(super) fn is_intact(&self, memory: &Memory) -> bool {
        self.is_intact_by(|at, expected| memory.may_hold(at, expected))
    }

    /// Like [`Self::is_intact`], with `holds` testing whether an address has the given bytes.
    pub(super) fn is_intact_by(&self, holds: impl Fn(u64, &[u8]) -> bool) -> bool {
        if self.has_trap() && !holds(self.address, &TRAP) {
            return false;
        }
        let Some(patch) = self.jump() else { return true };
        let covered = if self.has_trap() && patch.start == self.address { TRAP.len() } else { 0 };
        holds(patch.start + covered as u64, &patch.jump[covered..])
    }

    /// Puts the jump of `patch` in place of the trap. No thread may be in the code that it covers.
    pub(crate) fn plant_jump(&mut self, patch: Rc<Patch>, memory: &Memory) {
        if !memory.poke(patch.start, &patch.jump) {
            return self.set_site(Site::TrapAfterJump(patch));
        }
        let is_trap_gone = patch.start == self.address
            || (!patch.is_before_site() && memory.poke(self.address, &self.original));
        self.set_site(if is_trap_gone { Site::Jump(patch) } else { Site::TrapAndJump(patch) });
        debug!("planted a jump for the site at {:#x}", self.address);
    }

    /// Makes each hit a trap again, and returns whether it could. This writes one instruction, so
    /// threads may be running. The jump stays behind the trap.
    pub(crate) fn cover_jump(&mut self, memory: &Memory, why: &'static str) -> bool {
        self.why_trap = why;
        if let Site::Jump(patch) = &self.site
            && memory.poke(self.address, &TRAP)
        {
            self.site = Site::TrapAndJump(Rc::clone(patch));
            debug!("covered the jump at {:#x}: {why}", self.address);
        }
        self.has_trap()
    }

    /// Restores the code under a jump that a trap already blocks. Returns whether the jump is gone.
    pub(crate) fn remove_jump(&mut self, memory: &Memory) -> bool {
        if let Site::TrapAndJump(patch) = &self.site
            && patch.remove(memory)
        {
            self.set_site(Site::TrapAfterJump(Rc::clone(patch)));
            debug!("removed the jump for the site at {:#x}", self.address);
        }
        self.jump().is_none()
    }

    /// Updates the state to match the memory of a child whose fork raced with our writes. Returns
    /// false if the child has neither the trap nor the jump.
    pub(super) fn match_memory(&mut self, memory: &Memory) -> bool {
        let has_trap = memory.bytes(self.address) == Some(TRAP);
        let site = match self.patch().cloned() {
            Some(patch) if patch.is_jump_there(memory) => {
                // Remove a trap that precedes a redirected call, or the hit would count twice.
                if has_trap && !(patch.is_call && memory.poke(self.address, &self.original)) {
                    Site::TrapAndJump(patch)
                } else {
                    Site::Jump(patch)
                }
            }
            _ if !has_trap => return false,
            Some(patch) => Site::TrapAfterJump(patch),
            None => Site::Trap,
        };
        self.set_site(site);
        true
    }

    /// Restores the original code, and returns whether that worked. If threads are running, call
    /// [`Patch::close`] first. `self` is unchanged, because a forked child may still need a copy.
    pub(crate) fn remove(&self, memory: &Memory) -> bool {
        let has_trap = self.has_trap() && memory.bytes(self.address) == Some(TRAP);
        let patch = self.patch().filter(|patch| patch.is_planted(memory));
        if !has_trap && patch.is_none() {
            return memory.refusal().is_none();
        }
        // Lower the semaphores first, so that a fork in between never keeps one raised.
        add_to_semaphores(memory, self.semaphores.iter().copied(), -1);
        let is_out = patch.is_none_or(|patch| patch.remove(memory))
            && (!has_trap || memory.poke(self.address, &self.original));
        debug!(
            "restoring the code at {:#x} {}",
            self.address,
            if is_out { "worked" } else { "failed" }
        );
        is_out
    }
}

/// Raises or lowers semaphores. Each is a counter, which other tracers may have raised too.
pub(super) fn add_to_semaphores(
    memory: &Memory,
    addresses: impl IntoIterator<Item = u64>,
    step: i16,
) {
    for address in addresses {
        if let Some(count) = memory.bytes(address).map(u16::from_le_bytes) {
            memory.poke(address, &count.saturating_add_signed(step).to_le_bytes());
        }
    }
}
