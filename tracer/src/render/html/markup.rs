//! Shared pieces of HTML, and the functions that escape text and limit its length.

use std::io::{self, Write};

use crate::analysis::histogram::Bucket;
use crate::event::Provenance;
use crate::render::fit::{shorten, shorten_column};
use crate::render::table::{Table, TextColumn};
use crate::text::{count, xml};

const MAX_TEXT: usize = 240;
/// The most characters in a table cell. It is enough to show any string argument read live.
const MAX_CELL: usize = 4_100;

/// A Content Security Policy that lets the page load nothing, in case some text is not escaped.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub(super) fn begin_page(out: &mut dyn Write, title: &str, style: &str) -> io::Result<()> {
    let title = escape(title);
    let common = include_str!("page.css");
    writeln!(
        out,
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
{common}{style}
</style>
</head>
<body>
<h1>{title}</h1>"#
    )
}

pub(super) fn escape(text: &str) -> String {
    escape_within(text, MAX_TEXT)
}

fn escape_within(text: &str, width: usize) -> String {
    escape_shortened(&shorten(text, width), width)
}

/// Escapes text that was already shortened to `width` columns. It also limits the number of
/// characters, because any number of combining marks fit in one column.
fn escape_shortened(text: &str, width: usize) -> String {
    xml(&text.chars().take(2 * width).collect::<String>())
}

pub(super) fn paragraph(out: &mut dyn Write, class: &str, text: &str) -> io::Result<()> {
    writeln!(out, r#"<p class="{class}">{}</p>"#, escape(text))
}

pub(super) fn provenance(out: &mut dyn Write, run: Option<&Provenance>) -> io::Result<()> {
    let Some(run) = run else {
        return paragraph(out, "faint", "The input does not give its command, host or date.");
    };
    let command = escape_within(&run.command, MAX_CELL);
    writeln!(out, "<p><code>{command}</code> {}</p>", escape(&run.host_and_date()))
}

/// Writes a verdict, gap or note. It may quote several values, so it gets a higher length limit.
pub(super) fn remark(out: &mut dyn Write, class: &str, line: &str) -> io::Result<()> {
    writeln!(out, r#"<p class="remark {class}">{}</p>"#, escape_within(line, 4 * MAX_TEXT))
}

pub(super) fn more(out: &mut dyn Write, all: usize, shown: usize, noun: &str) -> io::Result<()> {
    match all.saturating_sub(shown) {
        0 => Ok(()),
        rest => paragraph(out, "faint", &format!("and {}", count(rest as u64, noun))),
    }
}

pub(super) fn table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    let mut columns = table.text_columns();
    for heading in columns.extract_if(.., |column| column.is_heading()) {
        writeln!(out, "<h3>{}</h3>", escape(&heading.cells[1]))?;
    }
    for column in &mut columns {
        column.cells = shorten_column(&column.cells, MAX_CELL);
    }
    writeln!(out, "<table><thead>")?;
    row(out, &columns, 0, "th")?;
    writeln!(out, "</thead><tbody>")?;
    for line in 1..columns.first().map_or(0, |column| column.cells.len()) {
        row(out, &columns, line, "td")?;
    }
    writeln!(out, "</tbody></table>")?;
    table.footnotes().try_for_each(|line| paragraph(out, "faint", line))
}

fn row(out: &mut dyn Write, columns: &[TextColumn], line: usize, tag: &str) -> io::Result<()> {
    /// Text longer than this may wrap, so that the table fits the window.
    const UNWRAPPED: usize = 30;
    write!(out, "<tr>")?;
    for column in columns {
        let cell = &column.cells[line];
        let class = if !column.is_left_aligned {
            ""
        } else if cell.len() > UNWRAPPED {
            r#" class="text long""#
        } else {
            r#" class="text""#
        };
        write!(out, "<{tag}{class}>{}</{tag}>", escape_shortened(cell, MAX_CELL))?;
    }
    writeln!(out, "</tr>")
}

pub(super) fn histogram(out: &mut dyn Write, buckets: &[Bucket]) -> io::Result<()> {
    let most = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(0).max(1);
    for Bucket { min, max, count } in buckets {
        // Give even a bucket with one span a visible bar, since rare slow spans matter most.
        let least = if *count > 0 { 0.5 } else { 0.0 };
        let width = (100.0 * *count as f64 / most as f64).max(least);
        writeln!(
            out,
            r#"<div class="bucket"><span>{min} to {max}</span><i style="width:{width:.1}%"></i><span>{count}</span></div>"#
        )?;
    }
    Ok(())
}
