//! The tables of `syscalls` and `locks`.

use std::io::{self, Write};

use super::event::{thread, timestamp};
use super::latency;
use super::table::{Cell, Column, Table};
use crate::analysis::latency::Thresholds;
use crate::analysis::locks;
use crate::analysis::syscalls::{Row, Unfinished};
use crate::event::Context;
use crate::syscall::{Call, End};
use crate::units::Nanos;

/// A column that text has only if some row needs it.
fn rare(key: &str, title: &str, needed: bool) -> Column {
    if needed { Column::new(key, title) } else { Column::data(key) }
}

fn unfinished_columns(mut rows: impl Iterator<Item = Unfinished>) -> [Column; 2] {
    let needed = rows.any(|unfinished| unfinished.count > 0);
    [rare("unfinished", "unfinished", needed), rare("unfinished_ns", "for", needed)]
}

fn unfinished_cells(unfinished: Unfinished) -> [Cell; 2] {
    let time = if unfinished.count > 0 { Cell::Time(unfinished.total) } else { Cell::Empty };
    [Cell::Count(unfinished.count), time]
}

fn optional(text: Option<&str>) -> Cell {
    text.map_or(Cell::Empty, |text| Cell::Text(text.to_owned()))
}

pub(crate) fn calls(cx: &Context, rows: &[Row], per_thread: bool, thresholds: Thresholds) -> Table {
    let mut columns = Vec::new();
    if per_thread {
        columns.extend([
            Column::data("pid"),
            Column::new("tid", "tid"),
            Column::new("comm", "comm"),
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
        // The first of these counts only the calls that were timed.
        cells.extend(latency::cells(&row.figures, thresholds).into_iter().skip(1));
        cells.extend([Cell::Count(row.tally.errors), Cell::Count(row.tally.untimed)]);
        cells.extend(unfinished_cells(row.tally.unfinished));
        table.push(cells);
    }
    table
}

/// A call that ran for `span`, on a line like that of `delay`'s outliers.
pub(crate) fn write_outlier(
    out: &mut dyn Write,
    cx: &Context,
    call: &Call,
    end: End,
    span: Nanos,
) -> io::Result<()> {
    let (time, thread) = (timestamp(end.time.since(span)), thread(cx, call.tid));
    let took = if end.result.is_ok() { "took" } else { "at least" };
    writeln!(out, "{time} {thread} {took} {span}: {}", call.with_result(end))
}

pub(crate) fn locks(rows: &[locks::Row]) -> Table {
    let named = [("name", "lock"), ("address", "address"), ("pid", "pid"), ("comm", "comm")];
    let times = ["total", "avg", "min", "max"].map(|name| Column::new(format!("{name}_ns"), name));
    let mut table = Table::new(
        (named.into_iter().map(|(key, title)| Column::new(key, title)))
            .chain([Column::new("contended", "contended")])
            .chain(times)
            .chain(unfinished_columns(rows.iter().map(|row| row.unfinished))),
    );
    for row in rows {
        let mut cells = vec![
            optional(row.name.as_deref()),
            Cell::Custom(row.address.to_string(), row.address.0.into()),
            Cell::Count(row.pid.into()),
            optional(row.comm.as_deref()),
            Cell::Count(row.waits.map_or(0, |waits| waits.calls)),
        ];
        cells.extend(match row.waits {
            Some(waits) => [waits.total, waits.avg, waits.min, waits.max].map(Cell::Time),
            None => [Cell::Time(Nanos(0)), Cell::Empty, Cell::Empty, Cell::Empty],
        });
        cells.extend(unfinished_cells(row.unfinished));
        table.push(cells);
    }
    table
}
