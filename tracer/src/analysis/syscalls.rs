//! System calls summed up by name, or by thread and name.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::heatmap::Heatmap;
use super::latency::{Figures, Latency, Thresholds};
use super::metric::Metric;
use crate::syscall::{Call, End, Filter, Number};
use crate::units::Nanos;

/// The count of system calls that never returned, and the total time that they were seen to run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unfinished {
    pub(crate) count: u64,
    pub(crate) total: Nanos,
}

impl Unfinished {
    /// If `call` never returned, counts it as unfinished and returns how long it had run.
    pub(crate) fn add(&mut self, call: &Call, end: End) -> Option<Nanos> {
        let span = call.cut_off_after(end)?;
        *self = Self { count: self.count + 1, total: self.total.plus(span) };
        Some(span)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) errors: u64,
    /// Calls that returned, but whose entry was not seen.
    pub(crate) untimed: u64,
    pub(crate) unfinished: Unfinished,
}

/// A pid and a tid.
pub(crate) type Thread = (u32, u32);

pub(crate) struct Row {
    pub(crate) number: Number,
    pub(crate) thread: Option<Thread>,
    pub(crate) figures: Figures,
    pub(crate) tally: Tally,
}

impl Row {
    /// The number of calls that returned, including those whose entry was not seen.
    pub(crate) fn calls(&self) -> u64 {
        self.figures.get(Metric::Calls).unwrap_or(0) + self.tally.untimed
    }
}

pub(crate) struct Syscalls {
    filter: Filter,
    per_thread: bool,
    pub(crate) thresholds: Thresholds,
    rows: HashMap<(Option<Thread>, Number), (Latency, Tally)>,
    heatmap: Option<Heatmap>,
    /// The system call of each heatmap panel. Empty unless calls were selected by name.
    panels: Vec<Number>,
}

impl Syscalls {
    pub(crate) fn new(filter: Filter, per_thread: bool, than: Option<Nanos>, draws: bool) -> Self {
        Self {
            filter,
            per_thread,
            thresholds: Thresholds { than, lower: None },
            rows: HashMap::default(),
            heatmap: draws.then(Heatmap::default),
            panels: Vec::new(),
        }
    }

    /// Counts a call. If it is an outlier, returns its duration, or its time so far if unfinished.
    #[inline]
    pub(crate) fn add(&mut self, call: &Call, end: End) -> Option<Nanos> {
        if !self.filter.accepts(call.number) {
            return None;
        }
        let thread = self.per_thread.then_some((call.pid, call.tid));
        let (latency, tally) = self.rows.entry((thread, call.number)).or_default();
        tally.errors += u64::from(end.error().is_some());
        let Some(span) = call.span(end) else {
            tally.untimed += u64::from(end.result.is_ok());
            return tally.unfinished.add(call, end).filter(|&span| self.thresholds.is_slow(span));
        };
        let is_outlier = latency.add(span, self.thresholds);
        self.draw(call.number, end.time, span);
        is_outlier.then_some(span)
    }

    fn draw(&mut self, number: Number, time: Nanos, span: Nanos) {
        let Some(heatmap) = &mut self.heatmap else { return };
        if self.filter.is_selective() && !self.panels.contains(&number) {
            self.panels.push(number);
        }
        heatmap.add(self.panels.iter().position(|&own| own == number).unwrap_or(0), time, span);
    }

    pub(crate) fn lose(&mut self, from: Nanos, until: Nanos) {
        if let Some(heatmap) = &mut self.heatmap {
            heatmap.lose(from, until);
        }
    }

    pub(crate) fn heatmap(&self) -> Option<(&Heatmap, Vec<String>)> {
        let titles = match self.panels.as_slice() {
            [] => vec!["system calls".to_owned()],
            panels => panels.iter().map(|number| number.name().into_owned()).collect(),
        };
        self.heatmap.as_ref().map(|heatmap| (heatmap, titles))
    }

    /// The rows, sorted by `sort` with the largest first. The default order is by thread, and then
    /// by descending total time.
    pub(crate) fn rows(&mut self, sort: Option<Metric>) -> Vec<Row> {
        let rows = self.rows.iter_mut().map(|(&(thread, number), (latency, tally))| Row {
            number,
            thread,
            figures: latency.figures(),
            tally: *tally,
        });
        let mut rows: Vec<Row> =
            rows.filter(|row| row.calls() + row.tally.unfinished.count > 0).collect();
        rows.sort_unstable_by_key(|row| {
            let size = match sort.unwrap_or(Metric::Total) {
                Metric::Calls => row.calls(),
                metric => row.figures.get(metric).unwrap_or(0),
            };
            let first = if sort.is_none() { row.thread } else { None };
            (first, Reverse(size), row.thread, row.number)
        });
        rows
    }
}
