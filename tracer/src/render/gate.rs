//! Renders the results of the `--fail-if` rules.

use serde_json::{Value as Json, json};

use super::compare;
use crate::analysis::gate::{Finding, Judgement, Verdict};
use crate::analysis::metric::Unit;
use crate::text::{count, safe};
use crate::units::Nanos;

/// The most findings to print for one rule, since a rule can fail on thousands of rows.
pub(super) const MAX_FINDINGS: usize = 10;

pub(super) fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Undecided(_) => "undecided",
        Verdict::Tripped => "failed",
    }
}

pub(super) fn lines(
    judgement: &Judgement<'_>,
    name: &dyn Fn(usize) -> String,
) -> Vec<(Verdict, String)> {
    let rule = judgement.rule.to_string();
    let rule = safe(&rule);
    if judgement.findings.is_empty() {
        return vec![(Verdict::Passed, format!("passed: {rule}"))];
    }
    let line = |finding: &Finding| {
        let row = finding.row.map(|row| format!("{}: ", name(row))).unwrap_or_default();
        let why = explain(judgement, finding);
        (finding.verdict, format!("{}: {rule}: {row}{}", word(finding.verdict), safe(&why)))
    };
    let mut lines: Vec<_> = judgement.findings.iter().take(MAX_FINDINGS).map(line).collect();
    if let Some(rest @ [next, ..]) = judgement.findings.get(MAX_FINDINGS..) {
        let more = count(rest.len() as u64, "more finding");
        lines.push((next.verdict, format!("and {more} of {rule}")));
    }
    lines
}

fn explain(judgement: &Judgement<'_>, finding: &Finding) -> String {
    let metric = judgement.rule.metric;
    let show = |value: f64| match metric.unit() {
        Unit::Time => Nanos(value as u64).to_string(),
        Unit::Count => value.to_string(),
        Unit::Percent => format!("{value:.2}%"),
    };
    let mut parts = Vec::new();
    match (finding.change, finding.value) {
        (Some(change), _) => {
            let [old, new] = [change.old, change.new].map(show);
            let mut text = format!("{} went from {old} to {new}", metric.name());
            if change.percent().is_finite() {
                text += &format!(", {}", compare::signed(change.percent()));
            }
            parts.push(text);
        }
        (None, Some(value)) => parts.push(format!("{} is {}", metric.name(), show(value))),
        (None, None) => {}
    }
    if let Verdict::Undecided(why) = finding.verdict {
        parts.push(why.to_owned());
    }
    let why = parts.join("; ");
    match &finding.gone {
        Some(name) => format!("{name}: {why}"),
        None => why,
    }
}

pub(super) fn json(judgement: &Judgement<'_>) -> Json {
    let finding = |finding: &Finding| json!({ "row": finding.row, "verdict": word(finding.verdict), "why": explain(judgement, finding) });
    json!({
        "rule": judgement.rule.to_string(),
        "verdict": word(judgement.verdict()),
        "findings": judgement.findings.iter().map(finding).collect::<Json>(),
    })
}
