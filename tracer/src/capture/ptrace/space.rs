//! An address space, and the breakpoints and semaphores that we keep in it.

use std::io::ErrorKind;
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::breakpoint::{Breakpoint, TrapBytes, add, place};
use super::detour_areas::Detours;
use super::jumps::patch::Mappings;
use super::memory::Memory;
use super::objects::{Object, Objects, Point, Role};
use super::output::Output;
use super::returns::Calls;
use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::arch::code::{ALIGNMENT, Emulated, MAX_LENGTH, TRAP, nop_length};
use crate::capture::mapped;
use crate::event::{Mapping, Topic, What};
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;
use crate::sys::thread_stat;

pub(super) struct Space {
    pub(super) memory: Memory,
    /// Removed breakpoints stay in this map, because a thread may have hit one and not yet reported
    /// it.
    pub(super) breakpoints: HashMap<u64, Breakpoint>,
    pub(super) detours: Detours,
    pub(super) calls: Calls,
    /// Counts our changes to the memory, to detect a fork that raced with one.
    pub(super) changes: u64,
    /// Whether the loader is adding libraries.
    pub(super) is_loading: bool,
    /// The executable regions, at the last look.
    pub(super) code: Vec<(Region, Rc<Object>)>,
    /// Those with probes whose traps the jump back end has yet to look at.
    pub(super) unpatched: Vec<(Region, Rc<Object>)>,
    pub(super) mappings: Mappings,
}

impl Space {
    pub(super) fn new(tracee: Tracee) -> Self {
        Self {
            memory: Memory::open(tracee),
            breakpoints: HashMap::default(),
            detours: Detours::default(),
            calls: Calls::default(),
            changes: 0,
            is_loading: false,
            code: Vec::new(),
            unpatched: Vec::new(),
            mappings: Mappings::default(),
        }
    }

    /// The address space of a forked `child`. `changes` is the count of changes at some time before
    /// the fork.
    pub(super) fn forked(&self, child: Tracee, changes: u64) -> Self {
        let mut copy = Self {
            breakpoints: self.breakpoints.clone(),
            detours: self.detours.clone(),
            calls: self.calls.clone(),
            code: self.code.clone(),
            mappings: self.mappings.forked(),
            ..Self::new(child)
        };
        if changes != self.changes && copy.memory.refusal().is_none() {
            copy.breakpoints
                .retain(|&address, breakpoint| breakpoint.match_memory(address, &copy.memory));
            if self.mappings.is_removable() {
                copy.mappings.keep_only(&procfs::regions(child.0).unwrap_or_default());
            }
            copy.detours = Detours::default();
            copy.code.clear();
        }
        copy
    }

    /// Whether [`Self::refresh`] has yet to look at it.
    pub(super) fn is_unseen(&self) -> bool {
        self.code.is_empty()
    }

    /// Arms code that is newly mapped, and forgets what is gone.
    pub(super) fn refresh(
        &mut self,
        tracee: Tracee,
        objects: &mut Objects<'_>,
        out: &mut Output<'_>,
    ) {
        let refusal = self.memory.refusal().filter(|error| error.kind() != ErrorKind::NotFound);
        let regions = match (refusal, procfs::regions(tracee.0)) {
            (None, Ok(regions)) if !regions.is_empty() => regions,
            _ if thread_stat::is_dead(tracee.0) => return,
            (Some(error), _) => {
                return out.gap(format!("cannot open the memory of a process: {error}"));
            }
            (None, Err(error)) => return out.gap(error.cause()),
            (None, Ok(_)) => return,
        };
        let code = || regions.iter().filter(|region| region.executable && region.path != *"");
        if code().eq(self.code.iter().map(|(region, _)| region)) {
            return;
        }
        self.changes += 1;
        self.breakpoints.retain(|&address, breakpoint| {
            // A program that moves its code to anonymous memory copies our breakpoints with it.
            let was_copied = |region: &Region| {
                mapped::is_anonymous(region)
                    && breakpoint.is_intact(address, |at, bytes| self.memory.fill(at, bytes))
            };
            procfs::region_at(&regions, address)
                .is_some_and(|region| place(region) == breakpoint.place || was_copied(region))
        });
        let before = std::mem::take(&mut self.code);
        for region in code() {
            let known = before.iter().find(|(known, _)| known == region);
            let object = known.map(|(_, object)| Rc::clone(object)).unwrap_or_else(|| {
                let object = objects.get(tracee, region, out);
                out.emit(map_event(region, &object));
                for point in object.points.iter().filter(|point| point.role != Role::Exec) {
                    if let Err(why) = self.arm(point, &object, region, &regions) {
                        report_unarmed(tracee, point, &object, why, objects, out);
                    }
                }
                if object.has_probe_in(region) {
                    self.unpatched.push((region.clone(), Rc::clone(&object)));
                }
                object
            });
            self.code.push((region.clone(), object));
        }
        self.arm_exec(&regions);
        for (probe, address) in mapped::moved(&regions, &objects.probes) {
            if !self.breakpoints.contains_key(&address) {
                out.gap(mapped::moved_gap(probe));
            }
        }
        if before.is_empty() && self.lacks_loader() && objects.plan.wants_code() {
            out.gap("a program's loader has no _dl_debug_state, so its libraries went unseen");
        }
    }

    /// Only where there are probes to verify. A wrapper, such as a shell that ignores SIGTRAP, must
    /// not have that signal reset by a breakpoint.
    fn arm_exec(&mut self, regions: &[Region]) {
        if !self.code.iter().any(|(region, object)| object.has_probe_in(region)) {
            return;
        }
        let has_exec = |object: &Object| object.points.iter().rposition(|it| it.role == Role::Exec);
        let found = self.code.iter().find_map(|(region, object)| {
            Some((region.clone(), Rc::clone(object), has_exec(object)?))
        });
        if let Some((region, object, at)) = found {
            // If another tracer holds that place, the check at exit is all that we have.
            let _ = self.arm(&object.points[at], &object, &region, regions);
        }
    }

    /// The address of `_r_debug`, in the loader with this `bias`.
    fn loader_state(&self, bias: u64) -> Option<u64> {
        self.code
            .iter()
            .find_map(|(_, object)| object.loader_state)
            .map(|at| bias.wrapping_add(at.0))
    }

    /// At `_dl_debug_state` of the loader with this `bias`: whether its `r_state` is RT_ADD.
    pub(super) fn is_adding(&self, bias: u64) -> bool {
        const R_STATE: u64 = 24;
        const RT_ADD: u32 = 1;
        let bytes = self.loader_state(bias).and_then(|state| self.memory.bytes(state + R_STATE));
        bytes.map(u32::from_ne_bytes) == Some(RT_ADD)
    }

    /// At the same place: the `l_addr` of each file in the loader's `link_map` list.
    pub(super) fn loaded_biases(&self, bias: u64) -> Vec<u64> {
        const R_MAP: u64 = 8;
        const L_NEXT: u64 = 24;
        /// A damaged list may be a circle.
        const MAX_FILES: usize = 1 << 16;
        let first = self.loader_state(bias).and_then(|state| self.memory.word(state + R_MAP));
        let maps = std::iter::successors(first, |map| self.memory.word(map.wrapping_add(L_NEXT)));
        maps.take(MAX_FILES).filter_map(|map| self.memory.word(map)).collect()
    }

    fn lacks_loader(&self) -> bool {
        let mut files = self.code.iter().filter_map(|(_, object)| object.file.as_ref());
        let mut points = self.code.iter().flat_map(|(_, object)| &object.points);
        files.any(|file| file.interpreter().is_some())
            && !points.any(|point| point.role == Role::Loader)
    }

    /// Emits a mapping for each stretch of code.
    pub(super) fn announce(&self, out: &mut Output<'_>) {
        for (region, object) in self.code.iter() {
            out.emit(map_event(region, object));
        }
    }

    /// Where `bytes` occur in code. The vDSO comes first: it gets no breakpoints, and stays.
    pub(super) fn find_code(&self, bytes: &[u8]) -> Option<u64> {
        let vdso = self.code.iter().filter(|(region, _)| region.path == *"[vdso]");
        let regions = vdso.chain(&self.code).map(|(region, _)| region.start.0..region.end.0);
        let mut page = [0; PAGE as usize];
        // The legacy vsyscall page, in the kernel's half, can be read but not run.
        let pages = regions.flat_map(|range| range.step_by(PAGE as usize));
        pages.filter(|start| start >> 63 == 0).find_map(|start| {
            let length = self.memory.peek(start, &mut page);
            let mut places = page[..length].windows(bytes.len()).step_by(ALIGNMENT);
            Some(start + (places.position(|found| found == bytes)? * ALIGNMENT) as u64)
        })
    }

    fn arm(
        &mut self,
        point: &Point,
        object: &Object,
        region: &Region,
        regions: &[Region],
    ) -> Result<(), &'static str> {
        let Some(address) = point.address_in(region) else { return Ok(()) };
        if self.breakpoints.get(&address).is_some_and(|known| known.roles.contains(&point.role)) {
            return Ok(());
        }
        let bias = address.wrapping_sub(point.address.0);
        let semaphore = point.semaphore.map(|semaphore| semaphore.0.wrapping_add(bias));
        // A file can be mapped as code by hand, with something else where its data would be.
        let is_data = |data: &Region| data.writable && [region.inode, 0].contains(&data.inode);
        if semaphore
            .is_some_and(|semaphore| !procfs::region_at(regions, semaphore).is_some_and(is_data))
        {
            return Err("its semaphore is not mapped");
        }
        // Breakpoint first, then semaphore: a fork between the two must not get a raised semaphore
        // with no breakpoint.
        semaphore.inspect(|&semaphore| add(&self.memory, semaphore, 1));
        if let Err(why) = self.plant(address, region, object) {
            semaphore.inspect(|&semaphore| add(&self.memory, semaphore, -1));
            return Err(why);
        }
        if let Some(breakpoint) = self.breakpoints.get_mut(&address) {
            breakpoint.bias = bias;
            breakpoint.roles.push(point.role);
            breakpoint.semaphores.extend(semaphore);
        }
        Ok(())
    }

    fn plant(
        &mut self,
        address: u64,
        region: &Region,
        object: &Object,
    ) -> Result<(), &'static str> {
        if self.breakpoints.contains_key(&address) {
            return Ok(());
        }
        // Plant only in code from a file: generated code can be rewritten or moved under a
        // breakpoint.
        let file = object.file.as_ref().filter(|_| !region.writable).ok_or(GENERATED)?;
        let offset = address.wrapping_sub(place(region).1) as usize;
        let original: TrapBytes =
            *file.data().get(offset..).and_then(<[u8]>::first_chunk).ok_or(GENERATED)?;
        // A trap here is padding after a call that never returns.
        if original == TRAP {
            return Ok(());
        }
        if self.memory.bytes(address).is_some_and(|bytes| bytes != original) {
            return Err("its code differs from the file's, as when another tracer has armed it");
        }
        if !self.memory.poke(address, &TRAP) {
            return Err(UNWRITABLE);
        }
        self.changes += 1;
        let roles = SmallVec::new();
        let semaphores = SmallVec::new();
        let place = place(region);
        let past_nop = nop_length(&file.data()[offset..]);
        let emulated = Emulated::of(&file.data()[offset..]);
        let resume_at = past_nop.map(|length| address + length);
        let breakpoint = Breakpoint {
            roles,
            bias: 0,
            resume_at,
            emulated,
            past_nop,
            original,
            place,
            semaphores,
            has_trap: true,
            has_jump: false,
            patch: None,
            why_trap: "its code was mapped where we could not patch it",
        };
        self.breakpoints.insert(address, breakpoint);
        Ok(())
    }

    /// Makes sure that there is a breakpoint at a return address.
    pub(super) fn plant_at_return(&mut self, address: u64) -> Result<(), &'static str> {
        if let Some(breakpoint) = self.breakpoints.get_mut(&address) {
            self.changes += u64::from(!breakpoint.has_trap);
            let why = "a function whose return is traced returns to it";
            return breakpoint
                .cover_jump(address, &self.memory, why)
                .then_some(())
                .ok_or(UNWRITABLE);
        }
        let (region, object) = self
            .code
            .iter()
            .find(|(region, _)| region.contains(address))
            .cloned()
            .ok_or(GENERATED)?;
        self.plant(address, &region, &object)
    }

    /// The code at `address`, as it is without our breakpoints.
    pub(super) fn instruction<'a>(
        &self,
        address: u64,
        buffer: &'a mut [u8; MAX_LENGTH],
    ) -> &'a [u8] {
        let length = self.memory.peek(address, buffer);
        for (at, bytes) in (address..).step_by(TRAP.len()).zip(buffer.as_chunks_mut().0) {
            *bytes = self.breakpoints.get(&at).map_or(*bytes, |breakpoint| breakpoint.original);
        }
        &buffer[..length]
    }

    /// Takes one breakpoint out. Returns whether it is out.
    pub(super) fn remove_breakpoint(&self, address: u64) -> bool {
        self.breakpoints.get(&address).is_none_or(|it| it.remove(address, &self.memory))
    }

    /// Says why the marker at `address` gets no jump.
    pub(super) fn keep_trap(&mut self, address: u64, why: &'static str) {
        if let Some(breakpoint) = self.breakpoints.get_mut(&address) {
            breakpoint.why_trap = why;
        }
    }

    /// Takes every breakpoint out. Threads may be running. Returns whether all are out.
    pub(super) fn disarm(&self) -> bool {
        self.breakpoints.keys().filter(|&&address| !self.remove_breakpoint(address)).count() == 0
    }
}

const UNWRITABLE: &str = "its code cannot be written";
const GENERATED: &str = "it is not in the read-only code of a file";

fn map_event(region: &Region, object: &Object) -> What {
    let Region { start, end, offset, .. } = *region;
    What::Map(Box::new(Mapping { start, end, offset, file: object.name.clone() }))
}

fn report_unarmed(
    tracee: Tracee,
    point: &Point,
    object: &Object,
    why: &str,
    objects: &Objects<'_>,
    out: &mut Output<'_>,
) {
    if !thread_stat::is_dead(tracee.0) {
        let what = point.role.name(objects);
        let path = object.name.path.display();
        let site = format!("{what} at {} in {path}", point.address);
        let gap = Topic::UnarmedSite.says(format!("{site} was not armed: {why}"));
        out.gap(gap.listed_as(format!("{site} ({why})")));
    }
}
