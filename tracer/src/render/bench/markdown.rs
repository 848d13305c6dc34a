//! The report of `bench` as Markdown, for a comment on a pull request.
//!
//! Text from the user or the traced program goes in code spans. Backslash escapes would not do,
//! because GitHub removes them before it looks for mentions and links.

use std::io::{self, Write};

use super::view::View;
use crate::render::fit::shorten;
use crate::render::gate::word;
use crate::render::table::Table;
use crate::text::{count, safe};

/// These limits keep the report within the 65,536 characters that a GitHub comment can hold.
const MAX_TABLES: usize = 30;
const MAX_TEXT: usize = 400;

pub(crate) fn write(out: &mut dyn Write, view: &View<'_>) -> io::Result<()> {
    let verdicts = view.verdicts();
    match verdicts.iter().map(|(verdict, _)| *verdict).max() {
        Some(verdict) => writeln!(out, "### Benchmark: {}\n", word(verdict))?,
        None => writeln!(out, "### Benchmark\n")?,
    }
    for line in verdicts.into_iter().map(|(_, line)| line).chain(view.quality.remarks()) {
        writeln!(out, "- {}", code(&line))?;
    }
    for (label, command) in view.legend().filter(|(label, command)| label != command) {
        writeln!(out, "- {} is {}", code(label), code(&command))?;
    }
    writeln!(out, "\n{}.", view.facts().join("; "))?;
    let rounds = view.estimator.rounds;
    let shown = view.worst_rows(MAX_TABLES / rounds.judged().len());
    for (name, row) in &shown {
        writeln!(out, "\n#### {}", code(&name.to_string()))?;
        for command in rounds.judged() {
            write_table(out, &view.table(row, command))?;
            writeln!(out, "\n{}", view.sentences(row, command, code).join(" "))?;
        }
    }
    if rounds.rows.len() > shown.len() {
        let more = count((rounds.rows.len() - shown.len()) as u64, "more row");
        writeln!(out, "\nand {more}, which JSON has")?;
    }
    Ok(())
}

/// Writes a Markdown table. It escapes only the titles, since no other cell holds the user's text.
fn write_table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let columns = table.text_columns();
    let title = |text: &str| if text.is_empty() { String::new() } else { code(text) };
    let titles = columns.iter().map(|it| title(&it.cells[0]).replace('|', "\\|"));
    writeln!(out, "\n| {} |", Vec::from_iter(titles).join(" | "))?;
    writeln!(out, "|---|{}", "--:|".repeat(columns.len() - 1))?;
    for line in 1..columns[0].cells.len() {
        let cells = columns.iter().map(|it| &*it.cells[line]);
        writeln!(out, "| {} |", Vec::from_iter(cells).join(" | "))?;
    }
    Ok(())
}

fn code(text: &str) -> String {
    let text = shorten(&safe(text), MAX_TEXT);
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest + 1);
    let space = if longest > 0 { " " } else { "" };
    format!("{fence}{space}{text}{space}{fence}")
}
