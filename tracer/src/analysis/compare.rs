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
    /// False for a report that `--top` shortened.
    pub(crate) has_all_rows: bool,
    pub(crate) complete: bool,
    /// Whether its program crashed, or exited with an error.
    pub(crate) failed: bool,
    pub(crate) distorted: bool,
    pub(crate) backend: Option<String>,
}

/// How the rows of a run and those of its baseline pair up.
pub(crate) struct Matches<'a> {
    /// The baseline's row for each of the run's.
    pub(crate) old_rows: Vec<Option<&'a Json>>,
    /// The baseline's rows that have spans, and that the run lacks, each with its name.
    pub(crate) gone: Vec<(String, &'a Json)>,
    /// Whether either has an `(others)` row, which holds different values from run to run.
    pub(crate) has_others: bool,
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
    /// `keys` are those that name a row. Adds a note to `quality` for whatever limits the
    /// comparison.
    pub(crate) fn matches(
        &self,
        rows: &[Json],
        keys: &[String],
        quality: &mut Quality,
    ) -> Matches<'_> {
        let is_others = |row: &Json| keys.iter().any(|key| row[key]["others"] == true);
        let has_others = rows.iter().chain(&self.rows).any(is_others);
        let mut old: HashMap<String, &Json> = HashMap::default();
        for row in &self.rows {
            old.insert(identity(row, keys), row);
        }
        if old.len() < self.rows.len() {
            quality
                .note("the baseline has rows that --by does not tell apart, so none is compared");
            return Matches { old_rows: vec![None; rows.len()], gone: Vec::new(), has_others };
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
        if self.failed {
            quality.note("the baseline's program crashed, or exited with an error");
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
        let is_gone = |row: &&Json| row["calls"] != 0 && old.contains_key(&identity(row, keys));
        let gone = self.rows.iter().filter(is_gone).map(|row| (name(row, keys), row)).collect();
        Matches { old_rows: found, gone, has_others }
    }
}

fn identity(row: &Json, keys: &[String]) -> String {
    keys.iter().map(|key| naming_value(row, key)).collect::<Json>().to_string()
}

/// Such as `a:begin => a:end op="put"`. It is not escaped for a terminal.
fn name(row: &Json, keys: &[String]) -> String {
    let [start, end] = ["start", "end"].map(|key| row[key].as_str().unwrap_or_default());
    let by = keys.iter().filter(|&key| key != "start" && key != "end" && !row[key].is_null());
    let values: String = by.map(|key| format!(" {key}={}", naming_value(row, key))).collect();
    format!("{start} => {end}{values}")
}

/// Stacks go by their names alone, because files and lines move between builds.
fn naming_value(row: &Json, key: &str) -> Json {
    match &row[key] {
        Json::Array(frames) => frames.iter().map(|frame| frame["name"].clone()).collect(),
        value => value.clone(),
    }
}
