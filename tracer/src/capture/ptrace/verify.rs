//! Checks, as an address space leaves our hands, that it was armed to the end.

use super::breakpoint::{Breakpoint, place};
use super::engine::Engine;
use super::objects::Role;
use super::space::Space;
use crate::arch::MIN_PAGE_SIZE as PAGE;
use crate::capture::mapped;
use crate::event::Topic;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;

impl Engine<'_> {
    /// Reports breakpoints that are gone, and code that was mapped behind the loader's back.
    /// `is_exiting` says that `tracee` is its last thread; otherwise it may be running.
    pub(super) fn verify(&mut self, space: &Space, tracee: Tracee, is_exiting: bool) {
        if !self.plan.wants_code() || space.is_unseen() {
            return;
        }
        let regions = procfs::regions(tracee.0).unwrap_or_default();
        if let Some(role) = space.lost_breakpoint(&regions) {
            self.out.gap(Topic::LostBreakpoint.says(format!(
                "the breakpoint of {} was overwritten, as by another tracer or by a program that \
                 moves its code, so later hits were missed",
                role.name(&self.objects)
            )));
        }
        for (probe, address) in mapped::moved(&regions, &self.objects.probes) {
            let is_intact =
                |it: &Breakpoint| it.is_intact(address, |at, bytes| space.memory.fill(at, bytes));
            if !space.breakpoints.get(&address).is_some_and(is_intact) {
                self.out.gap(mapped::moved_gap(probe));
            }
        }
        // A running process may be between `execve` and our stop for it, or loading a library.
        let is_settled = is_exiting || (!space.is_loading && space.has_same_program(&regions));
        let unseen = regions.iter().filter(|region| {
            is_settled && region.executable && region.inode != 0 && !space.has_seen(region)
        });
        for region in unseen {
            if self.objects.get(tracee, region, &mut self.out).has_probe_in(region) {
                self.out.gap(Topic::UnarmedFile.says(format!(
                    "{} was mapped without the system's loader, so it was not armed",
                    region.path.display()
                )));
            }
        }
    }
}

impl Space {
    /// Whether `region` is, or is a part of, code that `refresh` has armed.
    fn has_seen(&self, region: &Region) -> bool {
        self.code.iter().any(|(seen, _)| place(seen) == place(region))
    }

    /// Whether `regions` still has the first code that we saw.
    fn has_same_program(&self, regions: &[Region]) -> bool {
        self.code.first().is_some_and(|(first, _)| regions.contains(first))
    }

    /// What a breakpoint was for, if one in `regions` no longer holds what we wrote.
    fn lost_breakpoint(&self, regions: &[Region]) -> Option<Role> {
        let is_there = |address: u64, breakpoint: &Breakpoint| {
            let region = procfs::region_at(regions, address);
            region.is_some_and(|it| place(it) == breakpoint.place)
        };
        let mut armed: Vec<(u64, &Breakpoint)> = self
            .breakpoints
            .iter()
            .filter(|&(&address, breakpoint)| {
                is_there(address, breakpoint) && !breakpoint.roles.is_empty()
            })
            .map(|(&address, breakpoint)| (address, breakpoint))
            .collect();
        armed.sort_unstable_by_key(|&(address, _)| address);
        armed.chunk_by(|one, other| one.0 / PAGE == other.0 / PAGE).find_map(|in_page| {
            let start = in_page[0].0 / PAGE * PAGE;
            let page: [u8; PAGE as usize] = self.memory.bytes(start)?;
            let read = |at: u64, bytes: &mut [u8]| match page
                .get((at - start) as usize..)
                .and_then(|it| it.get(..bytes.len()))
            {
                Some(known) => {
                    bytes.copy_from_slice(known);
                    true
                }
                None => self.memory.fill(at, bytes),
            };
            let (_, lost) = in_page.iter().find(|(address, it)| !it.is_intact(*address, read))?;
            lost.roles.first().copied()
        })
    }
}
