//! The report of `delay`.

use std::io::{self, Write};
use std::rc::Rc;

use foldhash::HashMap;
use serde_json::{Map, Value as Json, json};

use super::folded::Folded;
use super::group::{self, GroupColumns};
use super::overhead::Timed;
use super::report::Listed;
use super::table::{Cell, Column, Table};
use super::{breakdown, compare, gate, latency, period, stack};
use crate::analysis::confidence::ESTIMATES;
use crate::analysis::delay::{Layout, Line, Options, Report, StackTime};
use crate::analysis::gate::Judgement;
use crate::analysis::grouping::BY_STACK;
use crate::analysis::period::Period;
use crate::analysis::states::States;
use crate::event::{Context, is_trapped};
use crate::pairing::chain::KeyField;
use crate::spec::Class;
use crate::text::{count, safe};

/// How many stacks text shows under the table, unless `--top` says.
const STACKS_SHOWN: usize = 5;
const OUTLIER_KEYS: [&str; 2] = ["outliers", "outliers_omitted"];

/// A run set against a baseline and against rules. It is empty where there are neither.
#[derive(Default)]
pub(crate) struct Comparison<'a> {
    /// Every row of the run, as in JSON.
    pub(crate) rows: &'a [Json],
    /// The baseline's row for each of them, if there is a baseline.
    pub(crate) matches: Option<Vec<Option<&'a Json>>>,
    pub(crate) judgements: Vec<Judgement<'a>>,
}

impl Comparison<'_> {
    /// The rows that the baseline has too, each with its position and its table.
    pub(super) fn tables(&self) -> impl Iterator<Item = (usize, Table)> {
        let pairs = self.rows.iter().zip(self.matches.iter().flatten()).enumerate();
        pairs.filter_map(|(at, (new, old))| Some((at, compare::table((*old)?, new))))
    }
}

/// What the tables of one run have in common.
pub(crate) struct View {
    pub(super) layout: Layout,
    groups: GroupColumns,
    timed: Timed,
    top: Option<usize>,
    /// The titles of the columns that were asked about.
    emphasized: Vec<String>,
}

impl View {
    pub(crate) fn new(options: &Options, top: Option<usize>, emphasized: Vec<String>) -> Self {
        const TAKEN: [&str; 12] = [
            "start",
            "end",
            "calls",
            "exact",
            "than",
            "lower",
            "histogram",
            "intervals",
            "baseline",
            "change",
            "distorted",
            "near_hit_cost",
        ];
        let layout = options.layout.clone();
        let key = options.steps.key.iter().filter(|_| layout.per_key);
        let fields = key.map(KeyField::title).chain(layout.by.iter().cloned()).collect();
        let mut specs = options.steps.steps.iter().flatten();
        let is_kernel = specs.all(|spec| spec.class == Class::Tracepoint);
        let timed = if is_kernel { Timed::Tracepoints } else { Timed::Probes };
        Self { layout, groups: GroupColumns::new(fields, &TAKEN), timed, top, emphasized }
    }

    pub(super) fn shown<'a>(&self, report: &'a Report) -> &'a [Line] {
        &report.lines[..report.lines.len().min(self.top.unwrap_or(usize::MAX))]
    }

    /// The keys that together name a row in JSON.
    pub(crate) fn naming_keys(&self) -> Vec<String> {
        ["start", "end"].map(str::to_owned).into_iter().chain(self.groups.keys()).collect()
    }

    /// The name of the row at position `at`, safe on a terminal.
    pub(super) fn row_name(&self, report: &Report, at: usize) -> String {
        let Line { start, end, group, .. } = &report.lines[at];
        format!("{} => {}{}", safe(start), safe(end), self.groups.describe(group, at))
    }

    pub(super) fn table(&self, cx: &Context, lines: &[Line], period: Option<&Period>) -> Table {
        let Layout { thresholds, states, .. } = self.layout;
        let mut columns: Vec<Column> = period::columns(period).collect();
        columns.extend([Column::link(), Column::data("start"), Column::data("end")]);
        columns.extend(self.groups.columns());
        columns.extend(latency::columns(thresholds));
        let state_column = |name: &str| Column::new(format!("{name}_ns"), name);
        columns.extend(States::NAMES.into_iter().filter(|_| states).map(state_column));
        let mut table = Table::new(columns);
        for (at, line) in lines.iter().enumerate() {
            let mut cells: Vec<Cell> = period::cells(period).collect();
            let link = format!("{} => {}", line.start, line.end);
            cells.extend([link, line.start.clone(), line.end.clone()].map(Cell::Text));
            cells.extend(self.groups.cells(cx, &line.group, at));
            cells.extend(latency::cells(&line.figures, thresholds));
            cells.extend(line.states.times().into_iter().filter(|_| states).map(Cell::Time));
            table.push(cells);
        }
        for title in &self.emphasized {
            table.emphasize(title);
        }
        self.timed.flag_rows(&mut table, "p50", cx.quality());
        flag_trapped(&mut table, cx, lines);
        table
    }

    /// Such as `and 3 more rows`, for whatever a table of `shown` rows leaves out.
    pub(super) fn omissions(report: &Report, shown: usize) -> Vec<String> {
        let mut lines = Vec::new();
        if report.lines.len() > shown {
            lines.push(format!("and {}", count((report.lines.len() - shown) as u64, "more row")));
        }
        if report.unpaired_starts + report.unpaired_ends > 0 {
            let starts = count(report.unpaired_starts, "start");
            lines.push(format!("unpaired: {starts}, {}", count(report.unpaired_ends, "end")));
        }
        lines
    }

    pub(crate) fn write_text(
        &self,
        out: &mut dyn Write,
        width: Option<usize>,
        cx: &Context,
        report: &Report,
        comparison: &Comparison<'_>,
    ) -> io::Result<()> {
        let shown = self.shown(report);
        self.table(cx, shown, None).write_fitted(out, width)?;
        for line in Self::omissions(report, shown.len()) {
            writeln!(out, "{line}")?;
        }
        for (at, table) in comparison.tables().take_while(|(at, _)| *at < shown.len()) {
            writeln!(out, "\n{}", self.row_name(report, at))?;
            table.write_fitted(out, width)?;
        }
        for (at, line) in shown.iter().enumerate().filter(|(_, line)| !line.histogram.is_empty()) {
            writeln!(out, "\n{}", self.row_name(report, at))?;
            latency::write_histogram(out, &line.histogram)?;
        }
        if let Some(breakdown) = &report.breakdown {
            breakdown::write_text(out, width, breakdown, self.layout.thresholds)?;
        }
        if self.layout.by.iter().any(|name| name == BY_STACK) {
            return stack::write_numbered(
                out,
                shown.iter().map(|line| group::stack_of(&line.group)),
            );
        }
        write_stack_times(out, report.stacks.as_deref().unwrap_or_default(), self.top)
    }

    pub(crate) fn write_csv(
        &self,
        out: &mut dyn Write,
        cx: &Context,
        report: &Report,
        period: Option<&Period>,
        header: bool,
        comparison: &Comparison<'_>,
    ) -> io::Result<()> {
        let mut table = self.table(cx, self.shown(report), period);
        if let Some(matches) = &comparison.matches {
            compare::add_to_table(&mut table, comparison.rows, matches);
        }
        table.write_csv(out, header)
    }

    /// Weighted by time, in nanoseconds. The rows must go by stack.
    pub(crate) fn write_folded(&self, out: &mut dyn Write, report: &Report) -> io::Result<()> {
        let mut folded = Folded::default();
        for line in self.shown(report) {
            let names = self.groups.folded(&line.group, &format!("{} => {}", line.start, line.end));
            folded.add(names, line.figures.summary.map_or(0, |summary| summary.total.0));
        }
        folded.write(out)
    }

    /// The `rows` of a JSON report.
    pub(crate) fn json_rows(&self, cx: &Context, lines: &[Line]) -> Vec<Json> {
        let Json::Array(mut rows) = self.table(cx, lines, None).json() else { return Vec::new() };
        for (row, line) in rows.iter_mut().zip(lines) {
            if self.layout.histograms {
                row["histogram"] = latency::histogram_json(&line.histogram);
            }
            let bounds = ESTIMATES.iter().zip(line.intervals.0);
            let intervals =
                bounds.filter_map(|(name, it)| Some((format!("{name}_ns"), json!(it?))));
            row["intervals"] = intervals.collect::<Map<String, Json>>().into();
        }
        rows
    }

    /// A line for each finding of each rule, safe on a terminal.
    pub(crate) fn verdicts(&self, report: &Report, comparison: &Comparison<'_>) -> Vec<String> {
        let name = |row: usize| self.row_name(report, row);
        comparison.judgements.iter().flat_map(|judgement| gate::lines(judgement, &name)).collect()
    }

    /// The keys that follow those of the quality.
    fn json(
        &self,
        cx: &Context,
        report: &Report,
        comparison: &Comparison<'_>,
    ) -> Vec<(&'static str, Json)> {
        let mut rows = self.json_rows(cx, self.shown(report));
        for (row, old) in rows.iter_mut().zip(comparison.matches.iter().flatten()) {
            compare::add_to_json(row, *old);
        }
        let omitted = report.lines.len() - rows.len();
        let mut keys = vec![
            ("unpaired_starts", json!(report.unpaired_starts)),
            ("unpaired_ends", json!(report.unpaired_ends)),
            ("rows", rows.into()),
        ];
        keys.extend((omitted > 0).then(|| ("rows_omitted", json!(omitted))));
        keys.extend(self.timed.json(cx.quality()));
        keys.extend(report.breakdown.as_ref().map(|it| ("breakdown", breakdown::json(it))));
        let stacks = report.stacks.as_ref();
        keys.extend(stacks.map(|times| ("stacks", times.iter().map(stack_time_json).collect())));
        if !comparison.judgements.is_empty() {
            keys.push(("rules", comparison.judgements.iter().map(gate::json).collect()));
        }
        keys
    }

    /// The JSON report of the whole run. It has `outliers` only where they are listed.
    pub(crate) fn write_json(
        &self,
        out: &mut dyn Write,
        cx: &mut Context,
        report: &Report,
        comparison: &Comparison<'_>,
        outliers: Option<&mut Listed>,
    ) -> io::Result<()> {
        let mut keys = self.json(cx, report, comparison);
        keys.extend(outliers.into_iter().flat_map(|it| it.take(OUTLIER_KEYS, &mut cx.quality)));
        super::report::write(out, cx.quality(), keys)
    }

    /// As [`Self::write_json`], for one period.
    pub(crate) fn write_period_json(
        &self,
        out: &mut dyn Write,
        cx: &Context,
        report: &Report,
        period: &Period,
        outliers: Option<&mut Listed>,
    ) -> io::Result<()> {
        let mut quality = period::quality(period, cx.quality());
        let mut keys = period::json(period);
        keys.extend(self.json(cx, report, &Comparison::default()));
        keys.extend(outliers.into_iter().flat_map(|it| it.take(OUTLIER_KEYS, &mut quality)));
        super::report::write(out, &quality, keys)
    }
}

/// Marks the rows with an event that stopped its thread, where the back end's other hits do not.
fn flag_trapped(table: &mut Table, cx: &Context, lines: &[Line]) {
    if cx.quality.trapped.is_empty() {
        return;
    }
    // One alias may stand for thousands of events, in a set that thousands of rows share.
    let mut has_trap = HashMap::default();
    for events in lines.iter().flat_map(|line| &line.events) {
        let is_any_trapped = || events.iter().any(|name| is_trapped(cx.quality(), name));
        has_trap.entry(Rc::as_ptr(events)).or_insert_with(is_any_trapped);
    }
    let is_distorted = |line: &Line| line.events.iter().any(|it| has_trap[&Rc::as_ptr(it)]);
    table.append(Column::data("distorted"), lines.iter().map(is_distorted).map(Cell::Flag));
    if lines.iter().any(is_distorted) {
        let mark = |line| Cell::Text(if is_distorted(line) { "*" } else { "" }.to_owned());
        table.append(Column::text(""), lines.iter().map(mark));
        table.add_footnote("* distorted: some hits of its events stopped their thread".to_owned());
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
