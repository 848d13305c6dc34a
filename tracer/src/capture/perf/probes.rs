//! Defines the plan's probes, in as few kernel events as possible.
//!
//! The kernel takes tens of milliseconds to close an event, however many probes it has. Probes in
//! one event must have the same fields, so each pads the fields that it does not need, and puts its
//! id in a constant field. We avoid `perf probe`, because it silently drops operands.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use super::canary::Canary;
use super::fetch::{Continuations, Fetches, MAX_BYTES, MAX_SLOTS, Shape};
use super::forms::Forms;
use super::group::{Group, kernel_too_old};
use super::missed::Nesting;
use super::stacks;
use super::tracefs::{Tracefs, Tracepoint};
use crate::arch;
use crate::capture::plan::{Plan, Probe};
use crate::error::{During, Error, Result};
use crate::event::{Kind, KindId, Stream, Type};
use crate::spec::Class;
use crate::units::FileOffset;

/// The kernel compares each new probe with all others in its event. So beyond this many probes it
/// is quicker to start another event, even though each event is slow to close.
const MAX_PROBES_PER_EVENT: usize = 2500;

/// A probe from the plan, in the form in which we write it to `uprobe_events`.
pub(super) struct Uprobe<'a> {
    /// The probe's index in the plan. The kernel writes it as the first field of each record.
    pub(super) index: usize,
    pub(super) probe: &'a Probe,
    /// The distance in bytes from the site to the uprobe: 0, unless it is on the 10-byte nop.
    skip: u64,
    copies_stack: bool,
    fetches: Fetches,
}

impl<'a> Uprobe<'a> {
    pub(super) fn new(plan: &'a Plan, index: usize, forms: Forms) -> Self {
        let probe = &plan.probes[index];
        let skip = if probe.long_nop && forms.long_nop { arch::code::LONG_NOP_OFFSET } else { 0 };
        Self {
            index,
            probe,
            skip,
            copies_stack: stacks::is_copied_at(plan, probe),
            fetches: Fetches::new(probe, skip, forms, stacks::by_frame_pointers(plan)),
        }
    }

    pub(super) fn is_on_long_nop(&self) -> bool {
        self.skip > 0
    }

    pub(super) fn offset(&self) -> FileOffset {
        FileOffset(self.probe.offset.0 + self.skip)
    }

    fn place(&self) -> (&'a Path, FileOffset) {
        (self.probe.file.path(), self.offset())
    }

    fn semaphore(&self) -> Option<FileOffset> {
        self.probe.semaphore?.file_offset
    }
}

/// How to decode the records of one probe.
pub(super) struct Site {
    pub(super) kind: KindId,
    pub(super) fetches: Fetches,
    /// Whether the code starts with a frame-pointer prologue. If so, newer kernels add the caller
    /// to the sampled call stack.
    pub(super) has_prologue: bool,
    /// Whether a hit opens or closes a call. Only one entry and one return probe per function have
    /// it set, so that each call is counted once.
    pub(super) nesting: Option<Nesting>,
}

/// The fields of one kernel event, and the probes that share it.
#[derive(Debug, Default)]
struct Layout {
    is_return: bool,
    has_counted: bool,
    copies_stack: bool,
    counts: BTreeMap<Shape, usize>,
    /// The probes in this event, as indexes into the list of uprobes.
    members: Vec<usize>,
}

impl Layout {
    fn of(position: usize, uprobe: &Uprobe<'_>) -> Self {
        let mut counts = BTreeMap::new();
        for &(shape, _) in &uprobe.fetches.slots {
            *counts.entry(shape).or_default() += 1;
        }
        Self {
            is_return: uprobe.probe.class == Class::Return,
            has_counted: uprobe.probe.fetches.iter().any(|fetch| fetch.count.is_some()),
            copies_stack: uprobe.copies_stack,
            counts,
            members: vec![position],
        }
    }

    /// Merges `other` into this layout if it fits, and returns whether it did. Probes with arrays,
    /// or with values such as `str[len]`, are kept apart so that cheaper probes are not padded.
    fn absorb(&mut self, other: &Self) -> bool {
        let class = |it: &Self| {
            let has_arrays = it.counts.keys().any(|it| matches!(it, Shape::Array(..)));
            (it.is_return, has_arrays, it.has_counted, it.copies_stack)
        };
        let mut counts = self.counts.clone();
        for (&shape, &count) in &other.counts {
            counts.entry(shape).and_modify(|old| *old = count.max(*old)).or_insert(count);
        }
        let bytes: usize = counts.iter().map(|(shape, count)| shape.size() * count).sum();
        let fits = counts.values().sum::<usize>() <= MAX_SLOTS
            && bytes <= MAX_BYTES
            && self.members.len() < MAX_PROBES_PER_EVENT;
        if fits && class(self) == class(other) {
            self.counts = counts;
            self.members.extend(&other.members);
            return true;
        }
        false
    }

    /// Formats the probe's arguments for `uprobe_events`, and fills in `fetches.offsets`.
    fn arguments(&self, index: usize, record: usize, fetches: &mut Fetches) -> String {
        let mut line = format!("site=\\{}:u32", Continuations::tag(index, record));
        let mut offset: usize = 4;
        fetches.offsets = vec![0; fetches.slots.len()];
        let (fault_checks, others): (Vec<usize>, Vec<usize>) =
            (0..fetches.slots.len()).partition(|slot| fetches.fault_checks.contains(slot));
        for (&shape, &count) in &self.counts {
            let (padding, ty) = match shape {
                Shape::Number(size) => ("\\0", format!("u{}", size * 8)),
                Shape::Array(size, count) => {
                    (arch::uprobe::STACK_TOP, format!("u{}[{count}]", size * 8))
                }
                Shape::Text => ("$comm", "string".to_owned()),
            };
            let mut own =
                others.iter().chain(&fault_checks).filter(|&&it| fetches.slots[it].0 == shape);
            for _ in 0..count {
                let slot = own.next().inspect(|&&slot| fetches.offsets[slot] = offset);
                let expression =
                    slot.and_then(|&slot| fetches.expression(slot, record)).unwrap_or(padding);
                let _ = write!(line, " a{offset}={expression}:{ty}");
                offset += shape.size();
            }
        }
        line
    }
}

/// Maps each site, as a path and a file offset, to the file offset of its semaphore.
type Semaphores<'a> = BTreeMap<(&'a Path, FileOffset), FileOffset>;

/// Picks a semaphore for each address. The kernel keeps only one `ref_ctr_offset` per address, so
/// probes that share an address all get the first one's semaphore.
fn semaphores<'a>(uprobes: &[Uprobe<'a>]) -> Semaphores<'a> {
    uprobes.iter().rev().filter_map(|it| Some((it.place(), it.semaphore()?))).collect()
}

/// Returns a message for each marker that would miss hits because it shares its address with
/// another marker, and only the other marker's semaphore is raised.
pub(super) fn semaphore_clashes(uprobes: &[Uprobe<'_>]) -> Vec<String> {
    let raised = semaphores(uprobes);
    let clashes = |it: &&Uprobe<'_>| it.semaphore().is_some_and(|own| raised[&it.place()] != own);
    let explain =
        |it: &Uprobe<'_>| format!("{} shares its site with another semaphore", it.probe.kind.name);
    uprobes.iter().filter(clashes).map(explain).collect()
}

/// Writes the uprobes to `uprobe_events`, and returns the kernel events that hold them. The probes
/// of `canary` are added to the first event.
pub(super) fn define(
    uprobes: &mut [Uprobe<'_>],
    mut canary: Option<&mut Canary>,
    tracefs: &Tracefs,
    group: &mut Group,
) -> Result<Vec<Tracepoint>> {
    let mut layouts: Vec<Layout> = Vec::new();
    for (position, uprobe) in uprobes.iter().enumerate() {
        let layout = Layout::of(position, uprobe);
        if !layouts.iter_mut().any(|old| old.absorb(&layout)) {
            layouts.push(layout);
        }
    }
    if canary.is_some() {
        layouts.sort_by_key(|layout| layout.is_return);
        if layouts.first().is_none_or(|first| first.is_return) {
            layouts.insert(0, Layout::default());
        }
        let words = layouts[0].counts.entry(Shape::Number(8)).or_default();
        *words = (*words).max(2);
    }
    let semaphores = semaphores(uprobes);
    // Define each event's first probe before any other probe. The kernel looks an event up by a
    // linear search through all probes, so this order keeps the search short.
    let mut names: Vec<String> = Vec::new();
    for layout in &layouts {
        let name = group.unused_name();
        if let Some(&position) = layout.members.first() {
            add_to_event(&name, layout, &mut uprobes[position], &semaphores, group)?;
        }
        if let Some(canary) = canary.take() {
            for ((site, place), fetches) in canary.places().into_iter().zip(&mut canary.fetches) {
                let line = format!("{place} {}", layout.arguments(site, 0, fetches));
                group.define(&name, false, &line).map_err(kernel_too_old)?;
            }
        }
        names.push(name);
    }
    let mut events = Vec::new();
    for (layout, name) in layouts.iter().zip(names) {
        for &position in layout.members.iter().skip(1) {
            add_to_event(&name, layout, &mut uprobes[position], &semaphores, group)?;
        }
        let event = tracefs.tracepoint(&group.qualify(&name))?;
        let first = event.format.columns.first().map_or(0, |column| column.offset);
        for &position in &layout.members {
            for offset in &mut uprobes[position].fetches.offsets {
                *offset += first;
            }
        }
        events.push(Tracepoint { copies_stack: layout.copies_stack, ..event });
    }
    Ok(events)
}

fn add_to_event<'a>(
    event: &str,
    layout: &Layout,
    uprobe: &mut Uprobe<'a>,
    semaphores: &Semaphores<'a>,
    group: &mut Group,
) -> Result<()> {
    let (path, offset) = uprobe.place();
    let what = || format!("cannot arm {} in {}", uprobe.probe.kind.name, path.display());
    let refused = |error: io::Error| {
        Error::unavailable(format!("{}: the kernel refused the probe: {error}", what()))
            .with_remedy(
                "another tracer may hold the site with another semaphore; or use --backend ptrace",
            )
    };
    // Name the file by descriptor, since the kernel splits the line at spaces and colons.
    let file = File::open(path).during(what)?;
    let mut line = format!("/proc/self/fd/{}:{offset}", file.as_raw_fd());
    line.extend(semaphores.get(&(path, offset)).map(|offset| format!("({offset})")));
    for record in 0..uprobe.fetches.records() {
        let arguments = layout.arguments(uprobe.index, record, &mut uprobe.fetches);
        group.define(event, layout.is_return, &format!("{line} {arguments}")).map_err(refused)?;
    }
    Ok(())
}

/// Defines an event kind for each probe in the plan, even if the probe was not armed.
pub(super) fn sites(plan: &Plan, uprobes: Vec<Uprobe<'_>>, stream: &mut Stream<'_>) -> Vec<Site> {
    let kind = |probe: &Probe| {
        let lengths = probe.fetches.iter().map(|fetch| match (&fetch.count, fetch.wanted) {
            (Some(count), _) => count.limit,
            (None, Type::Bytes(length)) => length,
            (None, _) => 0,
        });
        Kind { always_copied: lengths.map(u64::from).sum(), ..probe.kind.clone() }
    };
    let site = |probe: &Probe| Site {
        kind: stream.define(kind(probe)),
        fetches: Fetches::default(),
        has_prologue: arch::code::has_prologue(probe.code()),
        nesting: None,
    };
    let mut sites: Vec<Site> = plan.probes.iter().map(site).collect();
    for uprobe in uprobes {
        sites[uprobe.index].fetches = uprobe.fetches;
    }
    mark_nesting(plan, &mut sites);
    sites
}

fn mark_nesting(plan: &Plan, sites: &mut [Site]) {
    let of = |class: Class| -> BTreeMap<_, usize> {
        let probes = plan.probes.iter().enumerate().filter(|(_, probe)| probe.class == class);
        probes.map(|(index, probe)| ((probe.file.path(), probe.offset), index)).collect()
    };
    let entries = of(Class::Entry);
    for (place, index) in of(Class::Return) {
        if let Some(&entry) = entries.get(&place) {
            sites[entry].nesting = Some(Nesting::Enters);
            sites[index].nesting = Some(Nesting::Returns);
        }
    }
}
