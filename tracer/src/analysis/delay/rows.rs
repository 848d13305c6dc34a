//! Assigns each span to a row of the `delay` table, and keeps each row's totals.

use std::collections::BTreeSet;

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::analysis::grouping::{
    BY_COMM, Group, GroupId, Groups, Names, OTHERS, Part, Surroundings,
};
use crate::analysis::histogram::{Bucket, Histogram};
use crate::analysis::latency::{Figures, Latency, Thresholds};
use crate::analysis::metric::{Metric, RowMetrics, RowName};
use crate::analysis::overhead::{Charge, Overhead, OverheadSum};
use crate::analysis::stacks::{StackId, Stacks};
use crate::analysis::states::States;
use crate::error::Result;
use crate::event::{Args, Context, Event, Quality, is_trapped};
use crate::pairing::chain::ChainRole;
use crate::units::Nanos;

/// The start event's part in choosing a span's row. The end event supplies the rest.
#[derive(Clone, Copy)]
pub(super) struct RowStart {
    /// The id of the [`ChainRole`] of the event that starts the span.
    pub(super) role: u32,
    group: GroupId,
}

/// Where to find a hit's grouping values: the key (with `--perins`), then the `--by` fields.
struct RoleFields {
    label: usize,
    parts: Vec<Part>,
    has_all_parts: bool,
}

#[derive(Default)]
struct Tally {
    latency: Latency,
    histogram: Histogram,
    states: States,
    overhead: OverheadSum,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, span: Nanos, overhead: Charge, layout: &Layout) -> bool {
        self.overhead.add(overhead);
        if layout.histograms {
            self.histogram.add(span);
        }
        self.latency.add(span, layout.thresholds)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RowKey {
    link: usize,
    labels: [usize; 2],
    group: GroupId,
}

struct Row {
    name: RowKey,
    whole: Tally,
    period: Option<Box<Tally>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) link: usize,
    pub(crate) start: String,
    pub(crate) end: String,
    /// Whether ptrace stops take up a large part of these spans. If the cost of stops is unknown,
    /// this is true whenever any of the row's events stopped its thread.
    pub(crate) distorted: bool,
    /// The mean and maximum tracing overhead of a span. `None` if unknown or there are no spans.
    pub(crate) overhead: Option<Overhead>,
    pub(crate) group: Group,
    pub(crate) figures: Figures,
    pub(crate) histogram: Vec<Bucket>,
    pub(crate) states: States,
}

impl Line {
    pub(crate) fn empty(link: usize, [start, end]: [String; 2]) -> Self {
        Self {
            link,
            start,
            end,
            distorted: false,
            overhead: None,
            group: Group::All,
            figures: Latency::default().figures(),
            histogram: Vec::new(),
            states: States::default(),
        }
    }

    /// The row's figures, in the form that `--baseline` and `--fail-if` use.
    pub(crate) fn metrics(&self, name: RowName, layout: &Layout) -> RowMetrics {
        let entry = |&metric: &Metric| Some((metric, self.value(metric, layout)?));
        let values = Metric::ALL.iter().filter_map(entry).collect();
        RowMetrics { name, values, distorted: self.distorted, overhead: self.overhead }
    }

    fn value(&self, metric: Metric, layout: &Layout) -> Option<f64> {
        let Thresholds { than, lower } = layout.thresholds;
        let figures = &self.figures;
        let percent = |count: u64| Some(100.0 * count as f64 / figures.summary?.calls as f64);
        let value = match metric {
            Metric::Than | Metric::ThanPercent if than.is_none() => return None,
            Metric::Lower | Metric::LowerPercent if lower.is_none() => return None,
            Metric::Running | Metric::Runnable | Metric::Blocked if !layout.states => return None,
            // The total saturates on overflow, so `u64::MAX` means that it is unknown.
            Metric::Total if figures.get(metric) == Some(u64::MAX) => return None,
            Metric::ThanPercent => return percent(figures.slow),
            Metric::LowerPercent => return percent(figures.fast),
            Metric::Running => self.states.running.0,
            Metric::Runnable => self.states.runnable.0,
            Metric::Blocked => self.states.blocked.0,
            Metric::Calls | Metric::Total | Metric::Than | Metric::Lower => {
                figures.get(metric).unwrap_or(0)
            }
            _ => figures.get(metric)?,
        };
        Some(value as f64)
    }
}

/// The settings for how spans are grouped into rows, and for what each row collects.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) per_key: bool,
    pub(crate) by: Vec<String>,
    /// Whether numbers and quoted literals in `by` values are replaced with `?` before grouping.
    pub(crate) normalize: bool,
    pub(crate) max_rows: usize,
    pub(crate) thresholds: Thresholds,
    pub(crate) histograms: bool,
    pub(crate) states: bool,
}

pub(super) struct Rows {
    layout: Layout,
    periodic: bool,
    pub(super) grouped: bool,
    /// Maps each step label to the names of the events that it covers.
    labels: IndexMap<String, BTreeSet<String>>,
    sources: Vec<RoleFields>,
    by: Names,
    groups: Groups,
    /// The current hit's command name and stack. Each is set only if `--by` asks for it.
    comm: Option<String>,
    stack: StackId,
    /// The link index and group of the span that the current hit ended. If the hit also starts the
    /// next span, the new span inherits from this group any `--by` values that the hit lacks.
    carried: Option<(usize, GroupId)>,
    /// A scratch copy of a group's values, used while a new group is built from them.
    known: Args,
    rows: Vec<Row>,
    by_name: HashMap<RowKey, usize>,
    touched: Vec<usize>,
}

impl Rows {
    pub(super) fn new(layout: Layout, key_parts: usize, periodic: bool) -> Self {
        let leading = if layout.per_key { key_parts } else { 0 };
        Self {
            periodic,
            grouped: layout.per_key || !layout.by.is_empty(),
            labels: IndexMap::new(),
            sources: Vec::new(),
            by: Names::new(&layout.by),
            groups: Groups::new(layout.max_rows, leading, &layout.by, layout.normalize),
            comm: None,
            stack: StackId::NONE,
            carried: None,
            known: Args::default(),
            rows: Vec::new(),
            by_name: HashMap::default(),
            touched: Vec::new(),
            layout,
        }
    }

    pub(super) fn role(&mut self, role: &ChainRole) {
        let entry = self.labels.entry(role.binding.label.clone());
        let label = entry.index();
        entry.or_default().insert(role.event.clone());
        let mut parts = Vec::new();
        if self.layout.per_key {
            parts.extend(role.key.iter().flatten().copied().map(Part::Subject));
        }
        if role.step.is_some() {
            parts.extend(self.by.parts(&role.binding));
        }
        let has_all_parts = !parts.contains(&Part::Absent);
        self.sources.push(RoleFields { label, parts, has_all_parts });
    }

    pub(super) fn check(&self) -> Result<()> {
        self.by.missing().map_or(Ok(()), |error| Err(error.during("no step has what --by names")))
    }

    pub(super) fn overflowed(&self) -> bool {
        self.groups.overflowed
    }

    /// If rows are grouped, this must be called for each hit before the hit is paired.
    pub(super) fn hit(&mut self, cx: &Context, event: &Event, stack: StackId) {
        self.carried = None;
        self.stack = stack;
        if self.by.has(BY_COMM) && self.comm.as_deref() != cx.comm(event.tid) {
            self.comm = cx.comm(event.tid).map(str::to_owned);
        }
    }

    #[inline(always)]
    pub(super) fn open(&mut self, role: &ChainRole, event: &Event) -> RowStart {
        let group = if self.grouped { self.group_of_start(role, event) } else { 0 };
        RowStart { role: role.id as u32, group }
    }

    /// Returns a new span's group. A `--by` value that `event` lacks comes from the span it ended.
    #[inline(never)]
    fn group_of_start(&mut self, role: &ChainRole, event: &Event) -> GroupId {
        let source = &self.sources[role.id];
        let around = Surroundings { comm: self.comm.as_deref(), stack: self.stack };
        let is_needed =
            |&(link, _): &(usize, GroupId)| role.opens == Some(link + 1) && !source.has_all_parts;
        match self.carried.filter(is_needed) {
            None => self.groups.id(source.parts.iter().map(|part| part.value(event, around))),
            Some((_, OTHERS)) => OTHERS,
            Some((_, before)) => {
                self.known.copy_from(self.groups.values(before));
                self.groups.id(source.parts.iter().enumerate().map(|(at, part)| match part {
                    Part::Absent => self.known.get(at),
                    _ => part.value(event, around),
                }))
            }
        }
    }

    /// Adds a span. Returns the span's row, and whether the span is an outlier.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        link: usize,
        start: RowStart,
        span: Nanos,
        overhead: Charge,
        role: &ChainRole,
        end: &Event,
    ) -> (usize, bool) {
        let mut group = 0;
        if self.grouped {
            group = self.group_of_span(start, role, end);
            self.carried = Some((link, group));
        }
        let labels = [self.sources[start.role as usize].label, self.sources[role.id].label];
        let name = RowKey { link, labels, group };
        let at = *self.by_name.entry(name).or_insert_with(|| {
            self.rows.push(Row { name, whole: Tally::default(), period: None });
            self.rows.len() - 1
        });
        let row = &mut self.rows[at];
        if self.periodic {
            if row.period.is_none() {
                self.touched.push(at);
            }
            row.period.get_or_insert_default().add(span, overhead, &self.layout);
        }
        (at, row.whole.add(span, overhead, &self.layout))
    }

    pub(super) fn add_states(&mut self, row: usize, states: States) {
        let row = &mut self.rows[row];
        row.whole.states.add(states);
        if let Some(period) = &mut row.period {
            period.states.add(states);
        }
    }

    /// Returns a span's group. Each `--by` value comes from the start event, or else the end event.
    #[inline(never)]
    fn group_of_span(&mut self, start: RowStart, role: &ChainRole, end: &Event) -> GroupId {
        let own = &self.sources[start.role as usize];
        if start.group == OTHERS || own.has_all_parts {
            return start.group;
        }
        self.known.copy_from(self.groups.values(start.group));
        let sides = own.parts.iter().zip(&self.sources[role.id].parts).enumerate();
        self.groups.id(sides.map(|(at, sides)| match sides {
            (Part::Absent, Part::Subject(subject)) => subject.value(end),
            _ => self.known.get(at),
        }))
    }

    /// The rows for the whole run, ordered by when each row got its first span.
    pub(super) fn whole(&mut self, quality: &Quality, stacks: Option<&Stacks>) -> Vec<Line> {
        let tallies = self.rows.drain(..).map(|row| (row.name, row.whole)).collect();
        self.lines(tallies, quality, stacks)
    }

    pub(super) fn period(&mut self, quality: &Quality, stacks: Option<&Stacks>) -> Vec<Line> {
        self.touched.sort_unstable();
        let take = |at: usize| Some((self.rows[at].name, *self.rows[at].period.take()?));
        let tallies = self.touched.drain(..).filter_map(take).collect();
        self.lines(tallies, quality, stacks)
    }

    fn lines(
        &self,
        rows: Vec<(RowKey, Tally)>,
        quality: &Quality,
        stacks: Option<&Stacks>,
    ) -> Vec<Line> {
        // Cache the result per label, since an alias can cover thousands of events and rows.
        let mut trapped: HashMap<usize, bool> = HashMap::default();
        let mut has_trap = |label: usize| {
            let search = || self.labels[label].iter().any(|event| is_trapped(quality, event));
            *trapped.entry(label).or_insert_with(search)
        };
        let line = |(name, mut tally): (RowKey, Tally)| {
            let [start, end] = name.labels.map(|label| self.labels.keys()[label].clone());
            let figures = tally.latency.figures();
            let (overhead, distorted) = match figures.summary {
                Some(it) if quality.costs.is_some() => (
                    Some(tally.overhead.overhead(it.calls)),
                    tally.overhead.is_distorted(it.calls, it.p50),
                ),
                _ => (None, name.labels.into_iter().any(&mut has_trap)),
            };
            Line {
                link: name.link,
                start,
                end,
                distorted,
                overhead,
                group: self.groups.group(name.group, stacks),
                figures,
                histogram: tally.histogram.buckets(),
                states: tally.states,
            }
        };
        rows.into_iter().map(line).collect()
    }
}
