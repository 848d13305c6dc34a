//! Renders the report of `sdt-trace count`.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::folded::Folded;
use super::group::{self, GroupColumns};
use super::table::{Cell, Column, Table};
use super::top_rows::{self, TERMINAL_ROWS};
use super::{latency, period, report, stack};
use crate::analysis::count::{Bucket, Histogram, Options, Report, Row, Sum};
use crate::analysis::period::Period;
use crate::event::Context;
use crate::text::{count, safe};

pub(crate) struct View {
    groups: GroupColumns,
    sum: Option<String>,
    has_histograms: bool,
    top: usize,
    /// Whether `top` is the default limit for a terminal, as opposed to a value from `--top`.
    is_terminal_limit: bool,
}

impl View {
    pub(crate) fn new(options: &Options, top: Option<usize>, is_terminal: bool) -> Self {
        const TAKEN: [&str; 6] = ["event", "count", "per_second", "sum", "histogram", "complete"];
        Self {
            groups: GroupColumns::new(options.by.clone(), &TAKEN),
            sum: options.sum.clone(),
            has_histograms: options.hist.is_some(),
            top: top.unwrap_or(if is_terminal { TERMINAL_ROWS } else { usize::MAX }),
            is_terminal_limit: is_terminal && top.is_none(),
        }
    }

    fn shown<'a>(&self, report: &'a Report) -> &'a [Row] {
        &report.rows[..report.rows.len().min(self.top)]
    }

    pub(crate) fn table(&self, cx: &Context, report: &Report, period: Option<&Period>) -> Table {
        let mut columns: Vec<Column> = period::columns(period).collect();
        columns.push(Column::new("event", "event"));
        columns.extend(self.groups.columns());
        columns.push(Column::new("count", "count"));
        columns.push(Column::new("count_percent", "%"));
        columns.push(Column::new("per_second", "per second"));
        columns.extend(self.sum.as_ref().map(|name| Column::new("sum", format!("sum of {name}"))));
        let mut table = Table::new(columns);
        let hits: u64 = report.rows.iter().map(|row| row.tally.count).sum();
        for (at, Row { event, group, tally }) in self.shown(report).iter().enumerate() {
            let mut cells: Vec<Cell> = period::cells(period).collect();
            cells.push(Cell::Text(event.clone()));
            cells.extend(self.groups.cells(cx, group, at));
            cells.push(Cell::Count(tally.count));
            cells.push(Cell::Percent(100.0 * tally.count as f64 / hits.max(1) as f64));
            let rate = tally.count as f64 * 1e9 / report.duration.0 as f64;
            let rate_cell = Cell::Number(format!("{rate:.1}"), json!(rate));
            cells.push(if rate.is_finite() { rate_cell } else { Cell::Empty });
            cells.extend(self.sum.as_ref().map(|_| tally.sum.map_or(Cell::Empty, sum_cell)));
            table.push(cells);
        }
        table
    }

    pub(crate) fn write_text(
        &self,
        out: &mut dyn Write,
        width: Option<usize>,
        cx: &Context,
        report: &Report,
    ) -> io::Result<()> {
        self.table(cx, report, None).write_fitted(out, width)?;
        match report.rows.len().saturating_sub(self.top) {
            0 => {}
            omitted if self.is_terminal_limit => writeln!(out, "{}", top_rows::rest(omitted))?,
            omitted => writeln!(out, "and {}", count(omitted as u64, "more row"))?,
        }
        let hits = report.rows.iter().map(|row| row.tally.count).sum();
        writeln!(out, "{} in {}", count(hits, "hit"), report.duration)?;
        for (at, row) in self.shown(report).iter().enumerate() {
            let bars = bars(&row.tally.histogram);
            if !bars.is_empty() {
                writeln!(out, "\n{}{}", safe(&row.event), self.groups.describe(&row.group, at))?;
                latency::write_bars(out, &bars)?;
            }
        }
        stack::write_numbered(out, self.shown(report).iter().map(|row| group::stack_of(&row.group)))
    }

    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        cx: &Context,
        report: &Report,
        period: Option<&Period>,
    ) -> io::Result<()> {
        let mut rows = self.table(cx, report, None).json();
        if self.has_histograms {
            for (at, row) in self.shown(report).iter().enumerate() {
                rows[at]["histogram"] = histogram_json(&row.tally.histogram);
            }
        }
        let mut keys = period.map(period::json).unwrap_or_default();
        keys.push(("duration_ns", json!(report.duration)));
        keys.push(("rows", rows));
        if report.rows.len() > self.top {
            keys.push(("rows_omitted", json!(report.rows.len() - self.top)));
        }
        let of_period = period.map(|period| period::quality(period, cx.quality()));
        report::write(out, of_period.as_ref().unwrap_or(cx.quality()), keys)
    }

    /// Writes folded stacks, weighted by the number of hits.
    pub(crate) fn write_folded(&self, out: &mut dyn Write, report: &Report) -> io::Result<()> {
        let mut folded = Folded::default();
        for row in self.shown(report) {
            folded.add(self.groups.folded(&row.group, &row.event), row.tally.count);
        }
        folded.write(out)
    }
}

fn sum_cell(sum: Sum) -> Cell {
    match sum.floats.map(|floats| floats + sum.integers as f64) {
        None => Cell::Number(sum.integers.to_string(), integer_json(sum.integers)),
        Some(total) if total.is_finite() => Cell::Number(format!("{total:?}"), json!(total)),
        Some(_) => Cell::Overflow,
    }
}

/// Converts an integer to JSON. One wider than 64 bits becomes a string, so that it is not rounded.
fn integer_json(n: i128) -> Json {
    let number = i64::try_from(n).map(Json::from).or_else(|_| u64::try_from(n).map(Json::from));
    number.unwrap_or_else(|_| n.to_string().into())
}

/// A bucket's lower and upper bound. For floats, the bound further from 0 is exclusive.
fn bounds(bucket: Bucket, has_floats: bool) -> [Json; 2] {
    let mut bounds = if has_floats {
        let near = f64::from(bucket.sign) * f64::from(bucket.exponent).exp2();
        [json!(near), json!((2.0 * near).clamp(f64::MIN, f64::MAX))]
    } else {
        let size = 1_i128 << bucket.exponent;
        [size, 2 * size - 1].map(|size| integer_json(i128::from(bucket.sign) * size))
    };
    if bucket.sign < 0 {
        bounds.reverse();
    }
    bounds
}

fn bars(histogram: &Histogram) -> Vec<(String, u64)> {
    let buckets = histogram.buckets();
    let digits = |bound: Json| bound.as_str().map_or_else(|| bound.to_string(), str::to_owned);
    let labels: Vec<[String; 2]> =
        buckets.iter().map(|&bucket| bounds(bucket, histogram.has_floats).map(digits)).collect();
    let width = labels.iter().flatten().map(String::len).max().unwrap_or(0);
    let bar = |([min, max], bucket): (&[String; 2], Bucket)| {
        (format!("{min:>width$} .. {max:>width$}"), bucket.count)
    };
    labels.iter().zip(buckets).map(bar).collect()
}

fn histogram_json(histogram: &Histogram) -> Json {
    let object = |bucket: Bucket| {
        let [min, max] = bounds(bucket, histogram.has_floats);
        json!({ "min": min, "max": max, "count": bucket.count })
    };
    histogram.buckets().into_iter().map(object).collect()
}
