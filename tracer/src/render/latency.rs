//! The columns and histograms that all latency tables share.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::fit::Importance;
use super::table::{Cell, Column};
use crate::analysis::histogram::Bucket;
use crate::analysis::latency::{Figures, Thresholds};

/// The columns for calls, total and percentiles, plus a count and a percentage per threshold.
pub(crate) fn columns(thresholds: Thresholds) -> Vec<Column> {
    let mut columns = Column::summary();
    for (key, sign, threshold) in [("than", '>', thresholds.than), ("lower", '<', thresholds.lower)]
    {
        if let Some(threshold) = threshold {
            let share = Column::new(format!("{key}_percent"), "%").importance(Importance::Minor(4));
            columns.extend([Column::new(key, format!("{sign}{threshold}")), share]);
        }
    }
    columns
}

pub(crate) fn cells(figures: &Figures, thresholds: Thresholds) -> Vec<Cell> {
    let mut cells = Cell::summary(figures.summary.as_ref());
    let counts = [thresholds.than.map(|_| figures.slow), thresholds.lower.map(|_| figures.fast)];
    for count in counts.into_iter().flatten() {
        let share = figures.summary.map(|summary| 100.0 * count as f64 / summary.calls as f64);
        cells.extend([Cell::Count(count), share.map_or(Cell::Empty, Cell::Percent)]);
    }
    cells
}

pub(crate) fn write_histogram(out: &mut dyn Write, buckets: &[Bucket]) -> io::Result<()> {
    let bar = |it: &Bucket| (format!("{:>10} .. {:>10}", it.min, it.max), it.count);
    write_bars(out, &buckets.iter().map(bar).collect::<Vec<_>>())
}

/// Draws a bar for each label. Even a count of 1 gets a `#`, since the tail is what matters.
pub(super) fn write_bars(out: &mut dyn Write, bars: &[(String, u64)]) -> io::Result<()> {
    const WIDTH: usize = 40;
    let most = bars.iter().map(|(_, count)| *count).max().unwrap_or(0).max(1);
    let digits = most.to_string().len();
    bars.iter().try_for_each(|(label, count)| {
        let bar = "#".repeat((u128::from(*count) * WIDTH as u128).div_ceil(most.into()) as usize);
        writeln!(out, "  {label}  {count:>digits$} |{bar:<WIDTH$}|")
    })
}

pub(crate) fn histogram_json(buckets: &[Bucket]) -> Json {
    let bucket = |b: &Bucket| json!({ "min_ns": b.min, "max_ns": b.max, "count": b.count });
    buckets.iter().map(bucket).collect()
}
