//! What every JSON report has in common.

use std::io::{self, Write};

use serde_json::{Map, Value as Json, json};

use super::json::write_json;
use crate::event::{Quality, Status};

/// Writes the keys of `quality`, then `keys`.
pub(super) fn write<K: Into<String>>(
    out: &mut dyn Write,
    quality: &Quality,
    keys: impl IntoIterator<Item = (K, Json)>,
) -> io::Result<()> {
    let mut report = quality_keys(quality);
    report.extend(keys.into_iter().map(|(key, value)| (key.into(), value)));
    write_json(out, &report)
}

/// The keys that open every JSON report.
pub(super) fn quality_keys(quality: &Quality) -> Map<String, Json> {
    let target = quality.status.map(|status| match status {
        Status::Exited(code) => json!({ "exit": code }),
        Status::Killed(signal) => json!({ "signal": signal }),
    });
    [
        ("complete", json!(quality.is_complete())),
        ("lost", json!(quality.lost)),
        ("gaps", json!(quality.gaps)),
        ("distorted", json!(quality.distorted)),
        ("notes", json!(quality.notes)),
        ("backend", json!(quality.backend)),
        ("target", json!(target)),
        ("stopped", json!(quality.stopped)),
    ]
    .into_iter()
    .map(|(key, value)| (key.to_owned(), value))
    .collect()
}

/// The first entries of a list in a JSON report, which is held in memory until it is whole.
#[derive(Default)]
pub(crate) struct Listed {
    entries: Vec<Json>,
    omitted: u64,
    weight: usize,
}

impl Listed {
    /// `weight` is the number of hits in the entry.
    pub(super) fn push(&mut self, weight: usize, entry: impl FnOnce() -> Json) {
        const MAX_HITS: usize = 50_000;
        if self.weight < MAX_HITS {
            self.weight += weight;
            self.entries.push(entry());
        } else {
            self.omitted += 1;
        }
    }

    /// The list and the count of what it omits, under these keys.
    pub(super) fn take(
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
