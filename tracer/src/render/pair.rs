//! Renders the report of `sdt-trace pair`.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::outlier::hit_json;
use super::report::{self, Listed};
use super::script;
use super::table::{Cell, Column, Table};
use crate::analysis::pair::Orphan;
use crate::event::{Context, Quality};
use crate::pairing::Counts;
use crate::pairing::chain::Steps;

pub(crate) fn table(steps: &Steps, counts: &[Counts]) -> Table {
    let mut table = Table::new([
        Column::link(),
        Column::data("start"),
        Column::data("end"),
        Column::new("starts", "starts"),
        Column::new("paired", "paired"),
        Column::new("unpaired_starts", "unpaired starts"),
        Column::new("unpaired_ends", "unpaired ends"),
    ]);
    for (link, counts) in counts.iter().enumerate() {
        let [start, end] = steps.names(link);
        let names = [format!("{start} => {end}"), start, end].map(Cell::Text);
        let counts = [counts.starts, counts.paired, counts.unpaired_starts, counts.unpaired_ends];
        table.push(names.into_iter().chain(counts.map(Cell::Count)));
    }
    table
}

fn side(orphan: &Orphan) -> &'static str {
    if orphan.is_start { "start" } else { "end" }
}

pub(crate) fn write_orphan(out: &mut dyn Write, cx: &Context, orphan: &Orphan) -> io::Result<()> {
    let hit = script::hit_line(cx, &orphan.hit.binding, &orphan.hit.event);
    writeln!(out, "{hit}  unpaired {}: {}", side(orphan), orphan.why)
}

pub(crate) fn write_json(
    out: &mut dyn Write,
    quality: &mut Quality,
    table: &Table,
    counts: &[Counts],
    mut orphans: Listed,
) -> io::Result<()> {
    let sum = |count: fn(&Counts) -> u64| json!(counts.iter().map(count).sum::<u64>());
    let keys = [
        ("paired", sum(|link| link.paired)),
        ("unpaired_starts", sum(|link| link.unpaired_starts)),
        ("unpaired_ends", sum(|link| link.unpaired_ends)),
        ("rows", table.json()),
    ];
    let orphans = orphans.take(["unpaired", "unpaired_omitted"], quality);
    report::write(out, quality, keys.into_iter().chain(orphans))
}

pub(crate) fn orphan_json(cx: &Context, orphan: &Orphan) -> Json {
    let mut json = hit_json(cx, &orphan.hit);
    json["row"] = json!(orphan.link);
    json["side"] = json!(side(orphan));
    json["reason"] = json!(orphan.why.code());
    json
}
