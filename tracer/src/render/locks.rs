//! Renders the report of `sdt-trace locks`.

use std::io::{self, Write};

use serde_json::json;

use super::fit::Importance;
use super::folded::Folded;
use super::overhead::{self, HitCosts};
use super::syscalls::{optional, unfinished_cells, unfinished_columns};
use super::table::{Cell, Column, Table};
use super::top_rows;
use super::{report, stack};
use crate::analysis::locks::Report;
use crate::event::Quality;
use crate::text;
use crate::units::Nanos;

pub(crate) fn table(found: &Report, costs: Option<&HitCosts>) -> Table {
    let mut columns = vec![
        Column::new("name", "lock"),
        Column::new("address", "address"),
        Column::new("pid", "pid").importance(Importance::Minor(4)),
        Column::new("comm", "comm").importance(Importance::Major(0)),
    ];
    if found.by_stack {
        columns.extend(stack::columns());
    }
    columns.push(Column::new("contended", "contended"));
    columns.extend(["total", "avg", "min", "max"].map(Column::time));
    columns.extend(unfinished_columns(found.rows.iter().map(|row| row.unfinished)));
    let mut table = Table::new(columns);
    table.emphasize("total");
    for (at, row) in found.rows.iter().enumerate() {
        let mut cells = vec![
            optional(row.name.as_deref()),
            Cell::Custom(row.address.to_string(), row.address.0.into()),
            Cell::Count(row.pid.into()),
            optional(row.comm.as_deref()),
        ];
        cells.extend(row.stack.iter().flat_map(|it| stack::cells(it, at + 1)));
        cells.push(Cell::Count(row.waits.map_or(0, |waits| waits.calls)));
        cells.extend(match row.waits {
            Some(waits) => [waits.total, waits.avg, waits.min, waits.max].map(Cell::Time),
            None => [Cell::Time(Nanos(0)), Cell::Empty, Cell::Empty, Cell::Empty],
        });
        cells.extend(unfinished_cells(row.unfinished));
        table.push(cells);
    }
    let means = found.rows.iter().map(|row| row.waits.map(|waits| waits.avg));
    overhead::flag_single_hits(&mut table, "avg", means, costs, found.by_stack);
    table
}

pub(crate) fn write_text(
    out: &mut dyn Write,
    width: Option<usize>,
    costs: Option<&HitCosts>,
    found: &Report,
) -> io::Result<()> {
    if found.rows.is_empty() {
        writeln!(out, "no wait for a lock was seen")?;
    } else {
        let mut table = table(found, costs);
        if width.is_some() {
            top_rows::keep_first(&mut table);
        }
        table.write_fitted(out, width)?;
    }
    if found.joins > 0 {
        writeln!(out, "left out: {} for a thread to end", text::count(found.joins, "wait"))?;
    }
    let shown = if width.is_some() { top_rows::TERMINAL_ROWS } else { usize::MAX };
    stack::write_numbered(out, found.rows.iter().take(shown).map(|row| row.stack.as_deref()))
}

pub(crate) fn write_json(
    out: &mut dyn Write,
    quality: &Quality,
    costs: Option<&HitCosts>,
    found: &Report,
) -> io::Result<()> {
    let keys = [("rows", table(found, costs).json()), ("joins", json!(found.joins))];
    report::write(out, quality, keys.into_iter().chain(overhead::json(costs)))
}

/// Writes folded stacks with the lock as the leaf frame, weighted by wait time in nanoseconds.
pub(crate) fn write_folded(out: &mut dyn Write, found: &Report) -> io::Result<()> {
    let mut folded = Folded::default();
    for row in &found.rows {
        let callers = row.stack.iter().flat_map(|it| stack::labels(it).rev());
        let lock = row.name.clone().unwrap_or_else(|| row.address.to_string());
        let ended = row.waits.map_or(Nanos(0), |waits| waits.total);
        folded.add(callers.chain([lock]), ended.plus(row.unfinished.total).0);
    }
    folded.write(out)
}
