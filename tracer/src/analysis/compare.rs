//! Matches each row of a report with the baseline's row, and measures how each metric changed.

use foldhash::HashMap;

use super::metric::{Metric, RowMetrics};
use crate::event::Quality;
use crate::text::count;

/// An earlier run: its rows, and how far they can be trusted.
#[derive(Clone, Debug)]
pub(crate) struct Baseline {
    pub(crate) rows: Vec<RowMetrics>,
    /// Whether every row is present. It is false if `--top` shortened the report.
    pub(crate) has_all_rows: bool,
    pub(crate) complete: bool,
    /// Whether the baseline's program crashed, or exited with an error.
    pub(crate) failed: bool,
    pub(crate) distorted: bool,
    pub(crate) backend: Option<String>,
}

pub(crate) struct Matches<'a> {
    pub(crate) baseline: &'a Baseline,
    /// For each row of the current report, the index of the baseline row with the same name.
    pub(crate) old_rows: Vec<Option<usize>>,
    /// The rows that have spans in the baseline, but are missing from the current report.
    pub(crate) gone: Vec<&'a RowMetrics>,
    /// Whether a row that is missing from the baseline can be taken to have had zero spans.
    pub(crate) lacking_means_zero: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) old: f64,
    pub(crate) new: f64,
}

impl Change {
    pub(crate) fn of(old: &RowMetrics, new: &RowMetrics, metric: Metric) -> Option<Self> {
        Some(Self { old: old.value(metric)?, new: new.value(metric)? })
    }

    /// The change, as a percentage of the old value. It is infinite for a rise from 0.
    pub(crate) fn percent(self) -> f64 {
        if self.new == self.old { 0.0 } else { (self.new - self.old) * 100.0 / self.old }
    }
}

impl Baseline {
    /// Matches `rows` to the baseline's by name. Notes in `quality` whatever limits the comparison.
    pub(crate) fn matches(&self, rows: &[RowMetrics], quality: &mut Quality) -> Matches<'_> {
        let mut old: HashMap<_, usize> = self.rows.iter().map(|row| &row.name).zip(0..).collect();
        if old.len() < self.rows.len() {
            quality
                .note("the baseline has rows that --by does not tell apart, so none is compared");
            return Matches {
                baseline: self,
                old_rows: vec![None; rows.len()],
                gone: Vec::new(),
                lacking_means_zero: false,
            };
        }
        let old_rows: Vec<Option<usize>> = rows.iter().map(|row| old.remove(&row.name)).collect();
        let added = old_rows.iter().filter(|row| row.is_none()).count();
        for (rows, place) in [(added, "this run"), (old.len(), "the baseline")] {
            if rows > 0 {
                quality
                    .note(format!("not compared: {} only in {place}", count(rows as u64, "row")));
            }
        }
        if !self.complete {
            quality.note("the baseline is incomplete");
        }
        if self.failed {
            quality.note("the baseline's program crashed, or exited with an error");
        }
        if self.distorted {
            quality.note("the baseline's times are distorted");
        }
        if let Some((old, new)) = self.backend.clone().zip(quality.backend.clone())
            && old != new
        {
            quality.note(format!(
                "the baseline was taken under {old} and this run under {new}, whose hits differ in cost"
            ));
        }
        let gone = self.rows.iter().filter(|row| row.has_spans() && old.contains_key(&row.name));
        // If the baseline has fewer `--by` fields, no row matches, so a missing row proves nothing.
        let fields = |rows: &[RowMetrics]| rows.iter().map(|row| row.name.fields.len()).max();
        let has_fields =
            fields(&self.rows) >= fields(rows) || !self.rows.iter().any(RowMetrics::has_spans);
        let lacking_means_zero = self.has_all_rows
            && has_fields
            && !rows.iter().chain(&self.rows).any(|row| row.name.is_others);
        Matches { baseline: self, old_rows, gone: gone.collect(), lacking_means_zero }
    }
}
