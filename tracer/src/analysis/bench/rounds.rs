//! Stores the summary figures of each run. Individual spans are not kept.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::analysis::metric::{Metric, RowMetrics, RowName};
use crate::units::Nanos;

/// The metrics that are stored for each table row in each benchmark run.
pub(crate) const METRICS: [Metric; 9] = {
    use Metric::*;
    [Calls, Total, Min, Avg, P50, P95, P99, P999, Max]
};

/// One table row's metrics, from every run of every command. Command 0 is the baseline.
pub(crate) struct Row {
    /// Indexed by command, then by round. A run in which this row had no spans has no entry.
    runs: Vec<BTreeMap<usize, BTreeMap<Metric, f64>>>,
    pub(super) pairings: Vec<BTreeMap<usize, Pairing>>,
    pub(crate) distorted: bool,
    /// The metrics that the tracer's stops distorted in some run, even if its median was accurate.
    pub(super) distorted_metrics: BTreeSet<Metric>,
    /// The mean tracing overhead per span, with one entry for each baseline run that measured it.
    overheads: Vec<Nanos>,
}

impl Row {
    /// The baseline's median tracing overhead. `None` if the cost of tracing is not known.
    pub(crate) fn overhead(&self) -> Option<Nanos> {
        self.overheads.get(self.overheads.len() / 2).copied()
    }

    pub(crate) fn value(&self, command: usize, round: usize, metric: Metric) -> Option<f64> {
        self.runs[command].get(&round)?.get(&metric).copied()
    }

    pub(crate) fn values(&self, command: usize, metric: Metric) -> Vec<(usize, f64)> {
        let runs = self.runs[command].iter();
        runs.filter_map(|(&round, figures)| Some((round, *figures.get(&metric)?))).collect()
    }

    /// Returns a message if `command` or the baseline has no spans in this row.
    pub(crate) fn absence(&self, command: usize) -> Option<&'static str> {
        match [0, command].map(|at| self.runs[at].is_empty()) {
            [true, true] => Some("it has no spans"),
            [false, true] => Some("only the baseline has this row"),
            [true, false] => Some("the baseline does not have this row"),
            [false, false] => None,
        }
    }
}

/// The counts of paired and unpaired hits for a row's two steps, summed over all `--by` values.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pairing {
    pub(crate) spans: u64,
    /// The number of unpaired starts, and the number of unpaired ends.
    pub(crate) unpaired: [u64; 2],
}

pub(crate) struct Rounds {
    pub(crate) commands: usize,
    pub(crate) count: usize,
    pub(crate) rows: IndexMap<RowName, Row, RandomState>,
    /// Why none of the results can be trusted, for example because a run lost events.
    pub(crate) doubt: Option<&'static str>,
    pub(crate) interrupted: bool,
}

impl Rounds {
    pub(crate) fn new(commands: usize) -> Self {
        Self { commands, count: 0, rows: IndexMap::default(), doubt: None, interrupted: false }
    }

    /// Adds one round. `runs` has the report rows from each command, starting with the baseline.
    pub(crate) fn add(&mut self, runs: impl IntoIterator<Item = Vec<RowMetrics>>) {
        for (command, rows) in runs.into_iter().enumerate() {
            for measured in rows {
                let has_spans = measured.has_spans();
                let new = || Row {
                    runs: vec![BTreeMap::new(); self.commands],
                    pairings: vec![BTreeMap::new(); self.commands],
                    distorted: false,
                    distorted_metrics: BTreeSet::new(),
                    overheads: Vec::new(),
                };
                let row = self.rows.entry(measured.name.clone()).or_insert_with(new);
                row.distorted |= measured.distorted;
                row.distorted_metrics
                    .extend(METRICS.into_iter().filter(|&it| measured.is_distorted(it)));
                if let (0, Some(overhead)) = (command, measured.overhead) {
                    let at = row.overheads.partition_point(|&it| it < overhead.mean);
                    row.overheads.insert(at, overhead.mean);
                }
                if has_spans {
                    row.runs[command].insert(self.count, measured.values);
                }
            }
        }
        self.count += 1;
    }

    pub(crate) fn add_pairing(&mut self, command: usize, name: &RowName, pairing: Pairing) {
        self.rows[name].pairings[command].insert(self.count - 1, pairing);
    }

    /// The commands that rules judge: all but the baseline, or the baseline if it is the only one.
    pub(crate) fn judged(&self) -> std::ops::Range<usize> {
        usize::from(self.commands > 1)..self.commands
    }

    pub(crate) fn doubt_of(&self, row: &Row) -> Option<&'static str> {
        let why = "its times are distorted by stops; if a ring was full, give a larger -m";
        self.doubt.or(row.distorted.then_some(why))
    }
}
