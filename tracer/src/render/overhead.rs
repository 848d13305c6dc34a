//! What a hit costs, and which rows of a latency table that cost distorts.

use serde_json::{Value as Json, json};

use super::table::{Cell, Column, Table};
use crate::capture::capabilities;
use crate::event::Quality;
use crate::units::Nanos;

/// A row is flagged if its typical span is under this many times the cost of a hit.
const FACTOR: u64 = 5;
/// The typical cost of a kernel tracepoint under perf. Unlike a uprobe, it takes no trap.
const TRACEPOINT_COST: Nanos = Nanos(300);

/// The events that a report times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timed {
    /// Markers or functions.
    Probes,
    /// Only kernel tracepoints, such as those of system calls.
    Tracepoints,
}

impl Timed {
    /// `None` where the back end is not known, as for perf.data and JSON Lines.
    fn cost(self, quality: &Quality) -> Option<(&str, Nanos)> {
        let backend = quality.backend.as_deref()?;
        let cost = match self {
            // Any back end is as slow as ptrace while it stops the program at each hit.
            _ if quality.distorted => capabilities("ptrace")?.hit_cost,
            Self::Tracepoints => TRACEPOINT_COST,
            Self::Probes => capabilities(backend)?.hit_cost,
        };
        Some((backend, cost))
    }

    /// Gives the cost under `table`, and flags each row whose `column`, such as `p50`, is near it.
    pub(super) fn flag_rows(self, table: &mut Table, column: &str, quality: &Quality) {
        let Some((backend, cost)) = self.cost(quality) else { return };
        let times = table.times(&format!("{column}_ns"));
        let is_near = |time: &Option<Nanos>| time.is_some_and(|time| time.0 < FACTOR * cost.0);
        table.append(Column::data("near_hit_cost"), times.iter().map(is_near).map(Cell::Flag));
        let mut footnote = format!("a hit costs about {cost} under {}", crate::text::safe(backend));
        if times.iter().any(is_near) {
            let mark = |time| Cell::Text(if is_near(time) { "!" } else { "" }.to_owned());
            table.append(Column::text(""), times.iter().map(mark));
            footnote += &format!("; ! marks a {column} under {FACTOR} times that");
        }
        table.add_footnote(footnote);
    }

    /// The key of a JSON report that gives the cost.
    pub(super) fn json(self, quality: &Quality) -> Option<(&'static str, Json)> {
        self.cost(quality).map(|(_, cost)| ("hit_cost_ns", json!(cost)))
    }
}
