//! Reads a saved JSON report from `delay`, for `--baseline` or `-i`.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;

use foldhash::HashSet;
use serde_json::Value as Json;

use super::args::DEFAULT_MAX_ROWS;
use crate::analysis::delay::{Line, Listing, Options, Report};
use crate::analysis::grouping::Group;
use crate::analysis::latency::Figures;
use crate::analysis::metric::Metric;
use crate::analysis::overhead::Overhead;
use crate::analysis::states::States;
use crate::error::{During, Error, Result};
use crate::event::{Args, Context, Quality, Status};
use crate::files::without_byte_order_mark;
use crate::pairing::chain::Steps;
use crate::pairing::{DEFAULT_MAX_OPEN, Summary};
use crate::read::push_json_value;
use crate::render::delay::Style;
use crate::units::Nanos;

const SAME_FLAGS: &str = "give the flags that it was made with";

/// Reads the last JSON report in the file. With `--interval`, that report covers the whole run.
/// Returns `None` if the file is not a JSON report.
pub(super) fn last_report(mut file: &File) -> Result<Option<Json>> {
    file.rewind()?;
    let mut input = BufReader::new(file);
    let start = input.fill_buf()?;
    let mark = start.len() - without_byte_order_mark(start).len();
    input.consume(mark);
    let mut values = serde_json::Deserializer::from_reader(input).into_iter::<Json>();
    let is_report = |value: &Json| value.get("complete").is_some() && value.get("time").is_none();
    let Some(first) = values.next().and_then(Result::ok).filter(is_report) else { return Ok(None) };
    let last = values.try_fold(first, |_, value| value);
    last.map(Some).map_err(|error| Error::new(format!("the report is damaged: {error}")))
}

/// Takes the rows out of `report`. Fails unless it is a `delay` report of a whole run.
pub(super) fn take_rows(report: &mut Json) -> Result<Vec<Json>> {
    let is_of_delay =
        |rows: &[Json]| rows.iter().all(|row| row.get("p99_ns").and(row.get("start")).is_some());
    match report["rows"].take() {
        Json::Array(rows) if is_of_delay(&rows) && report.get("from_ns").is_none() => Ok(rows),
        _ => Err(Error::new("it is a report, but not that of a whole run of `delay`")
            .with_remedy("make it with `sdt-trace delay --format json`, or give a recording")),
    }
}

pub(super) fn status_of(report: &Json) -> Option<Status> {
    let number = |key: &str| i32::try_from(report["target"][key].as_i64()?).ok();
    number("exit").map(Status::Exited).or(number("signal").map(Status::Killed))
}

/// Rebuilds a run from the JSON report that `-i` names. Returns `None` if the file is not one.
pub(super) fn read_input(path: &Path, options: &Options) -> Result<Option<(Context, Report)>> {
    // A pipe can be read only once, so leave it to the event reader. That also reports open errors.
    if !path.is_file() {
        return Ok(None);
    }
    let Ok(file) = File::open(path) else { return Ok(None) };
    let run = last_report(&file).and_then(|it| it.map(|it| restore(it, options)).transpose());
    run.during(|| format!("cannot read {}", path.display()))
}

/// Fails if `path` is a JSON report, since a report has no events for `--from` or `--to` to select.
pub(super) fn refuse_time_range(path: &Path) -> Result<()> {
    // Check only regular files. Reading a pipe here would consume the events.
    if path.is_file() && File::open(path).is_ok_and(|it| matches!(last_report(&it), Ok(Some(_)))) {
        let cause = format!("{} is a report, which has no hits for --from or --to", path.display());
        return Err(Error::new(cause).with_remedy("leave those out, or give a recording"));
    }
    Ok(())
}

fn restore(mut saved: Json, options: &Options) -> Result<(Context, Report)> {
    let rows = take_rows(&mut saved)?;
    check_flags(&saved, options)?;
    let mut cx = Context::default();
    cx.quality = quality_of(&saved);
    cx.quality.has_switches = rows.iter().all(|row| row.get("running_ns").is_some());
    if options.listing == Listing::Each {
        cx.quality.note("the input is a report, so outliers are counted but not listed");
    }
    let unapplied = pairing_flags(options).join(", ");
    if !unapplied.is_empty() {
        cx.quality.note(format!(
            "not applied, since the input is a report whose spans are already paired: {unapplied}"
        ));
    }
    let groups = Style::new(options).groups;
    let mut names = HashSet::default();
    let mut lines = Vec::new();
    for row in &rows {
        let line = line_of(row, &options.steps, groups.keys())?;
        if !names.insert(groups.row_name(&line.start, &line.end, row)) {
            let cause = "it has rows that --by does not tell apart";
            return Err(Error::new(cause).with_remedy(SAME_FLAGS));
        }
        if line.distorted {
            cx.quality.trap(&line.start);
        }
        lines.push(line);
    }
    if let Some(metric) = options.sort {
        lines.sort_by_key(|line| Reverse(line.figures.get(metric)));
    }
    let report = Report {
        outliers: lines.iter().map(|line| line.figures.slow).fold(0, u64::saturating_add),
        lines,
        unpaired_starts: saved["unpaired_starts"].as_u64().unwrap_or(0),
        unpaired_ends: saved["unpaired_ends"].as_u64().unwrap_or(0),
        ..Report::default()
    };
    Ok((cx, report))
}

/// The pairing and grouping flags that the user gave. They cannot apply to a saved report.
fn pairing_flags(options: &Options) -> Vec<&'static str> {
    let steps = &options.steps;
    let flags = [
        ("-k", !matches!(&steps.key[..], [only] if only.is("@tid"))),
        ("--cycle", steps.cycle),
        ("--outermost", options.outermost),
        ("--normalize", options.layout.normalize),
        ("--max-open", steps.max_open != DEFAULT_MAX_OPEN),
        ("--max-rows", options.layout.max_rows != DEFAULT_MAX_ROWS),
    ];
    flags.into_iter().filter(|(_, is_given)| *is_given).map(|(flag, _)| flag).collect()
}

/// Refuses flags that need raw events, and thresholds that differ from those in the saved report.
fn check_flags(saved: &Json, options: &Options) -> Result<()> {
    let needs_events = options.interval.is_some()
        || options.window.is_some()
        || options.breakdown
        || options.heatmap
        || options.stacks
        || options.layout.histograms
        || matches!(options.listing, Listing::Worst(_))
        || (options.listing == Listing::Each && !options.layout.thresholds.any());
    if needs_events {
        return Err(Error::new("it is a report, which gives only its table as text, JSON or CSV")
            .with_remedy("for periods, single spans, stacks or pictures, give a recording"));
    }
    let thresholds = options.layout.thresholds;
    for (name, ours) in [("than", thresholds.than), ("lower", thresholds.lower)] {
        if ours.is_some() && saved[format!("{name}_ns")].as_u64().map(Nanos) != ours {
            let cause = format!("it was not made with this --{name}");
            return Err(Error::new(cause).with_remedy(SAME_FLAGS));
        }
    }
    Ok(())
}

fn quality_of(saved: &Json) -> Quality {
    let lines = |key: &str| saved[key].as_array().into_iter().flatten().filter_map(Json::as_str);
    let mut quality = Quality {
        backend: saved["backend"].as_str().map(str::to_owned),
        lost: saved["lost"].as_u64().unwrap_or(0),
        distorted: saved["distorted"] == true,
        status: status_of(saved),
        stopped: saved["stopped"] == true,
        ..Quality::default()
    };
    lines("gaps").for_each(|gap| quality.gap(gap));
    lines("notes").for_each(|note| quality.note(note));
    if saved.get("rows_omitted").is_some() {
        quality.gap("--top left rows out of the report");
    }
    if saved["complete"] != true && quality.is_complete() {
        quality.gap("the report says that it is incomplete");
    }
    quality
}

/// Finds the link (pair of consecutive steps) whose start and end match a saved row's `names`.
fn link_of(steps: &Steps, names: &[String; 2]) -> Option<usize> {
    let has = |step: usize, name: &str| {
        let mut specs = steps.steps[step % steps.steps.len()].iter();
        specs.any(|spec| spec.alias.as_deref() == Some(name) || spec.matches(name))
    };
    (0..steps.links()).find(|&link| {
        steps.names(link) == *names || (has(link, &names[0]) && has(link + 1, &names[1]))
    })
}

/// Rebuilds a table line from a JSON row. `keys` are the JSON keys of the `--by` values.
fn line_of(row: &Json, steps: &Steps, keys: &[String]) -> Result<Line> {
    let names = ["start", "end"].map(|key| row[key].as_str().unwrap_or_default().to_owned());
    let Some(link) = link_of(steps, &names) else {
        let cause = format!("it has the row {}, which -e does not name", names.join(" => "));
        return Err(Error::new(cause).with_remedy(SAME_FLAGS));
    };
    let number = |key: &str| {
        row[key].as_u64().ok_or_else(|| Error::new(format!("a row has no number for `{key}`")))
    };
    let mut line = Line::empty(link, names);
    let calls = number("calls")?;
    if calls == 0 {
        return Ok(line);
    }
    let time = |metric: Metric| number(&metric.key()).map(Nanos);
    let summary = Summary {
        calls,
        total: if row["total_ns"] == "overflow" { Nanos(u64::MAX) } else { time(Metric::Total)? },
        min: time(Metric::Min)?,
        avg: time(Metric::Avg)?,
        p50: time(Metric::P50)?,
        p95: time(Metric::P95)?,
        p99: time(Metric::P99)?,
        p999: time(Metric::P999)?,
        max: time(Metric::Max)?,
        exact: row["exact"] != false,
    };
    let [slow, fast] = ["than", "lower"].map(|key| number(key).unwrap_or(0));
    let [running, runnable, blocked] = Metric::STATES.map(|it| time(it).unwrap_or_default());
    line.figures = Figures { summary: Some(summary), slow, fast };
    line.states = States { running, runnable, blocked };
    line.distorted = row["distorted"] == true;
    line.overhead = overhead_of(row);
    line.group = group_of(row, keys)?;
    Ok(line)
}

pub(super) fn overhead_of(row: &Json) -> Option<Overhead> {
    let time = |key: &str| row[key].as_u64().map(Nanos);
    Some(Overhead { mean: time("overhead_ns")?, max: time("max_overhead_ns")? })
}

fn group_of(row: &Json, keys: &[String]) -> Result<Group> {
    if keys.is_empty() {
        return Ok(Group::All);
    }
    let mut values = Args::default();
    for key in keys {
        let Some(value) = row.get(key) else {
            return Err(Error::new(format!("its rows have no `{key}`")).with_remedy(SAME_FLAGS));
        };
        if value["others"] == true {
            return Ok(Group::Others);
        }
        push_json_value(Some(value), &mut values);
    }
    Ok(Group::Values(values, None))
}
