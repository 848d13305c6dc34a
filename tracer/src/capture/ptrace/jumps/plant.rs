//! Replaces the traps of markers by jumps, in code that no thread is running.

use std::fs;
use std::rc::Rc;

use super::keys::TABLE_SIZE;
use super::patch::{Area, Patch};
use crate::arch::code::MAX_LENGTH;
use crate::arch::jump::{Builder, JUMP_LENGTH, RingLayout, Window};
use crate::capture::jump::{record, rings};
use crate::capture::ptrace::detour;
use crate::capture::ptrace::engine::Engine;
use crate::capture::ptrace::inject::{self, Injector};
use crate::capture::ptrace::objects::{Object, Role};
use crate::capture::ptrace::space::Space;
use crate::capture::ptrace::thread::Thread;
use crate::capture::shm::arena::Rings;
use crate::spec::Class;
use crate::sys::memory::page_size;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::{Backlog, Tracee};

const SHARED: &str = "another probe lies in the bytes that a jump would take";
const RETURNS: &str = "the code after its nop cannot be moved, and `ret:` may need that before it";
const CHANGED: &str = "the code around its nop differs from the file's";
const IN_USE: &str = "a thread may have been in the bytes that a jump would take";
const TOO_LARGE: &str = "its arguments do not fit in a record";
const OUT_OF_REACH: &str = "there was no room for a trampoline near it";
const SECCOMP: &str =
    "its process has a seccomp filter, which might kill it for mapping our memory";
const NAMESPACE: &str = "its process is in another IPC namespace";
const ADDRESS_LIMIT: &str = "its process has a low `ulimit -v`";
const REFUSED: &str = "its process could not map our memory";

/// A site that can take a jump.
struct Candidate<'a> {
    probe: usize,
    site: u64,
    bias: u64,
    window: &'a Window,
}

impl Engine<'_> {
    /// For code that `thread` has just loaded, which no thread has run yet. `loader_bias` is given
    /// where the loader may not have been the only one to map code since we last looked.
    pub(in crate::capture::ptrace) fn plant_new_jumps(
        &mut self,
        thread: &Thread,
        space: &mut Space,
        loader_bias: Option<u64>,
    ) {
        if self.jumps.is_none() || space.unpatched.is_empty() {
            return space.unpatched.clear();
        }
        let has_other_threads =
            self.threads.values().any(|other| Rc::ptr_eq(&other.space, &thread.space));
        let loaded =
            loader_bias.filter(|_| has_other_threads).map(|bias| space.loaded_biases(bias));
        self.plant_jumps(thread.tracee, space, &|_, bias| {
            loaded.as_ref().is_none_or(|it| it.contains(&bias))
        });
    }

    /// `tracee` must be stopped where it can make a system call for us. `is_idle` says, for a
    /// window and its load bias, that no thread is in it or will return to it.
    pub(super) fn plant_jumps(
        &mut self,
        tracee: Tracee,
        space: &mut Space,
        is_idle: &dyn Fn(&Window, u64) -> bool,
    ) {
        for (region, object) in std::mem::take(&mut space.unpatched) {
            let (Some(file), Some(state)) = (&object.file, &mut self.jumps) else { continue };
            let sites = state.sites(file);
            let mut candidates: Vec<Candidate<'_>> = Vec::new();
            for (probe, site, bias) in self.trapped_markers(&object, &region, space) {
                let window = sites.window(self.objects.probes[probe].address);
                let checked = window.and_then(|window| {
                    let candidate = Candidate { probe, site, bias, window };
                    self.check(&candidate, space)?;
                    is_idle(window, bias).then_some(candidate).ok_or(IN_USE)
                });
                match checked {
                    Ok(candidate) => candidates.push(candidate),
                    Err(why) => space.keep_trap(site, why),
                }
            }
            if let Err(why) = self.patch(&candidates, tracee, space) {
                for candidate in &candidates {
                    space.keep_trap(candidate.site, why);
                }
            }
        }
    }

    /// The probe, address and load bias of each marker that has a trap in `region`.
    fn trapped_markers(
        &self,
        object: &Object,
        region: &Region,
        space: &Space,
    ) -> Vec<(usize, u64, u64)> {
        let markers = object.points.iter().filter_map(|point| {
            let Role::Probe(probe) = point.role else { return None };
            let site = point.address_in(region)?;
            let breakpoint = space.breakpoints.get(&site).filter(|it| it.patch.is_none())?;
            let is_armed = breakpoint.roles.contains(&point.role);
            (is_armed && self.objects.probes[probe].class == Class::Marker).then_some((
                probe,
                site,
                breakpoint.bias,
            ))
        });
        markers.collect()
    }

    /// Checks what the file's analysis cannot know: that the window is as in the file, and stays so.
    fn check(&self, candidate: &Candidate<'_>, space: &Space) -> Result<(), &'static str> {
        let Candidate { site, bias, window, .. } = *candidate;
        // A call may return to the start of such a window.
        if window.is_before_site() && self.plan.wants_returns() {
            return Err(RETURNS);
        }
        let covered = window.start.wrapping_add(bias)..window.end.wrapping_add(bias);
        let mut others = covered.clone().filter(|&address| address != site);
        if space.breakpoints[&site].roles.len() > 1
            || others.any(|it| space.breakpoints.contains_key(&it))
        {
            return Err(SHARED);
        }
        let mut buffer = [0; MAX_LENGTH];
        let in_file = self.in_file(candidate, (covered.end - covered.start) as usize)?;
        let mut pieces = covered.step_by(MAX_LENGTH).zip(in_file.chunks(MAX_LENGTH));
        pieces
            .all(|(at, expected)| space.instruction(at, &mut buffer).starts_with(expected))
            .then_some(())
            .ok_or(CHANGED)
    }

    /// The first bytes of the window, as the file has them.
    fn in_file(&self, candidate: &Candidate<'_>, length: usize) -> Result<&[u8], &'static str> {
        let probe = &self.objects.probes[candidate.probe];
        let offset = (probe.offset.0 + candidate.window.start - candidate.window.site) as usize;
        probe.file.data().get(offset..offset + length).ok_or(CHANGED)
    }

    /// Maps an area with the trampolines of `candidates`, and then plants their jumps.
    fn patch(
        &mut self,
        candidates: &[Candidate<'_>],
        tracee: Tracee,
        space: &mut Space,
    ) -> Result<(), &'static str> {
        let (Some(first), Some(state)) = (candidates.first(), &self.jumps) else { return Ok(()) };
        let rings = std::sync::Arc::clone(&state.rings);
        inject::is_allowed(tracee).then_some(()).ok_or(SECCOMP)?;
        if space.mappings.arena.is_none() {
            check_may_map(&rings, tracee)?;
        }
        space.changes += 1;
        unmap_unused_areas(tracee, space, &mut self.backlog);
        // The area is mapped first, so that the arena does not take the room near the code. Its
        // size does not depend on where the arena will be.
        let anywhere = rings::layout(0, 0);
        let sizes = candidates.iter().filter_map(|it| Some(self.build(it, &anywhere)?.max_size()));
        let size = sizes.sum::<u64>().max(1).next_multiple_of(page_size());
        let start =
            detour::map_area(first.site, size, tracee, space, &mut self.backlog).ok_or(REFUSED)?;
        let mut area = Area { range: start..start + size, patches: Vec::new() };
        let arena =
            space.mappings.arena.or_else(|| map_arena(&rings, tracee, space, &mut self.backlog));
        space.mappings.arena = arena;
        if space.mappings.keys.table.is_none() {
            space.mappings.keys.table = map_key_table(tracee, space, &mut self.backlog);
        }
        let layout =
            arena.zip(space.mappings.keys.table).map(|(arena, table)| rings::layout(arena, table));
        let mut code: Vec<u8> = Vec::new();
        for candidate in candidates {
            let assembled = layout
                .as_ref()
                .ok_or(REFUSED)
                .and_then(|layout| self.assemble(candidate, layout, start, &mut code));
            match assembled {
                Ok(patch) => area.patches.push(Rc::new(patch)),
                Err(why) => space.keep_trap(candidate.site, why),
            }
        }
        let area = Rc::new(area);
        space.mappings.areas.push(Rc::clone(&area));
        space.memory.poke(start, &code).then_some(()).ok_or(REFUSED)?;
        for patch in &area.patches {
            if let Some(breakpoint) = space.breakpoints.get_mut(&patch.site) {
                breakpoint.plant_jump(patch, &space.memory);
            }
        }
        Ok(())
    }

    fn build<'a>(&self, candidate: &Candidate<'a>, layout: &'a RingLayout) -> Option<Builder<'a>> {
        let fetches = &self.objects.probes[candidate.probe].fetches;
        record::trampoline(
            self.objects.kinds[candidate.probe],
            fetches,
            candidate.window,
            candidate.bias,
            layout,
        )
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
        let jump = Window::jump(start, entry).ok_or(OUT_OF_REACH)?;
        let mut builder = self.build(candidate, layout).ok_or(TOO_LARGE)?;
        let (bytes, trampoline) = builder.assemble(entry).map_err(|_| OUT_OF_REACH)?;
        let original = self.in_file(candidate, JUMP_LENGTH)?.try_into().map_err(|_| CHANGED)?;
        code.resize((entry - base) as usize, 0);
        code.extend(bytes);
        Ok(Patch { site: candidate.site, start, jump, original, trampoline })
    }
}

fn check_may_map(rings: &Rings, tracee: Tracee) -> Result<(), &'static str> {
    // There, the id of our segment could be that of another.
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
    if namespace(&tracee.0.to_string()) != namespace("self") {
        return Err(NAMESPACE);
    }
    // The arena counts in full against the limit, and the program must keep most of that.
    let is_low = |limit: u64| limit < 16 * rings.sizes.bytes() as u64;
    if procfs::address_space_limit(tracee.0).is_some_and(is_low) {
        Err(ADDRESS_LIMIT)
    } else {
        Ok(())
    }
}

fn map_arena(rings: &Rings, tracee: Tracee, space: &Space, backlog: &mut Backlog) -> Option<u64> {
    let [users] = procfs::status(tracee.0, ["Uid:"]);
    let effective_user: u32 = users?.split_whitespace().nth(1)?.parse().ok()?;
    let mut injector = Injector { tracee, space, backlog };
    let attach =
        |id: i32| injector.call(libc::SYS_shmat, [id.unsigned_abs().into(), 0, 0, 0, 0, 0]);
    let arena = rings.segment()?.lend(effective_user, attach)?;
    let size = rings.sizes.bytes() as u64;
    injector.call(libc::SYS_madvise, [arena, size, libc::MADV_DONTDUMP as u64, 0, 0, 0]);
    Some(arena)
}

/// It is read-only, so that the program cannot damage it. Where none is needed, its address is 0.
fn map_key_table(tracee: Tracee, space: &Space, backlog: &mut Backlog) -> Option<u64> {
    if TABLE_SIZE == 0 {
        return Some(0);
    }
    let mut injector = Injector { tracee, space, backlog };
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    let access = libc::PROT_READ as u64;
    let table = injector.call(libc::SYS_mmap, [0, TABLE_SIZE, access, flags, u64::MAX, 0])?;
    injector.call(libc::SYS_madvise, [table, TABLE_SIZE, libc::MADV_WIPEONFORK as u64, 0, 0, 0])?;
    Some(table)
}

/// Those of libraries that have been unloaded.
fn unmap_unused_areas(tracee: Tracee, space: &mut Space, backlog: &mut Backlog) {
    let is_used = |patch: &Rc<Patch>| {
        let current = space.breakpoints.get(&patch.site).and_then(|it| it.patch.as_ref());
        current.is_some_and(|current| Rc::ptr_eq(current, patch))
    };
    let unused: Vec<Rc<Area>> =
        space.mappings.areas.extract_if(.., |area| !area.patches.iter().any(is_used)).collect();
    for area in unused {
        Injector { tracee, space, backlog }.unmap(&area.range);
    }
}
