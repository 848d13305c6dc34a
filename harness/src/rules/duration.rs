//! Whether an argument that reports a duration agrees with the span that we measured.
//!
//! This looks for a wrong unit or a wrong clock, not for a small error. It can be judged under
//! ptrace too, since the program's own clock runs on while it is stopped.

use std::collections::BTreeMap;

use sdt_tracer::internal::count;
use sdt_tracer::{KindId, Nanos};

use crate::contract::DurationRule;
use crate::facts::{Facts, Paired};
use crate::report::{Code, Finding};

pub(super) fn check(rule: &DurationRule, pairs: &[Paired<'_>], facts: &Facts<'_>) -> Vec<Finding> {
    let name = &rule.arg.name.value;
    let mut unreadable = Vec::new();
    // Each site of the end marker is judged by the majority of its pairs, so that one preempted
    // pair does not fail the check.
    let mut sites: BTreeMap<Option<KindId>, (usize, Wrong<'_>)> = BTreeMap::new();
    for &pair in pairs {
        let value = pair.end.value(&rule.arg);
        let Some(number) = value.as_float().or(value.as_int().map(|n| n as f64)) else {
            unreadable.push(pair.end);
            continue;
        };
        let reported = number * rule.unit.0 as f64;
        if let Some(agrees) = agrees(reported, pair.span().0 as f64, rule, slack(facts)) {
            let (judged, wrong) = sites.entry(pair.end.event.kind()).or_default();
            *judged += 1;
            if !agrees {
                wrong.push((pair, Nanos(reported as u64)));
            }
        }
    }
    let mut findings = Vec::from_iter(facts.unreadable(&format!("`{name}`"), &unreadable));
    for (judged, wrong) in sites.values().filter(|(judged, wrong)| wrong.len() * 2 > *judged) {
        let (first, reported) = wrong[0];
        let end = facts.name(first.end.marker);
        let of = count(*judged as u64, "span");
        let message = format!("`{name}` of {end} disagrees with {} of {of}", wrong.len());
        let lines = wrong
            .iter()
            .map(|(pair, _)| format!("{} up to {}", pair.span(), facts.show(&pair.end)));
        let finding = Finding::new(Code::WrongDuration, message)
            .compare(format!("{}, within a factor of {}", first.span(), rule.factor), reported)
            .evidence(lines);
        findings.push(finding.help("check the argument's unit, and what it times"));
    }
    if sites.is_empty() && findings.is_empty() {
        let message =
            format!("`{name}` cannot be judged: no span was long enough to tell its unit");
        let help = "let the scenario make spans of 10 ms, and of at least 5 units";
        findings.push(Finding::new(Code::NotTimed, message).help(help));
    }
    findings.into_iter().map(|finding| finding.at(&rule.span)).collect()
}

/// How far a measured span may be off, in nanoseconds, because of the overhead of its two hits.
fn slack(facts: &Facts<'_>) -> f64 {
    if facts.distorted { 2e6 } else { 5e4 }
}

/// Whether `reported` matches `span`. `None` for a match on a span too short to prove the unit.
fn agrees(reported: f64, span: f64, rule: &DurationRule, slack: f64) -> Option<bool> {
    let unit = rule.unit.0 as f64;
    let least = (span - slack) / rule.factor - unit;
    let most = (span + slack) * rule.factor + unit;
    let is_close = (least.max(0.0)..=most).contains(&reported);
    if is_close && least <= span / 1000.0 { None } else { Some(is_close) }
}

/// The pairs that disagree, each with the time that the program reported.
type Wrong<'a> = Vec<(Paired<'a>, Nanos)>;
