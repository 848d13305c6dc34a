//! Flags the rows of a latency table that the cost of a hit distorts.

use serde_json::{Value as Json, json};

use super::table::Table;
use crate::units::Nanos;

/// A row is flagged if its typical span is under this many times the cost of a hit.
const FACTOR: u64 = 5;

/// What one hit typically costs the target, under the back end that took the events.
#[derive(Clone, Copy)]
pub(crate) struct HitCost<'a> {
    pub(crate) backend: &'a str,
    pub(crate) time: Nanos,
}

/// Adds a footnote with a hit's cost, and flags rows whose `column` (such as `p50`) is near it.
pub(super) fn flag_rows(table: &mut Table, column: &str, cost: Option<HitCost<'_>>) {
    let Some(HitCost { backend, time: cost }) = cost else { return };
    let times = table.times(&format!("{column}_ns"));
    let is_near = |time: &Option<Nanos>| time.is_some_and(|time| time.0 < FACTOR * cost.0);
    let near: Vec<bool> = times.iter().map(is_near).collect();
    let mut footnote = format!("a hit costs about {cost} under {}", crate::text::safe(backend));
    if table.flag_rows("near_hit_cost", "!", &near) {
        footnote += &format!("; ! marks a {column} under {FACTOR} times that");
    }
    table.add_footnote(footnote);
}

/// The JSON key and value for the cost of a hit, if it is known.
pub(super) fn json(cost: Option<Nanos>) -> Option<(&'static str, Json)> {
    cost.map(|cost| ("hit_cost_ns", json!(cost)))
}
