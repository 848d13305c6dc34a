//! Which row of the table a span belongs to, and what each row adds up to.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::analysis::confidence::Intervals;
use crate::analysis::grouping::{
    BY_COMM, Group, GroupId, Groups, Names, OTHERS, Part, Surroundings,
};
use crate::analysis::histogram::{Bucket, Histogram};
use crate::analysis::latency::{Figures, Latency, Thresholds};
use crate::analysis::stacks::{StackId, Stacks};
use crate::analysis::states::States;
use crate::error::Result;
use crate::event::{Args, Context, Event};
use crate::pairing::chain::ChainRole;
use crate::units::Nanos;

/// The part of a row's name that comes from the start.
#[derive(Clone, Copy)]
pub(super) struct Half {
    role: u32,
    group: GroupId,
}

impl Half {
    pub(super) fn role(self) -> usize {
        self.role as usize
    }
}

/// Where one role finds the values that name a row: the key first, if asked, then `--by`.
struct Source {
    label: usize,
    parts: Vec<Part>,
    has_all_parts: bool,
    /// A cache of the last row that this role ended, which is nearly always the next one too.
    last: Option<(u32, GroupId, usize)>,
}

#[derive(Default)]
struct Tally {
    latency: Latency,
    histogram: Histogram,
    states: States,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, span: Nanos, layout: &Layout) -> bool {
        if layout.histograms {
            self.histogram.add(span);
        }
        self.latency.add(span, layout.thresholds)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    link: usize,
    labels: [usize; 2],
    group: GroupId,
}

struct Row {
    name: Name,
    whole: Tally,
    period: Option<Box<Tally>>,
}

/// One line of a table.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) link: usize,
    pub(crate) start: String,
    pub(crate) end: String,
    /// The names of the events behind `start` and `end`, which may be aliases.
    pub(crate) events: [Rc<BTreeSet<String>>; 2],
    pub(crate) group: Group,
    pub(crate) figures: Figures,
    pub(crate) intervals: Intervals,
    pub(crate) histogram: Vec<Bucket>,
    pub(crate) states: States,
}

impl Line {
    /// The line of a link that had no span.
    pub(super) fn empty(link: usize, [start, end]: [String; 2]) -> Self {
        Self {
            link,
            start,
            end,
            events: Default::default(),
            group: Group::All,
            figures: Latency::default().figures(),
            intervals: Intervals::default(),
            histogram: Vec::new(),
            states: States::default(),
        }
    }
}

/// How rows are told apart and what they collect.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) per_key: bool,
    pub(crate) by: Vec<String>,
    pub(crate) max_rows: usize,
    pub(crate) thresholds: Thresholds,
    pub(crate) histograms: bool,
    pub(crate) intervals: bool,
    pub(crate) states: bool,
}

pub(super) struct Rows {
    layout: Layout,
    periodic: bool,
    pub(super) grouped: bool,
    /// Each label, with the names of its events.
    labels: IndexMap<String, Rc<BTreeSet<String>>>,
    sources: Vec<Source>,
    by: Names,
    groups: Groups,
    /// The command name and the stack of the current hit, where `--by` asks for them.
    comm: Option<String>,
    stack: StackId,
    /// The link that the current hit ended, and the values of that span.
    carried: Option<(usize, GroupId)>,
    /// A copy of a group's values, while another group is made from them.
    known: Args,
    rows: Vec<Row>,
    by_name: HashMap<Name, usize>,
    /// The rows that the current period has spans in.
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
            groups: Groups::new(layout.max_rows, leading, &layout.by),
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
        Rc::make_mut(entry.or_default()).insert(role.event.clone());
        let key = role.key.iter().flatten().filter(|_| self.layout.per_key);
        let mut parts: Vec<Part> = key.copied().map(Part::Subject).collect();
        if role.step.is_some() {
            parts.extend(self.by.parts(&role.binding));
        }
        let has_all_parts = !parts.contains(&Part::Absent);
        self.sources.push(Source { label, parts, has_all_parts, last: None });
    }

    /// Fails if no step has one of the arguments in `--by`.
    pub(super) fn check(&self) -> Result<()> {
        self.by.missing().map_or(Ok(()), |error| Err(error.during("no step has what --by names")))
    }

    /// Whether some values got no row of their own.
    pub(super) fn overflowed(&self) -> bool {
        self.groups.overflowed
    }

    /// Where rows are grouped, call it for each hit before it pairs.
    pub(super) fn hit(&mut self, cx: &Context, event: &Event, stack: StackId) {
        self.carried = None;
        self.stack = stack;
        if self.by.has(BY_COMM) && self.comm.as_deref() != cx.comm(event.tid) {
            self.comm = cx.comm(event.tid).map(str::to_owned);
        }
    }

    #[inline(always)]
    pub(super) fn open(&mut self, role: &ChainRole, event: &Event) -> Half {
        let group = if self.grouped { self.group_of_start(role, event) } else { 0 };
        Half { role: role.id as u32, group }
    }

    /// The start's values, with those of the link before for the arguments that it lacks.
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

    /// Adds a span. Returns its row, and whether it is an outlier.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        link: usize,
        start: Half,
        span: Nanos,
        role: &ChainRole,
        end: &Event,
    ) -> (usize, bool) {
        let mut group = 0;
        if self.grouped {
            group = self.group_of_span(start, role, end);
            self.carried = Some((link, group));
        }
        let at = match self.sources[role.id].last {
            Some((role, known, at)) if role == start.role && known == group => at,
            _ => self.find(link, start.role, role.id, group),
        };
        let row = &mut self.rows[at];
        if self.periodic {
            self.touched.extend(row.period.is_none().then_some(at));
            row.period.get_or_insert_default().add(span, &self.layout);
        }
        (at, row.whole.add(span, &self.layout))
    }

    /// Adds the states of the span that [`Self::add`] has just put in `row`.
    pub(super) fn add_states(&mut self, row: usize, states: States) {
        let row = &mut self.rows[row];
        row.whole.states.add(states);
        if let Some(period) = &mut row.period {
            period.states.add(states);
        }
    }

    /// The start's values, with the end's for the arguments that only the end has.
    #[inline(never)]
    fn group_of_span(&mut self, start: Half, role: &ChainRole, end: &Event) -> GroupId {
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

    #[inline(never)]
    fn find(&mut self, link: usize, start: u32, end: usize, group: GroupId) -> usize {
        let labels = [self.sources[start as usize].label, self.sources[end].label];
        let name = Name { link, labels, group };
        let at = *self.by_name.entry(name).or_insert_with(|| {
            self.rows.push(Row { name, whole: Tally::default(), period: None });
            self.rows.len() - 1
        });
        self.sources[end].last = Some((start, group, at));
        at
    }

    /// The rows of the whole run, in the order of their first spans.
    pub(super) fn whole(&mut self, stacks: Option<&Stacks>) -> Vec<Line> {
        let rows = std::mem::take(&mut self.rows);
        rows.into_iter().map(|row| self.line(row.name, row.whole, stacks)).collect()
    }

    /// The rows of the current period, which ends.
    pub(super) fn period(&mut self, stacks: Option<&Stacks>) -> Vec<Line> {
        let mut touched = std::mem::take(&mut self.touched);
        touched.sort_unstable();
        let line = |at: usize| {
            let tally = self.rows[at].period.take()?;
            Some(self.line(self.rows[at].name, *tally, stacks))
        };
        touched.into_iter().filter_map(line).collect()
    }

    fn line(&self, name: Name, mut tally: Tally, stacks: Option<&Stacks>) -> Line {
        let [start, end] = name.labels.map(|label| self.labels.keys()[label].clone());
        let figures = tally.latency.figures();
        let summary = figures.summary.filter(|_| self.layout.intervals);
        Line {
            link: name.link,
            start,
            end,
            events: name.labels.map(|label| Rc::clone(&self.labels[label])),
            group: self.groups.group(name.group, stacks),
            figures,
            intervals: summary.map(|it| tally.latency.intervals(&it)).unwrap_or_default(),
            histogram: tally.histogram.buckets(),
            states: tally.states,
        }
    }
}
