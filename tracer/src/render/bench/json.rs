//! The report of `bench` as JSON, which includes the figures of every run.

use std::io::{self, Write};

use serde_json::{Map, Value as Json, json};

use super::view::View;
use crate::analysis::bench::{Finding, Judgement, METRICS, Row};
use crate::analysis::metric::RowName;
use crate::render::gate::word;
use crate::render::{overhead, report};

pub(crate) fn write(out: &mut dyn Write, view: &View<'_>) -> io::Result<()> {
    let rounds = view.estimator.rounds;
    let commands = view.commands.iter().map(|it| json!({ "name": it.name, "command": it.line }));
    let keys = [
        ("runs", json!(rounds.count)),
        ("confidence", json!(1.0 - view.estimator.alpha)),
        ("commands", commands.collect()),
        ("rules", view.judgements.iter().map(|it| rule(view, it)).collect()),
        ("rows", rounds.rows.iter().map(|(name, it)| row(view, name, it)).collect()),
    ];
    let hit_cost = overhead::json(view.hit_costs);
    report::write(out, view.quality, keys.into_iter().chain(hit_cost))
}

fn rule(view: &View<'_>, judgement: &Judgement<'_>) -> Json {
    let finding = |finding: &Finding| {
        json!({
            "row": finding.place.map(|(row, _)| row),
            "command": finding.place.map(|(_, command)| command),
            "verdict": word(finding.verdict),
            "why": view.explain(judgement.rule, finding),
        })
    };
    json!({
        "rule": judgement.rule.to_string(),
        "verdict": word(judgement.verdict()),
        "findings": judgement.findings.iter().map(finding).collect::<Json>(),
    })
}

fn row(view: &View<'_>, name: &RowName, row: &Row) -> Json {
    let mut object = json!({ "start": name.start, "end": name.end });
    for (key, value) in &name.fields {
        object[key] = serde_json::from_str(value).unwrap_or_default();
    }
    object["distorted"] = json!(row.distorted);
    if let Some(overhead) = row.overhead() {
        object["overhead_ns"] = json!(overhead);
        object["near_hit_cost"] = json!(view.large_overhead(row).is_some());
    }
    object["results"] = (0..view.commands.len()).map(|it| result(view, row, it)).collect();
    object
}

fn result(view: &View<'_>, row: &Row, command: usize) -> Json {
    let estimator = view.estimator;
    let whole = |value: Option<f64>| json!(value.map(|it| it.round() as u64));
    let mut result = Map::new();
    let mut runs = Map::new();
    let mut changes = Map::new();
    for metric in METRICS {
        let median = estimator.median(row, command, metric);
        result.insert(metric.key(), whole(median.map(|it| it.value)));
        let each = (0..estimator.rounds.count).map(|it| whole(row.value(command, it, metric)));
        runs.insert(metric.key(), each.collect());
        if command > 0
            && let Some(change) = estimator.change(row, command, metric)
        {
            let change = json!({
                "percent": change.value,
                "interval": change.interval,
                "detectable_percent": change.resolution(),
            });
            changes.insert(metric.name().to_owned(), change);
        }
    }
    result.insert("runs".into(), runs.into());
    result.insert("change".into(), if changes.is_empty() { Json::Null } else { changes.into() });
    result.into()
}
