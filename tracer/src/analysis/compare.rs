//! Sets the rows of a run beside those of a baseline.
//!
//! Both come as the `rows` of a JSON report, since a baseline may be no more than that.

use foldhash::HashMap;
use serde_json::Value as Json;

use super::confidence::{self, Estimate};
use crate::event::Quality;
use crate::text::count;

/// What a baseline's run was, and its rows.
#[derive(Clone, Debug)]
pub(crate) struct Baseline {
    pub(crate) rows: Vec<Json>,
    pub(crate) complete: bool,
    pub(crate) distorted: bool,
    pub(crate) backend: Option<String>,
}

/// The figure under `key` in a row, with its confidence interval if the row has one.
pub(crate) fn estimate(row: &Json, key: &str) -> Option<Estimate> {
    let bounds = &row["intervals"][key];
    let interval = bounds[0].as_f64().zip(bounds[1].as_f64()).map(<[f64; 2]>::from);
    Some(Estimate { value: row[key].as_f64()?, interval })
}

/// How one figure differs from the baseline's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) old: f64,
    pub(crate) new: f64,
    /// The 95% confidence interval of [`Self::percent`].
    pub(crate) interval: Option<[f64; 2]>,
}

impl Change {
    pub(crate) fn of(old: &Json, new: &Json, key: &str) -> Option<Self> {
        let old = estimate(old, key)?;
        let new = estimate(new, key)?;
        let ratios = confidence::ratio_interval(old, new);
        let interval = ratios.map(|ratios| ratios.map(|ratio| (ratio - 1.0) * 100.0));
        Some(Self { old: old.value, new: new.value, interval })
    }

    /// It is infinite for a rise from 0.
    pub(crate) fn percent(self) -> f64 {
        if self.new == self.old { 0.0 } else { (self.new - self.old) * 100.0 / self.old }
    }

    /// Whether chance alone could have made it, where that is known.
    pub(crate) fn is_noise(self) -> Option<bool> {
        self.interval.map(|[low, high]| low <= 0.0 && 0.0 <= high)
    }
}

impl Baseline {
    /// The baseline's row for each of `rows`. `keys` are those that name a row. Adds a note to
    /// `quality` for whatever limits the comparison.
    pub(crate) fn matches(
        &self,
        rows: &[Json],
        keys: &[String],
        quality: &mut Quality,
    ) -> Vec<Option<&Json>> {
        let mut old: HashMap<String, &Json> = HashMap::default();
        for row in &self.rows {
            old.insert(identity(row, keys), row);
        }
        if old.len() < self.rows.len() {
            quality
                .note("the baseline has rows that --by does not tell apart, so none is compared");
            return vec![None; rows.len()];
        }
        let found: Vec<Option<&Json>> =
            rows.iter().map(|row| old.remove(&identity(row, keys))).collect();
        let added = found.iter().filter(|row| row.is_none()).count();
        for (rows, place) in [(added, "this run"), (old.len(), "the baseline")] {
            if rows > 0 {
                quality
                    .note(format!("not compared: {} only in {place}", count(rows as u64, "row")));
            }
        }
        if !self.complete {
            quality.note("the baseline is incomplete");
        }
        if self.distorted {
            quality.note("the baseline's times are distorted");
        }
        if self.rows.iter().any(|row| row.get("intervals").is_none()) {
            quality.note("the baseline's report has no confidence intervals; make it again");
        }
        if let Some((old, new)) = self.backend.clone().zip(quality.backend.clone())
            && old != new
        {
            quality.note(format!(
                "the baseline was taken under {old} and this run under {new}, whose hits differ in cost"
            ));
        }
        found
    }
}

/// Stacks go by their names alone, because files and lines move between builds.
fn identity(row: &Json, keys: &[String]) -> String {
    let value = |key: &String| match &row[key] {
        Json::Array(frames) => frames.iter().map(|frame| frame["name"].clone()).collect(),
        value => value.clone(),
    };
    keys.iter().map(value).collect::<Json>().to_string()
}
