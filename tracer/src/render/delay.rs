//! The table of `delay`.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::latency;
use super::report::Listed;
use super::table::{Cell, Column, Table};
use crate::analysis::delay::{Group, Layout, Line, Period, Report};
use crate::event::Quality;
use crate::event::{Context, Value};
use crate::pairing::chain::KeyField;
use crate::text::{count, safe};

/// What the tables of one run have in common.
pub(crate) struct View {
    layout: Layout,
    /// The names of the values that tell rows apart.
    fields: Vec<String>,
    /// Which of them names a thread, or else a process.
    thread: Option<usize>,
    top: usize,
}

impl View {
    pub(crate) fn new(layout: Layout, key: &[KeyField], top: Option<usize>) -> Self {
        let key = key.iter().filter(|_| layout.per_key);
        let mut fields: Vec<String> = key.map(KeyField::title).collect();
        fields.extend(layout.by.iter().cloned());
        let thread = ["@tid", "@pid"].iter().find_map(|id| fields.iter().position(|it| it == id));
        Self { layout, fields, thread, top: top.unwrap_or(usize::MAX) }
    }

    fn shown<'a>(&self, report: &'a Report) -> &'a [Line] {
        &report.lines[..report.lines.len().min(self.top)]
    }

    fn group_columns(&self) -> Vec<Column> {
        const TAKEN: [&str; 8] =
            ["start", "end", "comm", "calls", "exact", "than", "lower", "histogram"];
        let mut keys: Vec<String> = Vec::new();
        let mut columns = Vec::new();
        for name in self.fields.iter().map(|field| field.trim_start_matches('@')) {
            let mut key = name.to_owned();
            if TAKEN.contains(&name) || name.ends_with("_ns") || name.ends_with("_percent") {
                key.insert_str(0, "arg_");
            }
            while keys.contains(&key) {
                key.insert_str(0, "arg_");
            }
            keys.push(key.clone());
            columns.push(Column::new(key, name));
        }
        columns.extend(self.thread.map(|_| Column::new("comm", "comm")));
        columns
    }

    fn group_cells(&self, cx: &Context, group: &Group) -> Vec<Cell> {
        let columns = self.fields.len() + usize::from(self.thread.is_some());
        let values = match group {
            Group::All => return vec![Cell::Empty; columns],
            Group::Others => {
                return vec![Cell::Custom("(others)".into(), json!({ "others": true })); columns];
            }
            Group::Values(values) => values,
        };
        let cell = |value: Value<'_>| match value {
            Value::Unsigned(n) => Cell::Count(n),
            _ => Cell::Custom(value.to_string(), json!(value)),
        };
        let comm = self.thread.map(|at| {
            let comm = values.get(at).bits().and_then(|id| cx.comm(id as u32));
            comm.map_or(Cell::Empty, |comm| Cell::Text(comm.to_owned()))
        });
        values.iter().map(cell).chain(comm).collect()
    }

    /// `period` adds columns for its bounds, which CSV has no other place for.
    fn table(&self, cx: &Context, report: &Report, period: Option<&Period>) -> Table {
        let bounds = period.iter().flat_map(|_| ["from_ns", "to_ns", "complete"]).map(Column::data);
        let names = [Column::text("start => end"), Column::data("start"), Column::data("end")];
        let figures = latency::columns(self.layout.thresholds);
        let mut table = Table::new(bounds.chain(names).chain(self.group_columns()).chain(figures));
        for line in self.shown(report) {
            let bounds = period.iter().flat_map(|period| {
                [Cell::Time(period.from), Cell::Time(period.until), Cell::Flag(!period.has_gaps)]
            });
            let link = format!("{} => {}", line.start, line.end);
            let names = [link, line.start.clone(), line.end.clone()].map(Cell::Text);
            let figures = latency::cells(&line.figures, self.layout.thresholds);
            table.push(bounds.chain(names).chain(self.group_cells(cx, &line.group)).chain(figures));
        }
        table
    }

    pub(crate) fn write_text(
        &self,
        out: &mut dyn Write,
        cx: &Context,
        report: &Report,
    ) -> io::Result<()> {
        self.table(cx, report, None).write_text(out)?;
        if report.lines.len() > self.top {
            writeln!(out, "and {}", count((report.lines.len() - self.top) as u64, "more row"))?;
        }
        if report.unpaired_starts + report.unpaired_ends > 0 {
            let starts = count(report.unpaired_starts, "start");
            writeln!(out, "unpaired: {starts}, {}", count(report.unpaired_ends, "end"))?;
        }
        for line in self.shown(report).iter().filter(|line| !line.histogram.is_empty()) {
            write!(out, "\n{} => {}", safe(&line.start), safe(&line.end))?;
            match &line.group {
                Group::All => {}
                Group::Others => write!(out, " (others)")?,
                Group::Values(values) => (self.fields.iter().zip(values.iter()))
                    .try_for_each(|(name, value)| write!(out, " {}={value}", safe(name)))?,
            }
            writeln!(out)?;
            latency::write_histogram(out, &line.histogram)?;
        }
        Ok(())
    }

    pub(crate) fn write_csv(
        &self,
        out: &mut dyn Write,
        cx: &Context,
        report: &Report,
        period: Option<&Period>,
        header: bool,
    ) -> io::Result<()> {
        self.table(cx, report, period).write_csv(out, header)
    }

    /// The keys that follow those of the quality.
    fn json(&self, cx: &Context, report: &Report) -> Vec<(&'static str, Json)> {
        let mut rows = self.table(cx, report, None).json();
        if self.layout.histograms {
            for (at, line) in self.shown(report).iter().enumerate() {
                rows[at]["histogram"] = latency::histogram_json(&line.histogram);
            }
        }
        let mut keys = vec![
            ("unpaired_starts", json!(report.unpaired_starts)),
            ("unpaired_ends", json!(report.unpaired_ends)),
            ("rows", rows),
        ];
        if report.lines.len() > self.top {
            keys.push(("rows_omitted", json!(report.lines.len() - self.top)));
        }
        keys
    }
}

/// The line above a period's table.
pub(crate) fn write_period(out: &mut dyn Write, period: &Period) -> io::Result<()> {
    let [from, until] = [period.from, period.until].map(|time| time.since(period.origin));
    let warning = match (period.lost, period.has_gaps) {
        (0, false) => String::new(),
        (0, true) => " (incomplete)".to_owned(),
        (lost, _) => format!(" (incomplete: lost {})", count(lost, "event")),
    };
    writeln!(out, "--- {from} to {until}{warning}")
}

const OUTLIER_KEYS: [&str; 2] = ["outliers", "outliers_omitted"];

impl View {
    /// The JSON report of the whole run. It has `outliers` only where a threshold is set.
    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        cx: &mut Context,
        report: &Report,
        outliers: Option<&mut Listed>,
    ) -> io::Result<()> {
        let mut keys = self.json(cx, report);
        keys.extend(outliers.into_iter().flat_map(|it| it.take(OUTLIER_KEYS, &mut cx.quality)));
        super::report::write(out, cx.quality(), keys)
    }

    /// As [`Self::write_json`], for one period, which answers only for its own losses.
    pub(crate) fn write_period_json(
        &self,
        out: &mut dyn Write,
        cx: &Context,
        report: &Report,
        period: &Period,
        outliers: Option<&mut Listed>,
    ) -> io::Result<()> {
        let Quality { backend, distorted, .. } = cx.quality().clone();
        let mut quality = Quality { backend, distorted, lost: period.lost, ..Quality::default() };
        if period.has_gaps && period.lost == 0 {
            quality.gap("events were lost or starts dropped in this period");
        }
        let mut keys = vec![("from_ns", json!(period.from)), ("to_ns", json!(period.until))];
        keys.extend(self.json(cx, report));
        keys.extend(outliers.into_iter().flat_map(|it| it.take(OUTLIER_KEYS, &mut quality)));
        super::report::write(out, &quality, keys)
    }
}
