//! An address space, and the breakpoints, jumps and semaphores that we keep in it.
//!
//! Each change to the program's code or semaphores is recorded here as it is made, and is undone
//! when the [`AddressSpace`] is dropped.

mod breakpoint;
mod code;
mod detours;
pub(super) mod jumps;
#[cfg_attr(target_arch = "aarch64", path = "key_table.rs")]
mod keys;
mod patch;
mod relay;
pub(super) mod returns;
mod table;
mod verify;

use std::rc::Rc;

use foldhash::HashMap;

pub(super) use detours::AREA_SIZE as DETOUR_AREA_SIZE;
pub(super) use keys::TABLE_SIZE as KEY_TABLE_SIZE;
pub(super) use patch::{Area, Patch, SiteKind};
pub(super) use relay::Relay;
pub(super) use table::{SpaceId, Spaces};

use super::memory::Memory;
use super::objects::{Object, Point};
use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::arch::code::{ALIGNMENT, MAX_LENGTH, TRAP};
use crate::capture::open_calls::OpenCalls;
use crate::sys::process::wait_for_all_processors;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;
use breakpoint::{Breakpoint, UNWRITABLE, add_to_semaphores};
use detours::Detours;
use patch::Mappings;

/// A `ret:` probe's index, and the load bias of its file.
type Waiter = (usize, u64);

/// The landing pad that a thread is about to reach.
struct Landing {
    pad: u64,
    /// The unwinder's stack pointer. No call that is being unwound lies below it.
    lowest: u64,
}

pub(super) struct AddressSpace {
    pub(super) memory: Memory,
    pub(super) members: Vec<Tracee>,
    /// Breakpoints by address. One stays after its trap is removed, as a hit may still be pending.
    pub(super) breakpoints: HashMap<u64, Breakpoint>,
    pub(super) detours: Detours,
    /// The open calls whose returns we catch with a breakpoint on the return address.
    pub(super) calls: OpenCalls<Waiter>,
    /// Where each thread that is being unwound will resume, by thread id.
    landings: HashMap<u32, Landing>,
    /// How many times we have changed the memory. It reveals a fork that raced with a change.
    pub(super) changes: u64,
    /// Whether the loader is adding libraries.
    pub(super) is_loading: bool,
    /// The executable regions, as of the last [`Self::refresh`].
    pub(super) code: Vec<(Region, Rc<Object>)>,
    /// The regions that have probes whose traps the patcher has not yet tried to turn into jumps.
    pub(super) unpatched: Vec<(Region, Rc<Object>)>,
    pub(super) mappings: Mappings,
    /// The thread that was stopped when [`Self::verify`] last ran.
    verified_by: Option<Tracee>,
    is_disarmed: bool,
}

impl AddressSpace {
    pub(super) fn new(tracee: Tracee) -> Self {
        Self {
            memory: Memory::open(tracee),
            members: Vec::new(),
            breakpoints: HashMap::default(),
            detours: Detours::default(),
            calls: OpenCalls::default(),
            landings: HashMap::default(),
            changes: 0,
            is_loading: false,
            code: Vec::new(),
            unpatched: Vec::new(),
            mappings: Mappings::default(),
            verified_by: None,
            is_disarmed: false,
        }
    }

    /// Returns the address space of a forked `child`. `changes` is the value that [`Self::changes`]
    /// had before the fork.
    pub(super) fn forked(&self, parent: Tracee, child: Tracee, changes: u64) -> Self {
        let mut copy = Self::new(child);
        copy.breakpoints.clone_from(&self.breakpoints);
        copy.calls = self.calls.inherited(parent.0, child.0);
        copy.mappings = self.mappings.forked();
        if changes == self.changes || copy.memory.refusal().is_some() {
            copy.detours.clone_from(&self.detours);
            copy.code.clone_from(&self.code);
            return copy;
        }
        // The fork raced with our changes, so check which of them reached the child's memory.
        copy.breakpoints.retain(|_, breakpoint| breakpoint.match_memory(&copy.memory));
        if self.mappings.is_removable() {
            copy.mappings.keep_only(&procfs::regions(child.0).unwrap_or_default());
        }
        copy
    }

    /// Whether we have mappings to remove here, and only one thread is left to unmap them.
    pub(super) fn must_unmap(&self) -> bool {
        self.members.len() == 1 && self.mappings.is_removable()
    }

    /// If `region` maps `point`, plants a breakpoint there and increments its semaphore.
    fn arm(
        &mut self,
        point: &Point,
        object: &Object,
        region: &Region,
        regions: &[Region],
    ) -> Result<(), &'static str> {
        let Some(address) = point.address_in(region) else { return Ok(()) };
        if self.breakpoints.get(&address).is_some_and(|it| it.purposes.contains(&point.purpose)) {
            return Ok(());
        }
        let bias = address.wrapping_sub(point.address.0);
        let semaphore = point.semaphore.map(|semaphore| semaphore.0.wrapping_add(bias));
        // If the loader did not map the file, other data may be at the semaphore's address.
        let is_data = |data: &Region| data.writable && [region.inode, 0].contains(&data.inode);
        if semaphore.is_some_and(|at| !procfs::region_at(regions, at).is_some_and(is_data)) {
            return Err("its semaphore is not mapped");
        }
        if let Some(breakpoint) = self.plant(address, semaphore, region, object)? {
            breakpoint.bias = bias;
            breakpoint.purposes.push(point.purpose);
        }
        Ok(())
    }

    /// Ensures that there is a breakpoint at `address`, and raises `semaphore` for it. Returns None
    /// if the file already has a trap there, as in the padding after a call that never returns.
    fn plant(
        &mut self,
        address: u64,
        semaphore: Option<u64>,
        region: &Region,
        object: &Object,
    ) -> Result<Option<&mut Breakpoint>, &'static str> {
        let mut new = None;
        if !self.breakpoints.contains_key(&address) {
            let breakpoint = Breakpoint::new(address, region, object, &self.memory)?;
            if breakpoint.original == TRAP {
                return Ok(None);
            }
            new = Some(breakpoint);
        }
        // Raise the semaphore before writing the trap. In the other order, a child forked between
        // the two writes would look armed, but would miss hits.
        add_to_semaphores(&self.memory, semaphore, 1);
        if let Some(new) = new {
            if !self.memory.poke(address, &TRAP) {
                add_to_semaphores(&self.memory, semaphore, -1);
                return Err(UNWRITABLE);
            }
            self.changes += 1;
            self.breakpoints.insert(address, new);
        }
        let breakpoint = self.breakpoints.get_mut(&address).expect("it was there, or was inserted");
        breakpoint.semaphores.extend(semaphore);
        log::debug!("planted a trap at {address:#x} in {}", region.path.display());
        Ok(Some(breakpoint))
    }

    pub(super) fn keep_trap(&mut self, address: u64, why: &'static str) {
        log::debug!("kept the trap at {address:#x}: {why}");
        self.set_why_trap(address, why);
    }

    /// Records why the site at `address` has a trap and not a jump, to report if the trap is hit.
    pub(super) fn set_why_trap(&mut self, address: u64, why: &'static str) {
        if let Some(breakpoint) = self.breakpoints.get_mut(&address) {
            breakpoint.why_trap = why;
        }
    }

    /// Reads the code at `address`, undoing our traps and any jump of ours that starts there.
    pub(super) fn original_code<'a>(
        &self,
        address: u64,
        buffer: &'a mut [u8; MAX_LENGTH],
    ) -> &'a [u8] {
        let length = self.memory.peek(address, buffer);
        if let Some(patch) = self.breakpoints.get(&address).and_then(Breakpoint::jump)
            && patch.start == address
        {
            buffer[..patch.original.len()].copy_from_slice(&patch.original);
        }
        for (at, bytes) in (address..).step_by(TRAP.len()).zip(buffer.as_chunks_mut().0) {
            if let Some(breakpoint) = self.breakpoints.get(&at) {
                *bytes = breakpoint.original;
            }
        }
        &buffer[..length]
    }

    /// Finds `bytes` in mapped code. The vDSO is tried first, as it is never patched or unmapped.
    pub(super) fn find_code(&self, bytes: &[u8]) -> Option<u64> {
        let vdso = self.code.iter().filter(|(region, _)| region.path == *"[vdso]");
        let regions = vdso.chain(&self.code).map(|(region, _)| region.start.0..region.end.0);
        let mut page = [0; PAGE as usize];
        let pages = regions.flat_map(|range| range.step_by(PAGE as usize));
        // Skip the kernel's half of the address space: its vsyscall page can be read but not run.
        pages.filter(|start| start >> 63 == 0).find_map(|start| {
            let length = self.memory.peek(start, &mut page);
            let mut places = page[..length].windows(bytes.len()).step_by(ALIGNMENT);
            Some(start + (places.position(|found| found == bytes)? * ALIGNMENT) as u64)
        })
    }

    /// Puts a trap on each jump, and returns whether there were any. If threads are running, call
    /// this, then [`wait_for_all_processors`], and only then [`Self::disarm`].
    pub(super) fn close_jumps(&self) -> bool {
        let mut has_jumps = false;
        for patch in self.breakpoints.values().filter_map(Breakpoint::jump) {
            has_jumps |= patch.close(&self.memory);
        }
        has_jumps
    }

    /// Restores the code and lowers the semaphores. Returns whether all of that worked.
    pub(super) fn disarm(&mut self) -> bool {
        self.mappings.relays.evacuate(&self.members, &self.memory);
        let mut is_clean = true;
        for breakpoint in self.breakpoints.values() {
            is_clean &= breakpoint.remove(&self.memory);
        }
        self.mappings.must_stay |= !is_clean;
        self.is_disarmed = true;
        is_clean
    }

    /// Drops the address space without restoring anything, because its memory is gone.
    pub(super) fn abandon(mut self) {
        self.is_disarmed = true;
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        if self.is_disarmed {
            return;
        }
        if self.close_jumps() {
            wait_for_all_processors();
        }
        self.disarm();
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

    use super::*;
    use crate::elf::ElfFile;
    use crate::event::MappedFile;

    static SEMAPHORE: AtomicU16 = AtomicU16::new(0);

    /// The function that the test plants a trap in. It is never called, so the trap is harmless.
    #[inline(never)]
    fn victim() -> u64 {
        std::hint::black_box(0x5d7_1234_5678)
    }

    #[inline(never)]
    fn other_victim() -> u64 {
        std::hint::black_box(0x5d7_8765_4321)
    }

    /// The mapping and the file of our own code at `address`.
    fn own_code(address: u64) -> (Region, Object) {
        let regions = procfs::regions(std::process::id()).unwrap();
        let region = procfs::region_at(&regions, address).unwrap().clone();
        let object = Object {
            name: MappedFile { path: region.path.clone(), build_id: Vec::new() },
            file: Some(Rc::new(ElfFile::open(Path::new("/proc/self/exe")).unwrap())),
            points: Vec::new(),
            loader_state: None,
            sites: None,
            landing_pads: std::cell::OnceCell::new(),
            imports_clone: std::cell::OnceCell::new(),
            setjmp_users: std::cell::OnceCell::new(),
        };
        (region, object)
    }

    /// The semaphore is put on the site itself, so the bytes there show which write came last.
    #[test]
    fn a_semaphore_is_raised_before_its_trap_is_written() {
        let address = other_victim as fn() -> u64 as usize as u64;
        let (region, object) = own_code(address);
        let mut space = AddressSpace::new(Tracee(std::process::id()));
        space.plant(address, Some(address), &region, &object).unwrap();
        assert_eq!(space.memory.bytes(address), Some(TRAP));
    }

    #[test]
    fn a_panic_leaves_no_trap_and_no_raised_semaphore() {
        let this = Tracee(std::process::id());
        let address = victim as fn() -> u64 as usize as u64;
        let (region, object) = own_code(address);
        let memory = Memory::open(this);
        let state = || (memory.bytes(address).unwrap(), SEMAPHORE.load(SeqCst));
        let before = state();
        let mut armed = None;
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut space = AddressSpace::new(this);
            space.plant(address, Some(SEMAPHORE.as_ptr() as u64), &region, &object).unwrap();
            armed = Some(state());
            panic!("a bug");
        }));
        assert_eq!(armed, Some((TRAP, 1)));
        assert_eq!(state(), before);
    }
}
