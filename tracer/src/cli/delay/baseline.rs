//! Reads the file that `--baseline` names: the events of an earlier run, or its JSON report.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use serde_json::Value as Json;

use super::saved::{last_report, overhead_of, status_of, take_rows};
use crate::analysis::compare::Baseline;
use crate::analysis::delay::{Delay, Options, command_failed};
use crate::analysis::metric::{Metric, RowMetrics};
use crate::error::{During, Result};
use crate::event::{Context, Event};
use crate::read::read_file;
use crate::render::delay::{Comparison, Style, View};
use crate::units::Nanos;

/// Returns the baseline, and also its rows as JSON, for inclusion in a JSON or CSV report.
pub(super) fn read(path: &Path, options: &Options) -> Result<(Baseline, Vec<Json>)> {
    let file = open(path).during(|| format!("cannot open the baseline {}", path.display()))?;
    let baseline = match last_report(&file).during(|| "in the baseline")? {
        Some(report) => of_report(report, &Style::new(options)),
        None => of_events(&file, path, options),
    };
    baseline.during(|| "in the baseline")
}

/// Opens `path`. We read it twice, so a pipe is first copied to a temporary file.
fn open(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy)
}

fn of_report(mut report: Json, style: &Style) -> Result<(Baseline, Vec<Json>)> {
    let mut rows = take_rows(&mut report)?;
    // Drop the saved report's comparison with its own baseline, or reports would nest without end.
    for row in rows.iter_mut().filter_map(Json::as_object_mut) {
        row.shift_remove("baseline");
        row.shift_remove("change");
    }
    // Counts of outliers can be compared only if both runs used the same threshold.
    let is_same = |key: &str, ours: Option<Nanos>| report[key].as_u64().map(Nanos) == ours;
    let thresholds = style.layout.thresholds;
    let mut comparable = Metric::ALL.to_vec();
    comparable.retain(|metric| match metric {
        Metric::Than | Metric::ThanPercent => is_same("than_ns", thresholds.than),
        Metric::Lower | Metric::LowerPercent => is_same("lower_ns", thresholds.lower),
        _ => true,
    });
    let baseline = Baseline {
        rows: rows.iter().map(|row| parse_row(row, &comparable, style)).collect(),
        has_all_rows: report.get("rows_omitted").is_none(),
        complete: report["complete"] == true,
        failed: command_failed(status_of(&report), report["stopped"] == true),
        distorted: report["distorted"] == true,
        backend: report["backend"].as_str().map(str::to_owned),
    };
    Ok((baseline, rows))
}

fn parse_row(row: &Json, metrics: &[Metric], style: &Style) -> RowMetrics {
    let entry = |&metric: &Metric| Some((metric, row[metric.key()].as_f64()?));
    let [start, end] = ["start", "end"].map(|key| row[key].as_str().unwrap_or_default());
    RowMetrics {
        name: style.groups.row_name(start, end, row),
        values: metrics.iter().filter_map(entry).collect(),
        distorted: row["distorted"] == true,
        overhead: overhead_of(row),
    }
}

fn of_events(mut file: &File, path: &Path, options: &Options) -> Result<(Baseline, Vec<Json>)> {
    let mut options = options.only_rows();
    let mut delay = Delay::new(&options);
    file.rewind()?;
    let mut sink = |cx: &Context, event: &Event| delay.event(cx, event);
    let mut cx = read_file(file, path, &mut &*file, &mut sink)?;
    let report = delay.finish(&mut cx)?;
    // A baseline with no context switches would seem to be always running, so omit its states.
    options.layout.states &= cx.quality.has_switches;
    let style = &Style::new(&options);
    let baseline = Baseline {
        rows: style.metrics(&cx, &report),
        has_all_rows: true,
        complete: cx.quality.is_complete() && !cx.quality.has_doubtful_pairs(),
        failed: delay.failure(&cx.quality).is_some(),
        distorted: cx.quality.distorted,
        backend: cx.quality.backend.clone(),
    };
    let comparison = &Comparison::default();
    Ok((
        baseline,
        View { style, cx: &cx, report: &report, comparison, hit_costs: None }.json_rows(),
    ))
}
