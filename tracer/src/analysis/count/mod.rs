//! Counts hits by event and by value. It can also sum an argument, or build its histogram.

mod values;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use indexmap::IndexSet;

pub(crate) use values::{Bucket, Histogram, Sum};

use super::grouping::{BY_COMM, BY_STACK, Group, GroupId, Groups, Names, Part, Surroundings};
use super::period::{Period, Periods};
use super::stacks::{StackId, Stacks};
use crate::error::{Error, Result};
use crate::event::{Context, Event, KindId, Type, What};
use crate::spec::{Binding, Selector, Subject};
use crate::text;
use crate::units::Nanos;
use values::Number;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) by: Vec<String>,
    pub(crate) normalize: bool,
    pub(crate) sum: Option<String>,
    pub(crate) hist: Option<String>,
    pub(crate) interval: Option<Nanos>,
    pub(crate) max_rows: usize,
    pub(crate) srcline: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    /// The total of the `--sum` argument. `None` until a hit has a numeric value for it.
    pub(crate) sum: Option<Sum>,
    pub(crate) histogram: Histogram,
}

impl Tally {
    fn add(&mut self, summed: Option<Number>, binned: Option<Number>) {
        self.count += 1;
        if let Some(number) = summed {
            self.sum.get_or_insert_default().add(number);
        }
        if let Some(number) = binned {
            self.histogram.add(number);
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub(crate) event: String,
    pub(crate) group: Group,
    pub(crate) tally: Tally,
}

/// The table of one period, or of the whole run.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    /// The rows, sorted by descending count.
    pub(crate) rows: Vec<Row>,
    /// The length of the period or run. Rates are computed over this time.
    pub(crate) duration: Nanos,
}

struct HitFields {
    label: usize,
    by: Vec<Part>,
    sum: Option<Subject>,
    hist: Option<Subject>,
}

type Tallies = HashMap<(usize, GroupId), Tally>;

#[derive(Default)]
pub(crate) struct Count {
    selector: Selector,
    /// The fields to read from a hit. Each event kind has one entry per spec that matches it.
    sources: Vec<Vec<HitFields>>,
    labels: IndexSet<String>,
    by: Names,
    sum: Names,
    hist: Names,
    by_comm: bool,
    groups: Groups,
    stacks: Option<Stacks>,
    whole: Tallies,
    in_period: Tallies,
    periods: Option<Periods>,
    ended: VecDeque<(Period, Report)>,
    seen: Option<Range<Nanos>>,
    now: Nanos,
    not_numbers: u64,
}

impl Count {
    pub(crate) fn new(selector: Selector, options: &Options) -> Self {
        let by = Names::new(&options.by);
        Self {
            selector,

            sum: Names::new(options.sum.as_slice()),
            hist: Names::new(options.hist.as_slice()),
            by_comm: by.has(BY_COMM),
            groups: Groups::new(options.max_rows, 0, &options.by, options.normalize),
            stacks: by.has(BY_STACK).then(|| Stacks::new(options.srcline)),
            by,

            periods: options.interval.map(Periods::new),
            ..Self::default()
        }
    }

    /// Looks up the arguments that `--by`, `--sum` and `--hist` name. Fails if any is unknown.
    pub(crate) fn ready(&mut self, cx: &Context) -> Result<()> {
        self.bind(cx)?;
        for (flag, names) in [("--by", &self.by), ("--sum", &self.sum), ("--hist", &self.hist)] {
            if let Some(error) = names.missing() {
                return Err(error.during(format!("no event has what {flag} names")));
            }
        }
        Ok(())
    }

    #[cold]
    fn bind(&mut self, cx: &Context) -> Result<()> {
        for kind in self.sources.len()..cx.kinds().len() {
            let mut sources = Vec::new();
            for binding in self.selector.bindings(cx, KindId(kind as u32))? {
                let (label, _) = self.labels.insert_full(binding.label.clone());
                sources.push(HitFields {
                    label,
                    by: self.by.parts(binding),
                    sum: numeric(&mut self.sum, binding, "--sum")?,
                    hist: numeric(&mut self.hist, binding, "--hist")?,
                });
            }
            self.sources.push(sources);
        }
        Ok(())
    }

    pub(crate) fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.advance(event.time);
        // Skip the records in which perf describes already running processes: their time is 0.
        if event.time > Nanos(0) || event.kind().is_some() {
            self.seen.get_or_insert(event.time..event.time).end = self.now;
        }
        match (&event.what, &mut self.periods) {
            (&What::Hit(kind), _) => self.hit(cx, kind, event)?,
            (&What::Lost { count, until }, Some(periods)) => periods.lose(count, until),
            _ => {}
        }
        Ok(())
    }

    fn hit(&mut self, cx: &Context, kind: KindId, hit: &Event) -> Result<()> {
        if kind.index() >= self.sources.len() {
            self.bind(cx)?;
        }
        let bindings = self.selector.bindings(cx, kind)?;
        let Some(at) = bindings.iter().position(|binding| binding.accepts(hit)) else {
            return Ok(());
        };
        let source = &self.sources[kind.index()][at];
        let around = Surroundings {
            comm: if self.by_comm { cx.comm(hit.tid) } else { None },
            stack: self.stacks.as_mut().map_or(StackId::NONE, |stacks| stacks.id(cx, hit)),
        };
        let values = source.by.iter().map(|part| part.value(hit, around));
        let group = if source.by.is_empty() { 0 } else { self.groups.id(values) };
        let [summed, binned] =
            [source.sum, source.hist].map(|subject| subject.map(|it| Number::of(it.value(hit))));
        self.not_numbers += u64::from(matches!(summed, Some(None)) || matches!(binned, Some(None)));
        let name = (source.label, group);
        self.whole.entry(name).or_default().add(summed.flatten(), binned.flatten());
        if let Some(periods) = &mut self.periods {
            periods.begin(hit.time);
            self.in_period.entry(name).or_default().add(summed.flatten(), binned.flatten());
        }
        Ok(())
    }

    /// Advances the clock to `now`. The source guarantees that no earlier event is still to come.
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
        if let Some(period) = self.periods.as_mut().and_then(|periods| periods.advance(now)) {
            self.close(period, period.until);
        }
    }

    fn close(&mut self, period: Period, end: Nanos) {
        let tallies = std::mem::take(&mut self.in_period);
        if !tallies.is_empty() || period.lost > 0 {
            self.ended.push_back((period, self.report(tallies, end.since(period.from))));
        }
    }

    /// Removes and returns the oldest period that has ended. Call it after each event.
    pub(crate) fn next_period(&mut self) -> Option<(Period, Report)> {
        self.ended.pop_front()
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.stacks.as_ref().is_some_and(Stacks::any)
    }

    /// Returns the whole run's report. Call [`Self::next_period`] afterwards for the last period.
    pub(crate) fn finish(&mut self, cx: &mut Context) -> Result<Report> {
        self.selector.finish(cx)?;
        self.ready(cx)?;
        let Range { mut start, mut end } = self.seen.clone().unwrap_or_default();
        // If we stopped the run, count the time up to the stop, even if the target was idle.
        if cx.quality.stopped {
            end = end.max(self.now);
        }
        if let Some(range) = &cx.time_range {
            start = start.max(range.start);
            end = self.now.min(range.end);
        }
        if let Some(period) = self.periods.as_mut().and_then(Periods::finish) {
            self.close(period, end.min(period.until));
        }
        if self.not_numbers > 0 {
            let hits = text::count(self.not_numbers, "hit");
            cx.quality
                .gap(format!("--sum or --hist left out {hits} with no finite number to read"));
        }
        if self.groups.overflowed {
            cx.quality.note("the row (others) has the values past the limit set by --max-rows");
        }
        super::stacks::add_notes(self.stacks.as_ref(), &mut cx.quality);
        let mut tallies = std::mem::take(&mut self.whole);
        let mut has_row = vec![false; self.labels.len()];
        for (label, _) in tallies.keys() {
            has_row[*label] = true;
        }
        for label in (0..self.labels.len()).filter(|&label| !has_row[label]) {
            tallies.insert((label, 0), Tally::default());
        }
        Ok(self.report(tallies, end.since(start)))
    }

    fn report(&self, tallies: Tallies, duration: Nanos) -> Report {
        let mut tallies: Vec<_> = tallies.into_iter().collect();
        tallies.sort_unstable_by_key(|&((label, group), ref tally)| {
            (Reverse(tally.count), &self.labels[label], group)
        });
        let rows = tallies.into_iter().map(|((label, group), tally)| Row {
            event: self.labels[label].clone(),
            group: self.groups.group(group, self.stacks.as_ref()),
            tally,
        });
        Report { rows: rows.collect(), duration }
    }
}

/// Finds the argument that `flag` names in `binding`, if any. Fails if it is not a number.
fn numeric(names: &mut Names, binding: &Binding, flag: &str) -> Result<Option<Subject>> {
    let refuse = |what: &str| Err(Error::new(format!("{flag} needs a number, and {what}")));
    match names.parts(binding).first() {
        None | Some(Part::Absent) => Ok(None),
        Some(Part::Comm | Part::Stack) => refuse("@comm and @stack are not numbers"),
        Some(&Part::Subject(subject)) => {
            if let Subject::Arg(at, _) = subject
                && let field = &binding.fields[at]
                && !field.ty.is_scalar()
                && field.ty != Type::UNKNOWN
            {
                return refuse(&format!("`{}` of {} is {}", field.name, binding.label, field.ty));
            }
            Ok(Some(subject))
        }
    }
}
