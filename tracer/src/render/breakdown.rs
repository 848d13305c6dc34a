//! Renders `--breakdown`, which shows where the slow spans spent their time.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::fit::Importance;
use super::table::{Cell, Column, Table};
use crate::analysis::delay::{Breakdown, Part, PartKind};
use crate::analysis::latency::Thresholds;
use crate::text::count;
use crate::units::Nanos;

/// The text report shows at most this many parts of each `PartKind`, and none below `MIN_PERCENT`.
const MAX_OF_KIND: usize = 5;
const MIN_PERCENT: f64 = 0.5;

fn percent(time: Nanos, breakdown: &Breakdown) -> f64 {
    100.0 * time.0 as f64 / breakdown.total.0.max(1) as f64
}

fn table<'a>(breakdown: &Breakdown, parts: impl Iterator<Item = &'a Part>) -> Table {
    let mut table = Table::new([
        Column::new("kind", "kind"),
        Column::new("name", "name"),
        Column::new("percent", "share"),
        Column::new("self_percent", "self"),
        Column::new("total_ns", "time"),
        Column::data("self_ns"),
        Column::new("calls", "calls").importance(Importance::Minor(0)),
    ]);
    for part in parts {
        let kind = match part.kind {
            PartKind::Marker => "marker",
            PartKind::Syscall => "syscall",
            PartKind::State => "state",
        };
        table.push([
            Cell::Text(kind.to_owned()),
            Cell::Text(part.name.clone()),
            Cell::Percent(percent(part.total, breakdown)),
            part.self_time.map_or(Cell::Empty, |time| Cell::Percent(percent(time, breakdown))),
            Cell::Time(part.total),
            part.self_time.map_or(Cell::Empty, Cell::Time),
            part.calls.map_or(Cell::Empty, Cell::Count),
        ]);
    }
    table
}

pub(super) fn for_page(breakdown: &Breakdown, most: usize) -> Table {
    let kinds = breakdown.parts.chunk_by(|one, other| one.kind == other.kind);
    let shown: Vec<&Part> = kinds.flat_map(|parts| parts.iter().take(most)).collect();
    let omitted = breakdown.parts.len() - shown.len();
    let mut table = table(breakdown, shown.into_iter());
    if omitted > 0 {
        table.add_footnote(format!("and {}", count(omitted as u64, "smaller part")));
    }
    table
}

fn main_parts(breakdown: &Breakdown) -> Table {
    let kinds = breakdown.parts.chunk_by(|one, other| one.kind == other.kind);
    let is_shown = |part: &&Part| percent(part.total, breakdown) >= MIN_PERCENT;
    let shown: Vec<&Part> =
        kinds.flat_map(|parts| parts.iter().filter(is_shown).take(MAX_OF_KIND)).collect();
    let omitted = breakdown.parts.len() - shown.len();
    let mut table = table(breakdown, shown.into_iter());
    if omitted > 0 {
        table
            .add_footnote(format!("and {}, which JSON has", count(omitted as u64, "smaller part")));
    }
    table
}

pub(super) fn heading(breakdown: &Breakdown, thresholds: Thresholds) -> String {
    let spans = count(breakdown.spans, "span");
    let which = match (thresholds.than, thresholds.lower) {
        (Some(than), Some(lower)) => format!(" over {than} or under {lower}"),
        (Some(than), None) => format!(" over {than}"),
        (None, Some(lower)) => format!(" under {lower}"),
        (None, None) => String::new(),
    };
    format!("{spans}{which} took {}", breakdown.total)
}

pub(super) fn write_text(
    out: &mut dyn Write,
    width: Option<usize>,
    breakdown: &Breakdown,
    thresholds: Thresholds,
) -> io::Result<()> {
    if breakdown.spans == 0 {
        return writeln!(out, "\nthere is no slow span to break down");
    }
    writeln!(out, "\n{}, of which:", heading(breakdown, thresholds))?;
    main_parts(breakdown).write_fitted(out, width)
}

pub(super) fn json(breakdown: &Breakdown) -> Json {
    let parts = table(breakdown, breakdown.parts.iter()).json();
    json!({ "spans": breakdown.spans, "total_ns": breakdown.total, "parts": parts })
}
