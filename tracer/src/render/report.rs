//! What every JSON report has in common.

use std::io::{self, Write};

use serde_json::{Value as Json, json};

use super::json::write_json;
use crate::event::{Quality, Status};

pub(super) fn write<K: Into<String>>(
    out: &mut dyn Write,
    quality: &Quality,
    keys: impl IntoIterator<Item = (K, Json)>,
) -> io::Result<()> {
    let mut report = quality_keys(quality);
    for (key, value) in keys {
        report[key.into()] = value;
    }
    write_json(out, &report)
}

pub(super) fn quality_keys(quality: &Quality) -> Json {
    let target = quality.status.map(|status| match status {
        Status::Exited(code) => json!({ "exit": code }),
        Status::Killed(signal) => json!({ "signal": signal }),
    });
    json!({
        "complete": quality.is_complete(),
        "lost": quality.lost,
        "gaps": quality.gaps,
        "distorted": quality.distorted,
        "notes": quality.notes,
        "backend": quality.backend,
        "target": target,
        "stopped": quality.stopped,
    })
}

/// A list in a JSON report. To bound memory use, it keeps its first entries and counts the rest.
#[derive(Default)]
pub(crate) struct Listed {
    entries: Vec<Json>,
    omitted: u64,
    weight: usize,
}

impl Listed {
    /// Adds an entry, or only counts it if the list is full. `weight` is how many hits it shows.
    pub(crate) fn push(&mut self, weight: usize, entry: impl FnOnce() -> Json) {
        const MAX_HITS: usize = 50_000;
        if self.weight < MAX_HITS {
            self.weight += weight;
            self.entries.push(entry());
        } else {
            self.omitted += 1;
        }
    }

    /// Takes the entries and the count of omitted ones, as JSON under the keys `list` and `rest`.
    pub(crate) fn take(
        &mut self,
        [list, rest]: [&'static str; 2],
        quality: &mut Quality,
    ) -> [(&'static str, Json); 2] {
        let Self { entries, omitted, .. } = std::mem::take(self);
        if omitted > 0 {
            quality.note(format!("\"{list}\" omits the last {omitted}; the text format has all"));
        }
        [(list, Json::Array(entries)), (rest, json!(omitted))]
    }
}
