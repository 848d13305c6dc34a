//! Which row of the table a span belongs to, and what each row adds up to.

use foldhash::HashMap;

use crate::analysis::histogram::{Bucket, Histogram};
use crate::analysis::latency::{Figures, Latency, Thresholds};
use crate::error::{Error, Result};
use crate::event::{Args, Event, Value};
use crate::pairing::Key;
use crate::pairing::chain::Role;
use crate::spec::Subject;
use crate::units::Nanos;

/// The most arguments that rows can be told apart by: a key's parts, less one for their states.
pub(crate) const MAX_BY: usize = Key::MAX_PARTS - 1;

/// The values that a start or an end adds to its row's name. 0 is none at all.
pub(super) type GroupId = u32;
/// Stands for all values that came after the limit.
const OTHERS: GroupId = GroupId::MAX;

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
    /// As a start, it gives every value that it has.
    subjects: Vec<Option<Subject>>,
    /// A cache of the last row that this role ended, which is nearly always the next one too.
    last: Option<(u32, GroupId, usize)>,
}

#[derive(Default)]
struct Tally {
    latency: Latency,
    histogram: Histogram,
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
    pub(crate) group: Group,
    pub(crate) figures: Figures,
    pub(crate) histogram: Vec<Bucket>,
}

/// The values that a row stands for.
#[derive(Clone, Debug)]
pub(crate) enum Group {
    All,
    /// The key's if there is a row for each, then those of `--by`.
    Values(Args),
    /// Every value that came after the limit on rows.
    Others,
}

/// How rows are told apart and what they collect.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub(crate) per_key: bool,
    pub(crate) by: Vec<String>,
    pub(crate) max_rows: usize,
    pub(crate) thresholds: Thresholds,
    pub(crate) histograms: bool,
}

pub(super) struct Rows {
    layout: Layout,
    periodic: bool,
    grouped: bool,
    labels: Vec<String>,
    sources: Vec<Source>,
    /// For each `--by` that no step has had so far, the error that says so.
    missing: Vec<Option<Error>>,
    groups: Groups,
    rows: Vec<Row>,
    by_name: HashMap<Name, usize>,
    /// The rows that the current period has spans in.
    touched: Vec<usize>,
}

impl Rows {
    pub(super) fn new(layout: Layout, periodic: bool) -> Self {
        Self {
            periodic,
            grouped: layout.per_key || !layout.by.is_empty(),
            labels: Vec::new(),
            sources: Vec::new(),
            missing: Vec::new(),
            groups: Groups { limit: layout.max_rows, ..Groups::default() },
            rows: Vec::new(),
            by_name: HashMap::default(),
            touched: Vec::new(),
            layout,
        }
    }

    pub(super) fn role(&mut self, role: &Role) {
        let name = &role.binding.label;
        let label = self.labels.iter().position(|label| label == name).unwrap_or_else(|| {
            self.labels.push(name.clone());
            self.labels.len() - 1
        });
        let by: Vec<_> = self.layout.by.iter().map(|name| role.binding.subject(name)).collect();
        if role.step.is_some() {
            let known = self.missing.len();
            self.missing.extend(by[known..].iter().map(|found| found.clone().err()));
            for (missing, _) in self.missing.iter_mut().zip(&by).filter(|(_, found)| found.is_ok())
            {
                *missing = None;
            }
        }
        let key = role.key.iter().flatten().filter(|_| self.layout.per_key).copied().map(Some);
        let subjects = key.chain(by.into_iter().map(Result::ok)).collect();
        self.sources.push(Source { label, subjects, last: None });
    }

    /// Fails if no step has one of the arguments in `--by`.
    pub(super) fn check(&self) -> Result<()> {
        let missing = self.missing.iter().flatten().next();
        missing.map_or(Ok(()), |error| Err(error.clone().during("no step has what --by names")))
    }

    /// Whether some values got no row of their own.
    pub(super) fn overflowed(&self) -> bool {
        self.groups.overflowed
    }

    #[inline(always)]
    pub(super) fn open(&mut self, role: &Role, event: &Event) -> Half {
        let mut half = Half { role: role.id as u32, group: 0 };
        if self.grouped {
            let subjects = &self.sources[role.id].subjects;
            half.group = self.groups.id(subjects.iter().map(|subject| read(*subject, event)));
        }
        half
    }

    /// Adds a span, and returns whether it is an outlier.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        link: usize,
        start: Half,
        span: Nanos,
        role: &Role,
        end: &Event,
    ) -> bool {
        let group = if self.grouped { self.complete(start, role, end) } else { 0 };
        let at = match self.sources[role.id].last {
            Some((role, known, at)) if role == start.role && known == group => at,
            _ => self.find(link, start.role, role.id, group),
        };
        let row = &mut self.rows[at];
        if self.periodic {
            self.touched.extend(row.period.is_none().then_some(at));
            row.period.get_or_insert_default().add(span, &self.layout);
        }
        row.whole.add(span, &self.layout)
    }

    /// The start's values, with the end's for the arguments that the start lacks.
    #[inline(never)]
    fn complete(&mut self, start: Half, role: &Role, end: &Event) -> GroupId {
        let own = &self.sources[start.role as usize].subjects;
        if start.group == OTHERS || own.iter().all(Option::is_some) {
            return start.group;
        }
        let mut known = std::mem::take(&mut self.groups.scratch);
        known.copy_from(&self.groups.values[start.group as usize - 1]);
        let sides = own.iter().zip(&self.sources[role.id].subjects).enumerate();
        let group = self.groups.id(sides.map(|(at, (own, other))| match own {
            Some(_) => known.get(at),
            None => read(*other, end),
        }));
        self.groups.scratch = known;
        group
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
    pub(super) fn whole(&mut self) -> Vec<Line> {
        let rows = std::mem::take(&mut self.rows);
        rows.into_iter().map(|row| self.line(row.name, row.whole)).collect()
    }

    /// The rows of the current period, which ends.
    pub(super) fn period(&mut self) -> Vec<Line> {
        let mut touched = std::mem::take(&mut self.touched);
        touched.sort_unstable();
        let line = |at: usize| {
            let tally = self.rows[at].period.take()?;
            Some(self.line(self.rows[at].name, *tally))
        };
        touched.into_iter().filter_map(line).collect()
    }

    fn line(&self, name: Name, mut tally: Tally) -> Line {
        let [start, end] = name.labels.map(|label| self.labels[label].clone());
        let group = match name.group {
            0 => Group::All,
            OTHERS => Group::Others,
            id => Group::Values(self.groups.values[id as usize - 1].clone()),
        };
        let figures = tally.latency.figures();
        let histogram = tally.histogram.buckets();
        Line { link: name.link, start, end, group, figures, histogram }
    }
}

fn read(subject: Option<Subject>, event: &Event) -> Value<'_> {
    subject.map_or(Value::Unreadable("the event has no such argument"), |it| it.value(event))
}

/// Numbers each list of values, so that an open start need not hold a copy.
#[derive(Default)]
struct Groups {
    limit: usize,
    overflowed: bool,
    ids: HashMap<Key, GroupId>,
    values: Vec<Args>,
    key: Key,
    scratch: Args,
}

impl Groups {
    fn id<'a>(&mut self, values: impl Iterator<Item = Value<'a>> + Clone) -> GroupId {
        self.key.clear();
        // Cut and unreadable values match nothing in a key, but here they make rows of their own.
        let mut states: u64 = 0;
        for value in values.clone() {
            let (state, whole) = match value {
                Value::CutStr(start) => (1, Value::Str(start)),
                Value::Unreadable(why) => (2, Value::Str(why.as_bytes())),
                whole => (0, whole),
            };
            states = states << 2 | state;
            let fits = self.key.push(whole);
            debug_assert!(fits);
        }
        let fits = states == 0 || self.key.push(Value::Unsigned(states));
        debug_assert!(fits);
        if let Some(&id) = self.ids.get(&self.key) {
            return id;
        }
        if self.values.len() >= self.limit {
            self.overflowed = true;
            return OTHERS;
        }
        let mut args = Args::default();
        for value in values {
            args.push(value);
        }
        self.values.push(args);
        self.ids.insert(self.key.clone(), self.values.len() as GroupId);
        self.values.len() as GroupId
    }
}
