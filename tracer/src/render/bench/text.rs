//! The report of `bench` as text, for a terminal.

use std::io::{self, Write};

use super::view::View;
use crate::text::{count, safe};

/// The most benchmark rows to show on a terminal. It is low because each prints as a whole table.
const TERMINAL_ROWS: usize = 10;

pub(crate) fn write(out: &mut dyn Write, view: &View<'_>, width: Option<usize>) -> io::Result<()> {
    for (label, command) in view.legend().filter(|(label, command)| label != command) {
        writeln!(out, "{}: {}", safe(label), safe(&command))?;
    }
    for fact in view.facts() {
        writeln!(out, "{fact}")?;
    }
    let rounds = view.estimator.rounds;
    let omitted = if width.is_some() { rounds.rows.len().saturating_sub(TERMINAL_ROWS) } else { 0 };
    let shown =
        if omitted > 0 { view.worst_rows(TERMINAL_ROWS) } else { rounds.rows.iter().collect() };
    for (name, row) in shown {
        for command in rounds.judged() {
            writeln!(out, "\n{}", safe(&name.to_string()))?;
            view.table(row, command).write_fitted(out, width)?;
            for sentence in view.sentences(row, command, |label| safe(label).into_owned()) {
                writeln!(out, "{sentence}")?;
            }
        }
    }
    if omitted > 0 {
        writeln!(out, "\nand {}, which a file or a pipe gets", count(omitted as u64, "more row"))?;
    }
    Ok(())
}
