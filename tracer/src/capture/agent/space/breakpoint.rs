//! A breakpoint at one address, implemented by a trap or by a jump to a trampoline.

use std::rc::Rc;

use log::debug;
use smallvec::SmallVec;

use super::patch::{Patch, SiteKind};
use crate::arch::code::{Emulated, TRAP, nop_length};
use crate::capture::agent::memory::Memory;
use crate::capture::agent::objects::{Object, Purpose};
use crate::sys::procfs::Region;

pub(super) const UNWRITABLE: &str = "its code cannot be written";
pub(super) const GENERATED: &str = "it is not in the read-only code of a file";

/// A mapped file and its load address. It identifies a mapping even after the region is split.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Image {
    inode: u64,
    /// The address at which the start of the file would be mapped.
    base: u64,
}

impl Image {
    pub(super) fn of(region: &Region) -> Self {
        Self { inode: region.inode, base: region.start.0.wrapping_sub(region.offset.0) }
    }
}

#[derive(Clone)]
pub(crate) struct Breakpoint {
    pub(super) address: u64,
    has_trap: bool,
    /// The patch that this breakpoint owns, or whose trampoline records its hits. It is kept after
    /// the jump is removed, since a forked child may still have the jump.
    patch: Option<Rc<Patch>>,
    /// Whether the jump of `patch` is in place, perhaps under a trap.
    has_jump: bool,
    pub(super) is_for_returns: bool,
    /// Whether the instruction here has faulted since the last hit.
    pub(crate) has_faulted: bool,
    /// What the breakpoint is for. The list is empty if it only catches returns or owns a jump.
    pub(crate) purposes: SmallVec<[Purpose; 2]>,
    pub(crate) bias: u64,
    /// Where to resume after a hit. If a detour is needed, this is `None` until the first hit.
    pub(crate) resume_at: Option<u64>,
    /// The replaced instruction, if we emulate it instead of running a copy.
    emulated: Option<Emulated>,
    /// The address of the next instruction, if the replaced instruction is a nop.
    after_nop: Option<u64>,
    pub(super) original: [u8; TRAP.len()],
    pub(super) image: Image,
    /// The addresses of the semaphores that we incremented for this breakpoint.
    pub(super) semaphores: SmallVec<[u64; 1]>,
    /// Why this site has a trap and not a jump. Only the jump back end reports it.
    pub(crate) why_trap: &'static str,
}

impl Breakpoint {
    /// Checks that a trap can go at `address`, but does not write it. The instruction is read from
    /// the file, because we cannot read the memory of an undumpable child.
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
            has_trap: true,
            patch: None,
            has_jump: false,
            is_for_returns: false,
            has_faulted: false,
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

    pub(crate) fn has_trap(&self) -> bool {
        self.has_trap
    }

    /// Returns the patch that this breakpoint owns, if its jump is currently in place.
    pub(crate) fn jump(&self) -> Option<&Rc<Patch>> {
        if self.has_jump { self.patch() } else { None }
    }

    /// Returns the patch that this breakpoint owns, even if its jump has since been removed.
    pub(crate) fn patch(&self) -> Option<&Rc<Patch>> {
        self.patch.as_ref().filter(|patch| patch.owner == self.address)
    }

    pub(crate) fn was_patched(&self) -> bool {
        self.patch.is_some()
    }

    /// Whether a thread resumed after the trap enters a trampoline, which then records the hit.
    pub(crate) fn leads_to_trampoline(&self) -> bool {
        let is_bypassed =
            |patch: &Rc<Patch>| patch.owner == self.address && patch.site == self.address;
        self.has_jump && !self.patch.as_ref().is_some_and(is_bypassed)
    }

    /// The instruction to emulate after a hit. Returns `None` while this breakpoint's jump is in
    /// place, since the trampoline then runs a copy of the instruction.
    pub(crate) fn emulated(&self) -> Option<Emulated> {
        if self.jump().is_some() { None } else { self.emulated }
    }

    fn set_jump(&mut self, has_jump: bool) {
        self.has_jump = has_jump;
        self.resume_at = match self.jump() {
            Some(patch) if patch.is_call => self.after_nop,
            Some(patch) if patch.site == self.address => Some(patch.trampoline.resume_at()),
            Some(patch) => Some(patch.trampoline.entry()),
            None => self.after_nop,
        };
    }

    /// Whether our trap and jump are still in memory. Unreadable memory counts as intact.
    pub(super) fn is_intact(&self, memory: &Memory) -> bool {
        self.is_intact_by(|at, expected| memory.may_hold(at, expected))
    }

    /// Like [`Self::is_intact`], but calls `holds` to test whether an address has the given bytes.
    pub(super) fn is_intact_by(&self, holds: impl Fn(u64, &[u8]) -> bool) -> bool {
        if self.has_trap && !holds(self.address, &TRAP) {
            return false;
        }
        let (Some(patch), true) = (&self.patch, self.has_jump) else { return true };
        // Do not compare the jump's first bytes if any breakpoint's trap may cover them.
        let may_be_covered =
            patch.owner != self.address || (self.has_trap && patch.start == self.address);
        let covered = if may_be_covered { TRAP.len() } else { 0 };
        holds(patch.start + covered as u64, &patch.jump[covered..])
    }

    /// Clears `has_trap`. Use it for a breakpoint that exists only to own a jump.
    pub(super) fn without_trap(self) -> Self {
        Self { has_trap: false, ..self }
    }

    /// Writes the jump of `patch`, which this breakpoint owns. Returns true on success. No thread
    /// may be in the code that the jump covers.
    pub(super) fn plant_jump(&mut self, patch: &Rc<Patch>, memory: &Memory) -> bool {
        self.patch = Some(Rc::clone(patch));
        self.set_jump(patch.plant(memory));
        if self.has_jump {
            self.has_trap &= patch.start != self.address;
            debug!("planted a jump for the site at {:#x}", patch.site);
        }
        self.has_jump
    }

    /// Switches this site to `patch`'s new jump, and removes the trap if it is now redundant.
    pub(super) fn give_way_to(&mut self, patch: &Rc<Patch>, memory: &Memory) {
        // Keep a trap that lies after the jump, since a thread can still branch straight to it.
        if self.address >= patch.start + patch.jump.len() as u64 {
            return;
        }
        self.patch.get_or_insert_with(|| Rc::clone(patch));
        self.set_jump(true);
        if self.has_trap {
            self.has_trap =
                !(patch.hides(self.address) || memory.poke(self.address, &self.original));
        }
    }

    /// Writes a trap unless one is there, and returns whether a trap is now in place. The rest of
    /// any jump is left alone. Only one instruction changes, so this is safe while threads run.
    pub(crate) fn cover(&mut self, memory: &Memory, why: &'static str) -> bool {
        self.why_trap = why;
        self.is_for_returns = false;
        if !self.has_trap && memory.poke(self.address, &TRAP) {
            self.has_trap = true;
            debug!("put a trap at {:#x}: {why}", self.address);
        }
        self.has_trap
    }

    /// Like [`Self::cover`], but marks a new trap for removal once no call is due to return here.
    pub(super) fn catch_returns(&mut self, memory: &Memory) -> bool {
        if !self.has_trap {
            self.is_for_returns =
                self.cover(memory, "a function whose return is traced returns to it");
        }
        self.has_trap
    }

    /// Takes the trap out, and leaves any jump in place.
    pub(crate) fn lift(&mut self, memory: &Memory) {
        let under_trap = match self.jump() {
            Some(patch) if patch.start == self.address => &patch.jump[..TRAP.len()],
            _ => &self.original,
        };
        if memory.poke(self.address, under_trap) {
            self.has_trap = false;
            self.is_for_returns = false;
            debug!("lifted the trap at {:#x}", self.address);
        }
    }

    pub(crate) fn forget_jump(&mut self) {
        self.set_jump(false);
    }

    /// Updates this breakpoint to match the memory of a child that was forked while we were
    /// writing. Returns false if the child has neither the trap nor the jump.
    pub(super) fn match_memory(&mut self, memory: &Memory) -> bool {
        let jump = self.patch.as_ref().filter(|patch| patch.is_jump_there(memory));
        let is_hidden = jump.is_some_and(|patch| patch.hides(self.address));
        self.has_trap = !is_hidden && memory.bytes(self.address) == Some(TRAP);
        // If the marker's jump is a redirected call, remove its trap, or the hit would count twice.
        if self.has_trap
            && jump.is_some_and(|patch| patch.is_call && patch.kind == SiteKind::Marker)
        {
            self.has_trap = !memory.poke(self.address, &self.original);
        }
        self.is_for_returns &= self.has_trap;
        self.set_jump(jump.is_some());
        self.has_trap || self.has_jump || self.patch().is_some_and(|patch| patch.is_planted(memory))
    }

    /// Restores the original code, and returns whether that worked. If threads are running, call
    /// [`Patch::close`] first. `self` is left unchanged, since a forked child may need a copy.
    pub(crate) fn remove(&self, memory: &Memory) -> bool {
        let has_trap = self.has_trap && memory.bytes(self.address) == Some(TRAP);
        let patch = self.patch().filter(|patch| patch.is_planted(memory));
        if !has_trap && patch.is_none() {
            return memory.refusal().is_none();
        }
        // Lower the semaphores first, so that a child forked midway never inherits a raised one.
        add_to_semaphores(memory, self.semaphores.iter().copied(), -1);
        let is_out = patch.is_none_or(|patch| patch.remove(&[], memory))
            && (!has_trap || memory.poke(self.address, &self.original));
        debug!(
            "restoring the code at {:#x} {}",
            self.address,
            if is_out { "worked" } else { "failed" }
        );
        is_out
    }
}

/// Adds `step` to each semaphore. They are counters that other tracers may have incremented too.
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
