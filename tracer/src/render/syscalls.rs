//! Formats the `syscalls` command's table, and individual system calls.

use std::io::{self, Write};

use serde_json::{Value as Json, json};
use syscalls::Errno;

use super::event::{thread, timestamp};
use super::fit::Importance;
use super::latency;
use super::overhead::{self, HitCosts};
use super::report::{self, Listed};
use super::table::{Cell, Column, Table};
use crate::analysis::latency::Thresholds;
use crate::analysis::syscalls::{Row, Unfinished};
use crate::event::{Context, Quality, Value};
use crate::syscall::{Call, End, Form};
use crate::units::Nanos;

/// A column that is always in CSV and JSON, but in text only if `needed`.
fn rare(key: &str, title: &str, needed: bool) -> Column {
    if needed {
        Column::new(key, title).importance(Importance::Major(3))
    } else {
        Column::data(key)
    }
}

pub(super) fn unfinished_columns(mut rows: impl Iterator<Item = Unfinished>) -> [Column; 2] {
    let needed = rows.any(|unfinished| unfinished.count > 0);
    [rare("unfinished", "unfinished", needed), rare("unfinished_ns", "for", needed)]
}

pub(super) fn unfinished_cells(unfinished: Unfinished) -> [Cell; 2] {
    let time = if unfinished.count > 0 { Cell::Time(unfinished.total) } else { Cell::Empty };
    [Cell::Count(unfinished.count), time]
}

pub(super) fn optional(text: Option<&str>) -> Cell {
    text.map_or(Cell::Empty, |text| Cell::Text(text.to_owned()))
}

pub(crate) fn calls(
    cx: &Context,
    rows: &[Row],
    per_thread: bool,
    thresholds: Thresholds,
    costs: Option<&HitCosts>,
) -> Table {
    let mut columns = Vec::new();
    if per_thread {
        columns.extend([
            Column::data("pid"),
            Column::new("tid", "tid"),
            Column::new("comm", "comm").importance(Importance::Major(0)),
        ]);
    }
    columns.push(Column::new("name", "syscall"));
    columns.extend(latency::columns(thresholds));
    columns.push(Column::new("errors", "errors"));
    columns.push(rare("untimed", "untimed", rows.iter().any(|row| row.tally.untimed > 0)));
    columns.extend(unfinished_columns(rows.iter().map(|row| row.tally.unfinished)));
    let mut table = Table::new(columns);
    for row in rows {
        let mut cells = Vec::new();
        if let Some((pid, tid)) = row.thread {
            cells.extend([
                Cell::Count(pid.into()),
                Cell::Count(tid.into()),
                optional(cx.comm(tid)),
            ]);
        }
        cells.extend([Cell::Text(row.number.name().into_owned()), Cell::Count(row.calls())]);
        // Skip the first latency cell, a count of timed calls: we added a count of all calls above.
        cells.extend(latency::cells(&row.figures, thresholds).into_iter().skip(1));
        cells.extend([Cell::Count(row.tally.errors), Cell::Count(row.tally.untimed)]);
        cells.extend(unfinished_cells(row.tally.unfinished));
        table.push(cells);
    }
    let medians = rows.iter().map(|row| row.figures.summary.map(|summary| summary.p50));
    overhead::flag_single_hits(&mut table, "p50", medians, costs, false);
    table
}

/// Writes a call that ran for `span`, in the same form as an outlier of `delay`.
pub(crate) fn write_outlier(
    out: &mut dyn Write,
    cx: &Context,
    call: &Call,
    end: End,
    span: Nanos,
) -> io::Result<()> {
    let time = timestamp(end.time.since(span));
    let thread = thread(cx, call.tid);
    let took = if end.result.is_ok() { "took" } else { "at least" };
    writeln!(out, "{time} {thread} {took} {span}: {}", call.with_result(end))
}

/// A system call as JSON. Every report uses this form.
pub(crate) fn call_json(call: &Call, end: End) -> Json {
    let arg = |(at, name, form): (usize, &str, Form)| {
        let value = match (call.text(at, form), call.args[at]) {
            (Some(text), _) => json!(text),
            (None, Some(bits)) => json!(form.number(bits)),
            (None, None) => json!(Value::Unreadable("the source does not give it")),
        };
        (name.to_owned(), value)
    };
    json!({
        "time": call.entered.unwrap_or(end.time),
        "syscall": call.number.name(),
        "pid": call.pid,
        "tid": call.tid,
        "args": call.entered.map(|_| call.parameters().map(arg).collect::<Json>()),
        "duration_ns": call.span(end),
        "return": end.result.ok(),
        "error": end.error().and_then(|code| Errno::new(code).name()),
        "text": call.with_result(end),
    })
}

pub(crate) fn call_line(cx: &Context, call: &Call, end: End) -> Json {
    let mut line = call_json(call, end);
    line["comm"] = json!(cx.comm(call.tid));
    if cx.quality().distorted {
        line["distorted"] = json!(true);
    }
    line
}

/// Writes the JSON report of `syscalls`. It has an `outliers` key only if a threshold is set.
pub(crate) fn write_calls_json(
    out: &mut dyn Write,
    quality: &mut Quality,
    table: &Table,
    costs: Option<&HitCosts>,
    outliers: Option<Listed>,
) -> io::Result<()> {
    let mut keys = vec![("rows", table.json())];
    keys.extend(overhead::json(costs));
    if let Some(mut outliers) = outliers {
        keys.extend(outliers.take(["outliers", "outliers_omitted"], quality));
    }
    report::write(out, quality, keys)
}
