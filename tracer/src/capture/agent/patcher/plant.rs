//! Replaces traps with jumps, in code that no thread is running.

use std::rc::Rc;

use super::candidates::{Candidate, Code};
use super::give_ring::{self, REFUSED, SECCOMP};
use crate::arch::jump::{Builder, RingLayout, Window};
use crate::capture::agent::detour;
use crate::capture::agent::inject::Injector;
use crate::capture::agent::objects::Objects;
use crate::capture::agent::space::{self, Area, KEY_TABLE_SIZE, Patch, Relay, SiteKind};
use crate::capture::agent::thread::Task;
use crate::capture::jump::call_record::{CallRecord, Hit};
use crate::capture::jump::rings::RingMaker;
use crate::capture::jump::{record, rings};
use crate::spec::Class;
use crate::sys::memory::page_size;

const BYPASSED: &str = "its jump lies before it, and the thread came by a branch";
const TOO_LARGE: &str = "its arguments do not fit in a record";
const OUT_OF_REACH: &str = "there was no room for a trampoline near it";

/// Plants a jump at each site in `code`, or records why the site must keep its trap.
pub(super) fn plant(
    code: Code<'_>,
    task: &mut Task<'_>,
    maker: &mut RingMaker,
    is_idle: &dyn Fn(&Window, u64) -> bool,
) {
    let candidates = code.candidates(task.space, is_idle);
    if let Err(why) = patch(code, &candidates, task, maker) {
        for candidate in &candidates {
            candidate.decline(task.space, why);
        }
    }
}

fn patch(
    code: Code<'_>,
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
    // Map the trampoline area before any ring, since a ring could take the space near the code. To
    // measure the area, pass 0 as the key table's address, which does not affect the size.
    let has_hooks = code.objects.plan.extras.instrument.is_some();
    let anywhere = rings::layout(0, has_hooks);
    let all = candidates.iter().flat_map(|it| std::iter::once(it).chain(it.then.as_deref()));
    let sizes =
        all.filter_map(|it| Some(build(code.objects, it, it.window, &anywhere)?.max_size()));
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
    let mut area = AreaImage { code, layout: &layout, start, bytes: Vec::new() };
    let mut jumps: Vec<(&Candidate<'_>, Jump)> = Vec::new();
    let space = &mut *task.space;
    for candidate in candidates {
        match area.add_jump(candidate) {
            Ok(jump) => jumps.push((candidate, jump)),
            Err(why) => candidate.decline(space, why),
        }
    }
    let by_address = jumps.iter().flat_map(|(_, jump)| jump.then.iter().chain([&jump.first]));
    space.mappings.areas[index].patches = by_address.cloned().collect();
    if !space.memory.poke(start, &area.bytes) {
        return Err(REFUSED);
    }
    for (candidate, Jump { first, then }) in jumps {
        for patch in then.iter().chain([&first]).filter(|patch| patch.is_before_site()) {
            space.set_why_trap(patch.site, BYPASSED);
        }
        if let Err(why) =
            space::jumps::plant(space, &first, then.as_ref(), code.region, code.object)
        {
            candidate.decline(space, why);
        }
    }
    Ok(())
}

fn build<'a>(
    objects: &Objects<'_>,
    candidate: &Candidate<'_>,
    window: &'a Window,
    layout: &'a RingLayout,
) -> Option<Builder<'a>> {
    let hit = |index: usize| {
        let probe = &objects.probes[index];
        let has_stack = objects.plan.wants_stack(&probe.kind);
        Hit { kind: objects.kinds[index], fetches: &probe.fetches, has_stack }
    };
    let probes = candidate.probes.iter().copied();
    let record = match candidate.kind {
        SiteKind::Marker => {
            let Hit { kind, fetches, has_stack } = hit(candidate.probes[0]);
            return record::trampoline(kind, fetches, has_stack, window, candidate.bias, layout);
        }
        SiteKind::Entry => {
            let (returns, entries): (Vec<usize>, Vec<usize>) =
                probes.partition(|&probe| objects.probes[probe].class == Class::Return);
            CallRecord {
                is_exit: false,
                waiters: returns.into_iter().map(|probe| objects.waiter(probe)).collect(),
                hits: entries.into_iter().map(hit).collect(),
            }
        }
        SiteKind::Exit => {
            let mut readers: Vec<usize> = probes.map(|probe| objects.reader_of(probe)).collect();
            readers.sort_unstable();
            readers.dedup();
            let hits = readers.into_iter().map(hit).collect();
            CallRecord { is_exit: true, waiters: Vec::new(), hits }
        }
    };
    record.trampoline(window, candidate.bias, layout)
}

/// The patches for one jump. `then` is for the function's exit, if the jump covers that too.
struct Jump {
    first: Rc<Patch>,
    then: Option<Rc<Patch>>,
}

/// The bytes of a trampoline mapping, built here before they are written to the target at `start`.
struct AreaImage<'a> {
    code: Code<'a>,
    layout: &'a RingLayout,
    start: u64,
    bytes: Vec<u8>,
}

impl AreaImage<'_> {
    fn add_jump(&mut self, candidate: &Candidate<'_>) -> Result<Jump, &'static str> {
        let start = candidate.window.start.wrapping_add(candidate.bias);
        // The exit's trampoline comes first, because the entry's trampoline needs its address.
        let then = candidate.then.as_ref().map(|exit| self.add(exit, exit.window, start));
        let then = then.transpose()?;
        let mut first = match &then {
            Some(exit) => {
                let next = exit.trampoline.entry().wrapping_sub(candidate.bias);
                self.add(candidate, &candidate.window.going_on_at(next), start)?
            }
            None => self.add(candidate, candidate.window, start)?,
        };
        first.jump = candidate.window.jump(start, first.trampoline.entry()).ok_or(OUT_OF_REACH)?;
        first.original = self.code.in_file(start, first.jump.len())?.to_vec();
        if !candidate.window.relay_code().is_empty() {
            let code = candidate.window.relay_bytes(candidate.bias, &first.trampoline);
            let code = code.ok_or(OUT_OF_REACH)?;
            let original = self.code.in_file(code.start, code.bytes.len())?.to_vec();
            first.relay = Some(Rc::new(Relay { code, original, target: first.trampoline.entry() }));
        }
        let with_same_jump = |exit: Patch| Patch {
            jump: first.jump.clone(),
            original: first.original.clone(),
            relay: first.relay.clone(),
            ..exit
        };
        Ok(Jump { then: then.map(with_same_jump).map(Rc::new), first: Rc::new(first) })
    }

    /// Appends a trampoline and returns its patch. The caller then adds the jump at `start`.
    fn add(
        &mut self,
        candidate: &Candidate<'_>,
        window: &Window,
        start: u64,
    ) -> Result<Patch, &'static str> {
        let Candidate { kind, site, .. } = *candidate;
        let entry = (self.start + self.bytes.len() as u64).next_multiple_of(16);
        let mut builder =
            build(self.code.objects, candidate, window, self.layout).ok_or(TOO_LARGE)?;
        let (bytes, trampoline) = builder.assemble(entry).map_err(|_| OUT_OF_REACH)?;
        self.bytes.resize((entry - self.start) as usize, 0);
        self.bytes.extend(bytes);
        Ok(Patch {
            site,
            kind,
            owner: if kind == SiteKind::Marker { site } else { start },
            start,
            jump: Vec::new(),
            original: Vec::new(),
            relay: None,
            trampoline,
            is_call: window.is_call,
            pushed: window.pushed,
            saved_frame_pointer: window.saved_frame_pointer,
        })
    }
}

/// Maps the table in which threads find their rings, and returns its address, or 0 if no table is
/// needed. It is read-only, so that the program cannot damage it.
fn map_key_table(injector: &mut Injector<'_>) -> Option<u64> {
    if KEY_TABLE_SIZE == 0 {
        return Some(0);
    }
    let table = injector.mmap(0, KEY_TABLE_SIZE, libc::PROT_READ)?;
    injector.madvise(table, KEY_TABLE_SIZE, libc::MADV_WIPEONFORK)?;
    Some(table)
}

fn unmap_unused_areas(task: &mut Task<'_>) {
    let space = &mut *task.space;
    let is_used = |patch: &Rc<Patch>| {
        let current = space.breakpoints.get(&patch.owner).and_then(|it| it.patch());
        current.is_some_and(|current| Rc::ptr_eq(current, patch))
    };
    let unused: Vec<Area> =
        space.mappings.areas.extract_if(.., |area| !area.patches.iter().any(is_used)).collect();
    for area in unused {
        task.injector().munmap(&area.range);
    }
}
