//! The rows of `delay` beside those of a baseline.

use serde_json::{Map, Value as Json, json};

use super::fit::Importance;
use super::table::{Cell, Column, Table};
use crate::analysis::compare::Change;
use crate::units::Nanos;

/// The figures that are compared, with their keys in a row. The last three need `--states`.
const FIGURES: [(&str, &str); 11] = [
    ("calls", "calls"),
    ("total", "total_ns"),
    ("avg", "avg_ns"),
    ("p50", "p50_ns"),
    ("p95", "p95_ns"),
    ("p99", "p99_ns"),
    ("p999", "p999_ns"),
    ("max", "max_ns"),
    ("running", "running_ns"),
    ("runnable", "runnable_ns"),
    ("blocked", "blocked_ns"),
];

/// Such as `+12.5%`.
pub(super) fn signed(percent: f64) -> String {
    if percent.is_finite() { format!("{percent:+.1}%") } else { "from 0".to_owned() }
}

/// Such as `+3.0% to +21.4%`.
pub(super) fn range([low, high]: [f64; 2]) -> String {
    format!("{} to {}", signed(low), signed(high))
}

fn changes(old: &Json, new: &Json) -> impl Iterator<Item = (&'static str, &'static str, Change)> {
    FIGURES.into_iter().filter_map(|(name, key)| Some((name, key, Change::of(old, new, key)?)))
}

/// A line for each figure of one row.
pub(super) fn table(old: &Json, new: &Json) -> Table {
    let titles = ["", "baseline", "this run", "change"].map(Column::text);
    let rest = [Column::text("95% interval"), Column::text("").importance(Importance::Minor(0))];
    let mut table = Table::new(titles.into_iter().chain(rest));
    for (name, key, change) in changes(old, new) {
        let cell = |value: f64| match key {
            "calls" => Cell::Count(value as u64),
            _ => Cell::Time(Nanos(value as u64)),
        };
        let verdict = match change.is_noise() {
            Some(false) if change.new > change.old => "slower",
            Some(false) => "faster",
            Some(true) | None => "",
        };
        table.push([
            Cell::Text(name.to_owned()),
            cell(change.old),
            cell(change.new),
            Cell::Number(signed(change.percent()), Json::Null),
            change.interval.map_or(Cell::Empty, |it| Cell::Number(range(it), Json::Null)),
            Cell::Text(verdict.to_owned()),
        ]);
    }
    table
}

/// Adds `baseline` and `change` to a row of a JSON report.
pub(super) fn add_to_json(row: &mut Json, old: Option<&Json>) {
    let change = old.map(|old| {
        let entry = |(name, _, change): (&str, &str, Change)| {
            let object = json!({ "percent": change.percent(), "interval": change.interval });
            (name.to_owned(), object)
        };
        changes(old, row).map(entry).collect::<Map<String, Json>>()
    });
    row["baseline"] = json!(old);
    row["change"] = json!(change);
}

/// Adds the columns that CSV has for a baseline.
pub(super) fn add_to_table(table: &mut Table, rows: &[Json], matches: &[Option<&Json>]) {
    type Read = fn(Change) -> Option<f64>;
    for (name, key) in
        FIGURES.into_iter().filter(|(_, key)| rows.iter().any(|row| row.get(key).is_some()))
    {
        let pairs = || rows.iter().zip(matches);
        let changes: Vec<Option<Change>> =
            pairs().map(|(new, old)| Change::of((*old)?, new, key)).collect();
        let old = pairs().map(|(_, old)| old.and_then(|old| old[key].as_u64()));
        table.append(
            Column::data(format!("baseline_{key}")),
            old.map(|it| it.map_or(Cell::Empty, Cell::Count)),
        );
        let parts: [(&str, Read); 3] = [
            ("change", |change| Some(change.percent())),
            ("change_low", |change| Some(change.interval?[0])),
            ("change_high", |change| Some(change.interval?[1])),
        ];
        for (part, read) in parts {
            let cells =
                changes.iter().map(|it| it.and_then(read).map_or(Cell::Empty, Cell::Percent));
            table.append(Column::data(format!("{name}_{part}_percent")), cells);
        }
    }
}
