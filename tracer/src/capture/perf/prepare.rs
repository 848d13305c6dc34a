//! Defines a plan's uprobes using only features that work in this kernel, and reports any gaps.

use std::fs::File;

use super::canary::{self, Canary};
use super::forms::Forms;
use super::group::Group;
use super::probes::{self, Uprobe};
use super::refusals;
use super::tracefs::{Tracefs, Tracepoint};
use crate::arch::code::is_broken_by_uprobe;
use crate::capture::plan::{Plan, Probe};
use crate::capture::target::Target;
use crate::error::Result;
use crate::event::{Remark, Topic};
use crate::sys::memory::page_size;

/// Uprobes that are defined, and not yet armed in the target.
#[derive(Default)]
pub(super) struct Prepared<'a> {
    pub(super) uprobes: Vec<Uprobe<'a>>,
    pub(super) events: Vec<Tracepoint>,
    /// Events held open until perf has opened its own: see [`refusals::Refusals::events`].
    pub(super) held: Vec<File>,
    pub(super) expected_gaps: Vec<String>,
    pub(super) notes: Vec<Remark>,
}

impl<'a> Prepared<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        target: &Target,
        tracefs: &Tracefs,
        group: &mut Group,
    ) -> Result<Self> {
        let mut prepared = Self::default();
        let (harmful, safe): (Vec<usize>, Vec<usize>) = (0..plan.probes.len())
            .partition(|&index| is_broken_by_uprobe(plan.probes[index].code()));
        let breaks = |&index: &usize| left_out(&plan.probes[index], "a uprobe would break");
        prepared.expected_gaps.extend(harmful.iter().map(breaks));
        if safe.is_empty() {
            return Ok(prepared);
        }
        let in_forms = |forms: Forms| -> Vec<Uprobe<'a>> {
            safe.iter().map(|&index| Uprobe::new(plan, index, forms)).collect()
        };
        // Read the canary's cached result only once. If another thread's canary finished between
        // two reads, we would use the guess from `Forms::likely` without testing it.
        let known = canary::known_forms();
        let mut forms = known.unwrap_or_else(Forms::likely);
        prepared.uprobes = in_forms(forms);
        let mut canary = if known.is_none() { Some(Canary::new()?) } else { None };
        prepared.events = probes::define(&mut prepared.uprobes, canary.as_mut(), tracefs, group)?;
        // Keep the event open in `trial` until `refusals` opens it too, as its last close is slow.
        let trial = canary.map(|canary| canary.run(&prepared.events[0])).transpose()?;
        if let Some(&(found, _)) = trial.as_ref().filter(|(found, _)| *found != forms) {
            forms = found;
            prepared.uprobes = in_forms(forms);
            prepared.events = probes::define(&mut prepared.uprobes, None, tracefs, group)?;
        }
        for probe in &plan.probes {
            prepared.check_semaphore(probe, forms, target);
        }
        prepared.expected_gaps.extend(probes::semaphore_clashes(&prepared.uprobes));
        loop {
            let refusals = refusals::find(&prepared.uprobes, &prepared.events)?;
            if refusals.probes.is_empty() {
                prepared.held = refusals.events;
                return Ok(prepared);
            }
            // Move or drop refused probes, because one refused probe makes its whole event fail.
            for uprobe in std::mem::take(&mut prepared.uprobes) {
                if !refusals.probes.contains(&uprobe.index) {
                    prepared.uprobes.push(uprobe);
                } else if uprobe.is_on_long_nop() {
                    // A kernel may refuse a long nop that spans two pages, so try the 1-byte nop.
                    let forms = Forms { long_nop: false, ..forms };
                    prepared.uprobes.push(Uprobe::new(plan, uprobe.index, forms));
                } else {
                    let gap = left_out(uprobe.probe, "the kernel refuses a uprobe on");
                    prepared.expected_gaps.push(gap);
                }
            }
            prepared.events = probes::define(&mut prepared.uprobes, None, tracefs, group)?;
        }
    }

    fn check_semaphore(&mut self, probe: &Probe, forms: Forms, target: &Target) {
        let Some(semaphore) = probe.semaphore else { return };
        let cannot = |why: &str| {
            let path = probe.file.path().display();
            format!("the kernel cannot raise the semaphore of {} in {path}: {why}", probe.kind.name)
        };
        if !forms.semaphore {
            self.expected_gaps.push(cannot("it raised none in a trial"));
        } else if semaphore.file_offset.is_none() {
            self.expected_gaps.push(cannot("it has no place in the file (see `sdt-check lint`)"));
        } else if probe.file.is_shadowed(semaphore.address, page_size()) {
            let why = cannot(
                "two writable segments map its page, as lld and mold lay files out (see `sdt-check lint`)",
            );
            // In an attached process, RELRO has already made one of the two segments read-only, so
            // the kernel finds the right semaphore. Only later processes are at risk, hence a note.
            if target.is_launched() {
                self.expected_gaps.push(why);
            } else {
                let text = format!("in processes that load it from now on, {why}");
                self.notes.push(Topic::ShadowedSemaphore.says(text).listed_as(why));
            }
        }
    }
}

fn left_out(probe: &Probe, why: &str) -> String {
    let path = probe.file.path().display();
    format!("{why} the instruction of {} at {} in {path}", probe.kind.name, probe.address)
}
