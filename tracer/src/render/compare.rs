//! Renders the rows of a `delay` report beside the baseline's rows.

use serde_json::{Map, Value as Json, json};

use super::table::{Cell, Column, Table};
use crate::analysis::compare::Change;
use crate::analysis::metric::{Metric, RowMetrics, Unit};
use crate::units::Nanos;

const SHOWN: [Metric; 11] = {
    use Metric::*;
    [Calls, Total, Avg, P50, P95, P99, P999, Max, Running, Runnable, Blocked]
};

/// A row of this run, and the baseline's row of the same name.
pub(crate) struct RowPair<'a> {
    pub(crate) new: &'a RowMetrics,
    pub(crate) old: &'a RowMetrics,
    /// The baseline's row as it was saved. It is copied to the output, and not used to compare.
    pub(crate) old_json: &'a Json,
}

pub(super) fn signed(percent: f64) -> String {
    if percent.is_finite() { format!("{percent:+.1}%") } else { "from 0".to_owned() }
}

fn changes(pair: &RowPair<'_>) -> impl Iterator<Item = (Metric, Change)> {
    SHOWN.into_iter().filter_map(|metric| Some((metric, Change::of(pair.old, pair.new, metric)?)))
}

pub(super) fn table(pair: &RowPair<'_>) -> Table {
    let mut table = Table::new(["", "baseline", "this run", "change"].map(Column::text));
    for (metric, change) in changes(pair) {
        let cell = |value: f64| match metric.unit() {
            Unit::Count => Cell::Count(value as u64),
            _ => Cell::Time(Nanos(value as u64)),
        };
        table.push([
            Cell::Text(metric.name().to_owned()),
            cell(change.old),
            cell(change.new),
            Cell::Number(signed(change.percent()), Json::Null),
        ]);
    }
    table
}

pub(super) fn add_to_json(row: &mut Json, pair: Option<&RowPair<'_>>) {
    let entry = |(metric, change): (Metric, Change)| {
        (metric.name().to_owned(), json!({ "percent": change.percent() }))
    };
    row["baseline"] = json!(pair.map(|pair| pair.old_json));
    row["change"] = json!(pair.map(|pair| changes(pair).map(entry).collect::<Map<_, _>>()));
}

/// Adds each metric's baseline value and percent change, as columns for CSV output.
pub(super) fn add_to_table(table: &mut Table, pairs: &[Option<RowPair<'_>>], has_states: bool) {
    for metric in SHOWN.into_iter().filter(|it| has_states || !Metric::STATES.contains(it)) {
        let key = metric.key();
        let old = pairs.iter().map(|pair| pair.as_ref()?.old_json[&key].as_u64());
        let cells = old.map(|value| value.map_or(Cell::Empty, Cell::Count));
        table.append(Column::data(format!("baseline_{key}")), cells);
        let change = |pair: &RowPair<'_>| Change::of(pair.old, pair.new, metric);
        let changes = pairs.iter().map(|pair| pair.as_ref().and_then(change));
        let cells = changes.map(|it| it.map_or(Cell::Empty, |it| Cell::Percent(it.percent())));
        table.append(Column::data(format!("{}_change_percent", metric.name())), cells);
    }
}
