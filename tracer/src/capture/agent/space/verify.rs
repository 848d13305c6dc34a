//! Just before an exit, exec or detach, checks that an address space has stayed fully armed.

use std::fs::File;

use super::AddressSpace;
use super::breakpoint::{Breakpoint, Image};
use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::arch::code::{TRAP, UPROBE_TRAP};
use crate::capture::agent::objects::{Object, Objects, Purpose};
use crate::capture::agent::output::Output;
use crate::capture::mapped;
use crate::event::Topic;
use crate::sys::code_mapping::CodeMapping;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;

impl AddressSpace {
    /// Reports breakpoints that were overwritten, and code that was mapped without the loader.
    /// `is_exiting` is true if `tracee` is the last thread and is exiting.
    pub(crate) fn verify(
        &mut self,
        tracee: Tracee,
        is_exiting: bool,
        objects: &mut Objects<'_>,
        out: &mut Output<'_>,
    ) {
        self.verified_by = Some(tracee);
        if !objects.plan.wants_code() || self.is_unseen() {
            return;
        }
        let regions = procfs::regions(tracee.0).unwrap_or_default();
        if let Some(purpose) = self.lost_breakpoint(&regions) {
            out.gap(Topic::LostBreakpoint.says(format!(
                "the breakpoint of {} was overwritten, as by another tracer or by a program that \
                 moves its code, so later hits were missed",
                purpose.name(objects)
            )));
        }
        let mut code = self.code.iter();
        if let Some(purpose) = code.find_map(|(region, object)| self.under_uprobe(region, object)) {
            out.gap(Topic::LostBreakpoint.says(format!(
                "another tracer has set a uprobe on {}, which takes the hits of our breakpoint",
                purpose.name(objects)
            )));
        }
        self.report_moved_code(&regions, objects, out, |it| it.is_intact(&self.memory));
        if self.is_near_heap(&regions) {
            out.note("a process's heap grew close to our code, so `brk` may have failed; `malloc` then uses `mmap`");
        }
        // During a library load or an `execve`, new code is about to be armed, so skip the check.
        if !is_exiting && (self.is_loading || !regions.contains(&self.code[0].0)) {
            return;
        }
        for region in regions.iter().filter(|region| region.executable && region.inode != 0) {
            let is_seen = self.code.iter().any(|(seen, _)| Image::of(seen) == Image::of(region));
            if !is_seen && objects.get(tracee, region, out).has_probe_in(region) {
                out.gap(Topic::UnarmedFile.says(format!(
                    "{} was mapped without the system's loader, so it was not armed",
                    region.path.display()
                )));
            }
        }
    }

    /// Whether the heap has used over half of the room below one of our code mappings. A `brk` that
    /// failed leaves no trace, so this is the only sign of one.
    fn is_near_heap(&self, regions: &[Region]) -> bool {
        let heap = || regions.iter().filter(|region| region.path == *"[heap]");
        let (Some(first), Some(last)) = (heap().next(), heap().next_back()) else { return false };
        let as_much_again = last.end.0..last.end.0 + (last.end.0 - first.start.0);
        let trampolines = self.mappings.areas.iter().map(|area| area.range.start);
        trampolines.chain(self.detours.area_starts()).any(|start| as_much_again.contains(&start))
    }

    /// Whether an exec by `tracee` discarded armed code that [`Self::verify`] had not yet checked.
    pub(crate) fn is_lost_unverified(&self, tracee: Tracee) -> bool {
        self.members == [tracee]
            && self.verified_by != Some(tracee)
            && self.code.iter().any(|(region, object)| object.has_probe_in(region))
    }

    /// Reports each probe whose code moved to anonymous memory, unless its breakpoint `works`.
    pub(super) fn report_moved_code(
        &self,
        regions: &[Region],
        objects: &Objects<'_>,
        out: &mut Output<'_>,
        works: impl Fn(&Breakpoint) -> bool,
    ) {
        for (probe, address) in mapped::moved(regions, &objects.probes) {
            if !self.breakpoints.get(&address).is_some_and(&works) {
                out.gap(mapped::moved_gap(probe));
            }
        }
    }

    /// Finds one of our traps in `region` that shares its address with a system-wide uprobe. A
    /// uprobe writes the same instruction as we do, so only a fresh mapping of the file shows it.
    fn under_uprobe(&self, region: &Region, object: &Object) -> Option<Purpose> {
        let file = object.file.as_ref()?;
        let is_trap =
            |address: u64| self.breakpoints.get(&address).is_some_and(Breakpoint::has_trap);
        let points = object.points.iter().filter(|it| matches!(it.purpose, Purpose::Probe(_)));
        let mut traps = points.filter(|it| it.address_in(region).is_some_and(is_trap)).peekable();
        if TRAP != UPROBE_TRAP || traps.peek().is_none() || file.has_changed() {
            return None;
        }
        let fresh = CodeMapping::new(&File::open(file.path()).ok()?).ok()?;
        let has_uprobe = |offset: usize| {
            fresh.read(offset) == Some(UPROBE_TRAP)
                && file.data().get(offset..).is_some_and(|it| !it.starts_with(&UPROBE_TRAP))
        };
        traps.find(|it| has_uprobe(it.offset.0 as usize)).map(|it| it.purpose)
    }

    fn lost_breakpoint(&self, regions: &[Region]) -> Option<Purpose> {
        let is_armed = |it: &&Breakpoint| {
            let image = procfs::region_at(regions, it.address).map(Image::of);
            image == Some(it.image) && !it.purposes.is_empty()
        };
        let mut armed: Vec<&Breakpoint> = self.breakpoints.values().filter(is_armed).collect();
        armed.sort_unstable_by_key(|it| it.address);
        // Each read is a system call, so read a page at a time.
        for in_page in armed.chunk_by(|one, other| one.address / PAGE == other.address / PAGE) {
            let start = in_page[0].address / PAGE * PAGE;
            let Some(page) = self.memory.bytes::<{ PAGE as usize }>(start) else { continue };
            let holds = |at: u64, expected: &[u8]| {
                let rest = page.get(at.wrapping_sub(start) as usize..).unwrap_or_default();
                // Fall back to a separate read, since a jump can extend into another page.
                rest.starts_with(expected) || self.memory.may_hold(at, expected)
            };
            if let Some(lost) = in_page.iter().find(|it| !it.is_intact_by(holds)) {
                return lost.purposes.first().copied();
            }
        }
        None
    }
}
