//! The headings, columns and JSON keys that all `--interval` tables share.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::table::{Cell, Column};
use crate::analysis::period::Period;
use crate::event::Quality;
use crate::text::count;

pub(crate) fn write_heading(out: &mut dyn Write, period: &Period) -> io::Result<()> {
    let [from, until] = [period.from, period.until].map(|time| time.since(period.origin));
    let warning = match (period.lost, period.has_gaps) {
        (0, false) => String::new(),
        (0, true) => " (incomplete)".to_owned(),
        (lost, _) => format!(" (incomplete: lost {})", count(lost, "event")),
    };
    writeln!(out, "--- {from} to {until}{warning}")
}

pub(super) fn columns(period: Option<&Period>) -> impl Iterator<Item = Column> {
    period.into_iter().flat_map(|_| ["from_ns", "to_ns", "complete"]).map(Column::data)
}

pub(super) fn cells(period: Option<&Period>) -> impl Iterator<Item = Cell> {
    period.into_iter().flat_map(|period| {
        [Cell::Time(period.from), Cell::Time(period.until), Cell::Flag(!period.has_gaps)]
    })
}

/// The `Quality` for a period's report. It has only that period's losses, not the whole run's.
pub(crate) fn quality(period: &Period, of_run: &Quality) -> Quality {
    let mut quality = Quality {
        backend: of_run.backend.clone(),
        distorted: of_run.distorted,
        lost: period.lost,
        ..Quality::default()
    };
    if period.has_gaps && period.lost == 0 {
        quality.gap("events were lost or starts dropped in this period");
    }
    quality
}

pub(super) fn json(period: &Period) -> Vec<(&'static str, Json)> {
    vec![("from_ns", json!(period.from)), ("to_ns", json!(period.until))]
}
