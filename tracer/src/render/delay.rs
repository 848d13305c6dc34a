//! The report of `delay`.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::compare::RowPair;
use super::folded::Folded;
use super::group::{self, GroupColumns};
use super::overhead::{self, HitCosts, Share};
use super::table::{Cell, Column, Table};
use super::{breakdown, compare, gate, latency, period, stack, top_rows};
use crate::analysis::delay::{Layout, Line, Options, Report, StackTime};
use crate::analysis::gate::{Judgement, Verdict};
use crate::analysis::grouping::BY_STACK;
use crate::analysis::metric::{Metric, RowMetrics};
use crate::analysis::period::Period;
use crate::event::{Context, Quality};
use crate::pairing::chain::KeyField;
use crate::text::{count, safe};

/// How many stacks the text report lists under the table, if `--top` is not given.
const STACKS_SHOWN: usize = 5;

/// The result of `--baseline` and `--fail-if`. It is empty if neither was given.
#[derive(Default)]
pub(crate) struct Comparison<'a> {
    /// If there is a baseline, one entry per row of the run. An entry is `None` if the baseline
    /// lacks that row.
    pub(crate) pairs: Vec<Option<RowPair<'a>>>,
    pub(crate) judgements: Vec<Judgement<'a>>,
}

pub(crate) struct Style {
    pub(crate) layout: Layout,
    pub(crate) groups: GroupColumns,
    pub(crate) top: Option<usize>,
    /// How many rows a terminal shows, if `--top` is not given.
    pub(crate) terminal_rows: Option<usize>,
    /// The titles of the columns that must be shown even in a narrow terminal.
    pub(crate) emphasized: Vec<String>,
}

impl Style {
    pub(crate) fn new(options: &Options) -> Self {
        // Keys of a JSON row, which a `--by` field must not reuse. Old reports have `intervals`.
        const TAKEN: &str = "start end calls exact than lower histogram intervals baseline change distorted near_hit_cost overhead_ns max_overhead_ns";
        let layout = options.layout.clone();
        let key = if layout.per_key { &options.steps.key[..] } else { &[] };
        let fields = key.iter().map(KeyField::title).chain(layout.by.iter().cloned()).collect();
        let groups = GroupColumns::new(fields, &TAKEN.split(' ').collect::<Vec<_>>());
        Self { layout, groups, top: None, terminal_rows: None, emphasized: Vec::new() }
    }

    /// The metrics of each row of `report`, named so that they can be matched to a baseline.
    pub(crate) fn metrics(&self, cx: &Context, report: &Report) -> Vec<RowMetrics> {
        let metrics = |line: &Line| {
            let values = self.groups.json(cx, &line.group);
            line.metrics(self.groups.row_name(&line.start, &line.end, &values), &self.layout)
        };
        report.lines.iter().map(metrics).collect()
    }
}

/// The report of one `--interval` period or of the whole run, ready to be written in any format.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) style: &'a Style,
    pub(crate) cx: &'a Context,
    pub(crate) report: &'a Report,
    pub(crate) comparison: &'a Comparison<'a>,
    pub(crate) hit_costs: Option<&'a HitCosts>,
}

impl View<'_> {
    pub(super) fn shown(&self) -> &[Line] {
        let lines = &self.report.lines;
        &lines[..lines.len().min(self.style.top.or(self.style.terminal_rows).unwrap_or(usize::MAX))]
    }

    /// The name of row `at`, escaped for a terminal.
    pub(super) fn row_name(&self, at: usize) -> String {
        let Line { start, end, group, .. } = &self.report.lines[at];
        format!("{} => {}{}", safe(start), safe(end), self.style.groups.describe(group, at))
    }

    pub(super) fn table(&self, lines: &[Line], period: Option<&Period>) -> Table {
        let Style { layout, groups, emphasized, .. } = self.style;
        let mut columns: Vec<Column> = period::columns(period).collect();
        columns.extend([Column::link(), Column::data("start"), Column::data("end")]);
        columns.extend(groups.columns());
        columns.extend(latency::columns(layout.thresholds));
        if layout.states {
            columns.extend(Metric::STATES.map(|state| Column::new(state.key(), state.name())));
        }
        let mut table = Table::new(columns);
        for (at, line) in lines.iter().enumerate() {
            let mut cells: Vec<Cell> = period::cells(period).collect();
            let link = format!("{} => {}", line.start, line.end);
            cells.extend([link, line.start.clone(), line.end.clone()].map(Cell::Text));
            cells.extend(groups.cells(self.cx, &line.group, at));
            cells.extend(latency::cells(&line.figures, layout.thresholds));
            if layout.states {
                cells.extend(line.states.times().map(Cell::Time));
            }
            table.push(cells);
        }
        for title in emphasized {
            table.emphasize(title);
        }
        self.mark_rows(&mut table, lines);
        table
    }

    fn mark_rows(&self, table: &mut Table, lines: &[Line]) {
        overhead::add_footnote(table, self.hit_costs);
        // A report loaded from a file has no `costs`, but its rows may still give their overhead.
        let is_measured =
            self.cx.quality.costs.is_some() || lines.iter().any(|line| line.overhead.is_some());
        if is_measured {
            let share = |line: &Line| Some((line.figures.summary?.p50, line.overhead?.mean));
            overhead::flag_rows(table, "p50", &lines.iter().map(share).collect::<Vec<Share>>());
            let max = |line: &Line| line.overhead.map_or(Cell::Empty, |it| Cell::Time(it.max));
            table.append(Column::data("max_overhead_ns"), lines.iter().map(max));
        } else if self.cx.quality.trapped.is_empty() {
            return;
        }
        let distorted: Vec<bool> = lines.iter().map(|line| line.distorted).collect();
        if table.flag_rows("distorted", "*", &distorted) {
            table.add_footnote(if is_measured {
                "* distorted: stops alone cost that much".into()
            } else {
                "* distorted: some hits of its events stopped their thread".into()
            });
        }
    }

    /// For each shown row that is also in the baseline, its index and a table of its changes.
    pub(super) fn changes(&self) -> impl Iterator<Item = (usize, Table)> {
        let pairs = self.comparison.pairs.iter().take(self.shown().len()).enumerate();
        pairs.filter_map(|(at, pair)| Some((at, compare::table(pair.as_ref()?))))
    }

    /// Lines such as `and 3 more rows`, which say what a table of `shown` rows omits.
    pub(super) fn omissions(&self, shown: usize) -> Vec<String> {
        let report = self.report;
        let mut lines = Vec::new();
        match report.lines.len().saturating_sub(shown) {
            0 => {}
            omitted if self.style.terminal_rows.is_some() => lines.push(top_rows::rest(omitted)),
            omitted => lines.push(format!("and {}", count(omitted as u64, "more row"))),
        }
        lines.extend(report.silent.iter().map(|line| safe(line).into_owned()));
        if report.unpaired_starts + report.unpaired_ends > 0 {
            let starts = count(report.unpaired_starts, "start");
            lines.push(format!("unpaired: {starts}, {}", count(report.unpaired_ends, "end")));
        }
        lines
    }

    pub(crate) fn write_text(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        let Style { layout, top, .. } = self.style;
        let shown = self.shown();
        // Skip a table that is empty because an event never fired, as `omissions` reports that.
        if self.report.silent.is_empty() || shown.iter().any(|it| it.figures.summary.is_some()) {
            self.table(shown, None).write_fitted(out, width)?;
        }
        for line in self.omissions(shown.len()) {
            writeln!(out, "{line}")?;
        }
        for (at, table) in self.changes() {
            writeln!(out, "\n{}", self.row_name(at))?;
            table.write_fitted(out, width)?;
        }
        for (at, line) in shown.iter().enumerate().filter(|(_, line)| !line.histogram.is_empty()) {
            writeln!(out, "\n{}", self.row_name(at))?;
            latency::write_histogram(out, &line.histogram)?;
        }
        if let Some(breakdown) = &self.report.breakdown {
            breakdown::write_text(out, width, breakdown, layout.thresholds)?;
        }
        if layout.by.iter().any(|name| name == BY_STACK) {
            return stack::write_numbered(out, shown.iter().map(|it| group::stack_of(&it.group)));
        }
        write_stack_times(out, self.report.stacks.as_deref().unwrap_or_default(), *top)
    }

    pub(crate) fn csv_table(&self, period: Option<&Period>) -> Table {
        let mut table = self.table(self.shown(), period);
        if !self.comparison.pairs.is_empty() {
            compare::add_to_table(&mut table, &self.comparison.pairs, self.style.layout.states);
        }
        table
    }

    /// Writes folded stacks, weighted by nanoseconds. The rows must be grouped by stack.
    pub(crate) fn write_folded(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut folded = Folded::default();
        for Line { start, end, group, figures, .. } in self.shown() {
            let names = self.style.groups.folded(group, &format!("{start} => {end}"));
            folded.add(names, figures.summary.map_or(0, |summary| summary.total.0));
        }
        folded.write(out)
    }

    pub(crate) fn json_rows(&self) -> Vec<Json> {
        let Json::Array(mut rows) = self.table(self.shown(), None).json() else {
            return Vec::new();
        };
        for (at, (row, line)) in rows.iter_mut().zip(self.shown()).enumerate() {
            if self.style.layout.histograms {
                row["histogram"] = latency::histogram_json(&line.histogram);
            }
            if let Some(pair) = self.comparison.pairs.get(at) {
                compare::add_to_json(row, pair.as_ref());
            }
        }
        rows
    }

    pub(crate) fn verdicts(&self) -> Vec<(Verdict, String)> {
        let name = |row: usize| self.row_name(row);
        self.comparison.judgements.iter().flat_map(|it| gate::lines(it, &name)).collect()
    }

    /// Writes the JSON report. `outliers` holds the keys and values that list the outliers, if any.
    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        quality: &Quality,
        period: Option<&Period>,
        outliers: Vec<(&'static str, Json)>,
    ) -> io::Result<()> {
        let Self { report, comparison, .. } = self;
        let mut keys = period.map(period::json).unwrap_or_default();
        keys.push(("unpaired_starts", json!(report.unpaired_starts)));
        keys.push(("unpaired_ends", json!(report.unpaired_ends)));
        keys.push(("rows", self.json_rows().into()));
        if self.shown().len() < report.lines.len() {
            keys.push(("rows_omitted", json!(report.lines.len() - self.shown().len())));
        }
        if !report.silent.is_empty() {
            keys.push(("silent", json!(report.silent)));
        }
        let thresholds = self.style.layout.thresholds;
        keys.extend(thresholds.than.map(|time| ("than_ns", json!(time))));
        keys.extend(thresholds.lower.map(|time| ("lower_ns", json!(time))));
        keys.extend(overhead::json(self.hit_costs));
        keys.extend(report.breakdown.as_ref().map(|it| ("breakdown", breakdown::json(it))));
        if let Some(times) = &report.stacks {
            keys.push(("stacks", times.iter().map(stack_time_json).collect()));
        }
        if !comparison.judgements.is_empty() {
            keys.push(("rules", comparison.judgements.iter().map(gate::json).collect()));
        }
        super::report::write(out, quality, keys.into_iter().chain(outliers))
    }
}

fn write_stack_times(
    out: &mut dyn Write,
    times: &[StackTime],
    top: Option<usize>,
) -> io::Result<()> {
    let top = top.unwrap_or(STACKS_SHOWN);
    let all: f64 = times.iter().map(|time| time.total.0 as f64).sum();
    for StackTime { steps, stack, calls, total } in times.iter().take(top) {
        let share = 100.0 * total.0 as f64 / all.max(1.0);
        let spans = count(*calls, "span");
        writeln!(out, "\n{total} ({share:.1}%) in {spans} from {}", safe(&steps[0]))?;
        stack::write_text(out, stack)?;
    }
    if times.len() > top {
        writeln!(out, "\nand {}", count((times.len() - top) as u64, "more stack"))?;
    }
    Ok(())
}

fn stack_time_json(time: &StackTime) -> Json {
    json!({
        "start": time.steps[0],
        "end": time.steps[1],
        "calls": time.calls,
        "total_ns": time.total,
        "frames": stack::json(&time.stack.frames),
        "stack_cut": time.stack.cut,
    })
}
