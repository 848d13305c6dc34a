//! Replaces the traps of markers by jumps, in code that no thread is running.

use std::rc::Rc;

use super::give_ring::{self, REFUSED, SECCOMP};
use crate::arch::code::MAX_LENGTH;
use crate::arch::jump::{Builder, JUMP_LENGTH, RingLayout, Window};
use crate::capture::agent::detour;
use crate::capture::agent::inject::Injector;
use crate::capture::agent::objects::{Object, Objects, Purpose};
use crate::capture::agent::space::{AddressSpace, Area, KEY_TABLE_SIZE, Patch};
use crate::capture::agent::thread::Task;
use crate::capture::jump::rings::RingMaker;
use crate::capture::jump::sites::JumpSites;
use crate::capture::jump::{record, rings};
use crate::capture::plan::Probe;
use crate::spec::Class;
use crate::sys::memory::page_size;
use crate::sys::procfs::Region;

const SHARED: &str = "another probe lies in the bytes that a jump would take";
const RETURNS: &str = "the code after its nop cannot be moved, and `ret:` may need a trap there";
const BYPASSED: &str = "its jump lies before its nop, and the thread came by a branch";
const CHANGED: &str = "the code around its nop differs from the file's";
const IN_USE: &str = "a thread may have been in the bytes that a jump would take";
const TOO_LARGE: &str = "its arguments do not fit in a record";
const OUT_OF_REACH: &str = "there was no room for a trampoline near it";

struct Candidate<'a> {
    probe: usize,
    site: u64,
    bias: u64,
    window: &'a Window,
}

/// Plants the jumps of one file.
pub(super) struct Planter<'a> {
    pub(super) objects: &'a Objects<'a>,
    pub(super) sites: &'a JumpSites,
}

impl Planter<'_> {
    /// Gives each marker in `region` a jump, or a reason why it keeps its trap.
    pub(super) fn plant(
        &self,
        task: &mut Task<'_>,
        maker: &mut RingMaker,
        region: &Region,
        object: &Object,
        is_idle: &dyn Fn(&Window, u64) -> bool,
    ) {
        let mut candidates: Vec<Candidate<'_>> = Vec::new();
        for point in &object.points {
            if let Purpose::Probe(probe) = point.purpose
                && self.objects.probes[probe].class == Class::Marker
                && let Some(site) = point.address_in(region)
                && let Some(breakpoint) = task.space.breakpoints.get(&site)
                && breakpoint.patch().is_none()
                && breakpoint.purposes.contains(&point.purpose)
            {
                match self.candidate(probe, site, task.space) {
                    Ok(it) if is_idle(it.window, it.bias) => candidates.push(it),
                    Ok(_) => task.space.keep_trap(site, IN_USE),
                    Err(why) => task.space.keep_trap(site, why),
                }
            }
        }
        if let Err(why) = self.patch(&candidates, task, maker) {
            for candidate in &candidates {
                task.space.keep_trap(candidate.site, why);
            }
        }
    }

    /// Checks that the window in memory matches the file, and that no other probe needs it.
    fn candidate(
        &self,
        probe: usize,
        site: u64,
        space: &AddressSpace,
    ) -> Result<Candidate<'_>, &'static str> {
        let window = self.sites.window(self.objects.probes[probe].address)?;
        // A `ret:` probe may need a trap at a return address that this window would interfere with.
        if (window.is_before_site() || window.is_call) && self.objects.plan.wants_returns() {
            return Err(RETURNS);
        }
        let breakpoint = &space.breakpoints[&site];
        let bias = breakpoint.bias;
        let covered = window.start.wrapping_add(bias)..window.end.wrapping_add(bias);
        let has_other = |at: u64| at != site && space.breakpoints.contains_key(&at);
        if breakpoint.purposes.len() > 1 || covered.clone().any(has_other) {
            return Err(SHARED);
        }
        let candidate = Candidate { probe, site, bias, window };
        let in_file = self.in_file(&candidate, (covered.end - covered.start) as usize)?;
        for (at, expected) in covered.step_by(MAX_LENGTH).zip(in_file.chunks(MAX_LENGTH)) {
            if !space.original_code(at, &mut [0; MAX_LENGTH]).starts_with(expected) {
                return Err(CHANGED);
            }
        }
        Ok(candidate)
    }

    /// Returns the first `length` bytes of the window, read from the file.
    fn in_file(&self, candidate: &Candidate<'_>, length: usize) -> Result<&[u8], &'static str> {
        let probe = &self.objects.probes[candidate.probe];
        let offset = (probe.offset.0 + candidate.window.start - candidate.window.site) as usize;
        probe.file.data().get(offset..offset + length).ok_or(CHANGED)
    }

    /// Maps an area with the trampolines of `candidates`, and then plants their jumps.
    fn patch(
        &self,
        candidates: &[Candidate<'_>],
        task: &mut Task<'_>,
        maker: &mut RingMaker,
    ) -> Result<(), &'static str> {
        let Some(first) = candidates.first() else { return Ok(()) };
        if !task.injector().is_allowed() {
            return Err(SECCOMP);
        }
        task.space.changes += 1;
        unmap_unused_areas(task);
        // Map the trampoline area before any ring, which could take the space near the code. Its
        // size does not depend on the key table's address, so 0 will do for measuring.
        let has_hooks = self.objects.plan.extras.instrument.is_some();
        let anywhere = rings::layout(0, has_hooks);
        let sizes = candidates.iter().filter_map(|it| Some(self.build(it, &anywhere)?.max_size()));
        let size = sizes.sum::<u64>().max(1).next_multiple_of(page_size());
        let start = detour::map_code_area(&mut task.injector(), first.site, size).ok_or(REFUSED)?;
        // Record the area at once, so that it is unmapped even if a later step fails.
        let index = task.space.mappings.areas.len();
        task.space.mappings.areas.push(Area { range: start..start + size, patches: Rc::default() });
        give_ring::map_first(maker, task)?;
        if task.space.mappings.keys.table.is_none() {
            task.space.mappings.keys.table = map_key_table(&mut task.injector());
        }
        let layout = rings::layout(task.space.mappings.keys.table.ok_or(REFUSED)?, has_hooks);
        let mut code: Vec<u8> = Vec::new();
        let mut patches: Vec<Rc<Patch>> = Vec::new();
        let space = &mut *task.space;
        for candidate in candidates {
            match self.assemble(candidate, &layout, start, &mut code) {
                Ok(patch) => patches.push(Rc::new(patch)),
                Err(why) => space.keep_trap(candidate.site, why),
            }
        }
        space.mappings.areas[index].patches = patches.as_slice().into();
        if !space.memory.poke(start, &code) {
            return Err(REFUSED);
        }
        for patch in patches {
            if patch.is_before_site() {
                space.keep_trap(patch.site, BYPASSED);
            }
            if let Some(breakpoint) = space.breakpoints.get_mut(&patch.site) {
                breakpoint.plant_jump(patch, &space.memory);
            }
        }
        Ok(())
    }

    fn build<'a>(&self, candidate: &Candidate<'a>, layout: &'a RingLayout) -> Option<Builder<'a>> {
        let Candidate { probe, bias, window, .. } = *candidate;
        let Probe { kind, fetches, .. } = &self.objects.probes[probe];
        let has_stack = self.objects.plan.wants_stack(kind);
        record::trampoline(self.objects.kinds[probe], fetches, has_stack, window, bias, layout)
    }

    /// Appends a trampoline to `code`, which will lie at `base`.
    fn assemble(
        &self,
        candidate: &Candidate<'_>,
        layout: &RingLayout,
        base: u64,
        code: &mut Vec<u8>,
    ) -> Result<Patch, &'static str> {
        let entry = (base + code.len() as u64).next_multiple_of(16);
        let start = candidate.window.start.wrapping_add(candidate.bias);
        let jump = candidate.window.jump(start, entry).ok_or(OUT_OF_REACH)?;
        let mut builder = self.build(candidate, layout).ok_or(TOO_LARGE)?;
        let (bytes, trampoline) = builder.assemble(entry).map_err(|_| OUT_OF_REACH)?;
        let original = self.in_file(candidate, JUMP_LENGTH)?.try_into().map_err(|_| CHANGED)?;
        code.resize((entry - base) as usize, 0);
        code.extend(bytes);
        let is_call = candidate.window.is_call;
        Ok(Patch { site: candidate.site, start, jump, original, trampoline, is_call })
    }
}

/// Maps the key table, read-only so that the program cannot damage it. Returns 0 if none is needed.
fn map_key_table(injector: &mut Injector<'_>) -> Option<u64> {
    if KEY_TABLE_SIZE == 0 {
        return Some(0);
    }
    let table = injector.mmap(0, KEY_TABLE_SIZE, libc::PROT_READ)?;
    injector.madvise(table, KEY_TABLE_SIZE, libc::MADV_WIPEONFORK)?;
    Some(table)
}

/// Unmaps the trampolines of libraries that have been unloaded.
fn unmap_unused_areas(task: &mut Task<'_>) {
    let space = &mut *task.space;
    let is_used = |patch: &Rc<Patch>| {
        let current = space.breakpoints.get(&patch.site).and_then(|it| it.patch());
        current.is_some_and(|current| Rc::ptr_eq(current, patch))
    };
    let unused: Vec<Area> =
        space.mappings.areas.extract_if(.., |area| !area.patches.iter().any(is_used)).collect();
    for area in unused {
        task.injector().munmap(&area.range);
    }
}
