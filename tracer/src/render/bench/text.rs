//! The report of `bench` as text, for a terminal.

use std::io::{self, Write};

use super::view::View;
use crate::text::safe;

pub(crate) fn write(out: &mut dyn Write, view: &View<'_>, width: Option<usize>) -> io::Result<()> {
    for (label, command) in view.legend().filter(|(label, command)| label != command) {
        writeln!(out, "{}: {}", safe(label), safe(&command))?;
    }
    for fact in view.facts() {
        writeln!(out, "{fact}")?;
    }
    let rounds = view.estimator.rounds;
    for (name, row) in &rounds.rows {
        for command in rounds.judged() {
            writeln!(out, "\n{}", safe(&name.to_string()))?;
            view.table(row, command).write_fitted(out, width)?;
            for sentence in view.sentences(row, command, |label| safe(label).into_owned()) {
                writeln!(out, "{sentence}")?;
            }
        }
    }
    Ok(())
}
