//! Stores the summary figures of each run. Individual spans are not kept.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::analysis::metric::{Metric, RowMetrics, RowName};
use crate::units::Nanos;

/// The figures that a run gives for each row.
pub(crate) const METRICS: [Metric; 9] = {
    use Metric::*;
    [Calls, Total, Min, Avg, P50, P95, P99, P999, Max]
};

/// The figures of one table row in every run. Command 0 is the baseline.
pub(crate) struct Row {
    /// For each command, its figures by round. A run with no spans in the row has no entry.
    runs: Vec<BTreeMap<usize, BTreeMap<Metric, f64>>>,
    /// For each command, how the row's steps paired up, by round.
    pub(super) pairings: Vec<BTreeMap<usize, Pairing>>,
    pub(crate) distorted: bool,
    /// The metrics that the tracer's stops distorted in some run, even if the median was accurate.
    pub(super) distorted_metrics: BTreeSet<Metric>,
    /// The mean cost of tracing in a span, for each of the baseline's runs where it is known.
    overheads: Vec<Nanos>,
}

impl Row {
    /// The median of the baseline's overheads. `None` if the cost of tracing is not known.
    pub(crate) fn overhead(&self) -> Option<Nanos> {
        self.overheads.get(self.overheads.len() / 2).copied()
    }

    pub(crate) fn value(&self, command: usize, round: usize, metric: Metric) -> Option<f64> {
        self.runs[command].get(&round)?.get(&metric).copied()
    }

    /// Each round in which `command` has the figure, with its value.
    pub(crate) fn values(&self, command: usize, metric: Metric) -> Vec<(usize, f64)> {
        let runs = self.runs[command].iter();
        runs.filter_map(|(&round, figures)| Some((round, *figures.get(&metric)?))).collect()
    }

    /// If `command` or the baseline has no spans in this row, returns a message that says which.
    pub(crate) fn absence(&self, command: usize) -> Option<&'static str> {
        match [0, command].map(|at| self.runs[at].is_empty()) {
            [true, true] => Some("it has no spans"),
            [false, true] => Some("only the baseline has this row"),
            [true, false] => Some("the baseline does not have this row"),
            [false, false] => None,
        }
    }
}

/// How the starts and ends of a row's two steps paired up, whatever their `--by` values.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pairing {
    pub(crate) spans: u64,
    /// The unpaired starts, and the unpaired ends.
    pub(crate) unpaired: [u64; 2],
}

pub(crate) struct Rounds {
    pub(crate) commands: usize,
    /// The number of completed rounds.
    pub(crate) count: usize,
    /// The rows, in order of first appearance.
    pub(crate) rows: IndexMap<RowName, Row, RandomState>,
    /// Why no figure can be trusted, such as that a run lost events.
    pub(crate) doubt: Option<&'static str>,
    /// Whether the user ended the rounds early.
    pub(crate) interrupted: bool,
}

impl Rounds {
    pub(crate) fn new(commands: usize) -> Self {
        Self { commands, count: 0, rows: IndexMap::default(), doubt: None, interrupted: false }
    }

    /// Adds a round: the rows of each command's run, the baseline's first.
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

    /// Notes how the steps of a row paired up in the round that was added last.
    pub(crate) fn add_pairing(&mut self, command: usize, name: &RowName, pairing: Pairing) {
        self.rows[name].pairings[command].insert(self.count - 1, pairing);
    }

    /// The commands that rules judge: all but the baseline, or the baseline if it is the only one.
    pub(crate) fn judged(&self) -> std::ops::Range<usize> {
        usize::from(self.commands > 1)..self.commands
    }

    /// Why the figures of `row` cannot be trusted, if they cannot.
    pub(crate) fn doubt_of(&self, row: &Row) -> Option<&'static str> {
        let why = "its times are distorted by stops; if a ring was full, give a larger -m";
        self.doubt.or(row.distorted.then_some(why))
    }
}
