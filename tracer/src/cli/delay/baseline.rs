//! Reads the file that `--baseline` names: the events of an earlier run, or its JSON report.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use serde_json::Value as Json;

use crate::analysis::compare::Baseline;
use crate::analysis::delay::{Delay, Options, command_failed};
use crate::analysis::metric::{Estimate, Metric, RowMetrics};
use crate::cli::hit_cost;
use crate::error::{During, Error, Result};
use crate::event::{Context, Event, Status};
use crate::files::without_byte_order_mark;
use crate::read::read_file;
use crate::render::delay::{Comparison, Style, View};
use crate::units::Nanos;

/// Returns the baseline, and its rows as JSON, which a JSON or CSV report repeats.
pub(super) fn read(path: &Path, options: &Options) -> Result<(Baseline, Vec<Json>)> {
    let file = open(path).during(|| format!("cannot open the baseline {}", path.display()))?;
    let baseline = match last_report(&file)? {
        Some(report) => of_report(report, &Style::new(options)),
        None => of_events(&file, path, options),
    };
    baseline.during(|| "in the baseline")
}

/// The file is read twice, so a pipe is copied first.
fn open(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy)
}

/// Returns `None` if the file is not a JSON report. `--interval` writes several, and the last one
/// covers the whole run.
fn last_report(mut file: &File) -> Result<Option<Json>> {
    file.rewind()?;
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?;
    let mark = start.len() - without_byte_order_mark(start).len();
    input.consume(mark);
    let mut values = serde_json::Deserializer::from_reader(input).into_iter::<Json>();
    let is_report = |value: &Json| value.get("complete").is_some() && value.get("time").is_none();
    let Some(first) = values.next().and_then(Result::ok).filter(is_report) else { return Ok(None) };
    let last = values.try_fold(first, |_, value| value);
    last.map(Some).map_err(|error| Error::new(format!("the baseline's report is damaged: {error}")))
}

fn of_report(mut report: Json, style: &Style) -> Result<(Baseline, Vec<Json>)> {
    let is_of_delay =
        |rows: &[Json]| rows.iter().all(|row| row.get("p99_ns").and(row.get("start")).is_some());
    let mut rows = match report["rows"].take() {
        Json::Array(rows) if is_of_delay(&rows) && report.get("from_ns").is_none() => rows,
        _ => {
            return Err(Error::new("it is a report, but not that of a whole run of `delay`")
                .with_remedy("make it with `sdt-trace delay --format json`, or give a recording"));
        }
    };
    // Drop the baseline's own baseline, or each report would nest all the earlier ones.
    for row in rows.iter_mut().filter_map(Json::as_object_mut) {
        row.shift_remove("baseline");
        row.shift_remove("change");
    }
    // A count of the spans past one threshold says nothing about another.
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
        has_intervals: rows.iter().all(|row| row.get("intervals").is_some()),
        has_all_rows: report.get("rows_omitted").is_none(),
        complete: report["complete"] == true,
        failed: command_failed(status_of(&report["target"]), report["stopped"] == true),
        distorted: report["distorted"] == true,
        backend: report["backend"].as_str().map(str::to_owned),
    };
    Ok((baseline, rows))
}

fn parse_row(row: &Json, metrics: &[Metric], style: &Style) -> RowMetrics {
    let estimate = |&metric: &Metric| {
        let key = metric.key();
        let bounds = &row["intervals"][&key];
        let interval = bounds[0].as_f64().zip(bounds[1].as_f64()).map(<[f64; 2]>::from);
        Some((metric, Estimate { value: row[&key].as_f64()?, interval }))
    };
    let [start, end] = ["start", "end"].map(|key| row[key].as_str().unwrap_or_default());
    RowMetrics {
        name: style.groups.row_name(start, end, row),
        estimates: metrics.iter().filter_map(estimate).collect(),
        distorted: row["distorted"] == true,
    }
}

fn status_of(target: &Json) -> Option<Status> {
    let number = |key: &str| i32::try_from(target[key].as_i64()?).ok();
    number("exit").map(Status::Exited).or(number("signal").map(Status::Killed))
}

fn of_events(mut file: &File, path: &Path, options: &Options) -> Result<(Baseline, Vec<Json>)> {
    let mut options = options.only_rows();
    let mut delay = Delay::new(&options);
    file.rewind()?;
    let mut sink = |cx: &Context, event: &Event| delay.event(cx, event);
    let mut cx = read_file(file, path, &mut &*file, &mut sink)?;
    let report = delay.finish(&mut cx)?;
    // Without context switches, all of its time would count as running.
    options.layout.states &= cx.quality.has_switches;
    let style = &Style::new(&options);
    let baseline = Baseline {
        rows: style.metrics(&cx, &report),
        has_all_rows: true,
        has_intervals: true,
        complete: cx.quality.is_complete(),
        failed: delay.failure(&cx.quality).is_some(),
        distorted: cx.quality.distorted,
        backend: cx.quality.backend.clone(),
    };
    let hit_cost = hit_cost::of_steps(&options.steps, cx.quality());
    let comparison = &Comparison::default();
    Ok((baseline, View { style, cx: &cx, report: &report, comparison, hit_cost }.json_rows()))
}
