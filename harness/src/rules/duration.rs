//! Checks a duration that a marker reports against the measured time between start and end hits.
//!
//! The aim is to catch a wrong unit or a wrong clock, not a small error. The check works under
//! ptrace too, since the time that the program is stopped counts in both durations.

use std::collections::BTreeMap;

use sdt_tracer::internal::count;
use sdt_tracer::{KindId, Nanos};

use crate::contract::DurationRule;
use crate::facts::{Facts, Paired};
use crate::report::{Code, Finding};

pub(super) fn check(rule: &DurationRule, pairs: &[Paired<'_>], facts: &Facts<'_>) -> Vec<Finding> {
    let name = &rule.arg.name.value;
    let mut unreadable = Vec::new();
    // Tally the pairs for each site of the end marker. A site fails only if most of its pairs are
    // wrong, so that one preemption does not fail the check.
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

/// The most error, in nanoseconds, that tracing a span's start and end may add to its duration.
fn slack(facts: &Facts<'_>) -> f64 {
    if facts.distorted { 2e6 } else { 5e4 }
}

/// Whether the `reported` time matches the measured `span`, both in nanoseconds. `None` if they
/// match but the span is so short that a wrong unit would match too.
fn agrees(reported: f64, span: f64, rule: &DurationRule, slack: f64) -> Option<bool> {
    let unit = rule.unit.0 as f64;
    let least = (span - slack) / rule.factor - unit;
    let most = (span + slack) * rule.factor + unit;
    let is_close = (least.max(0.0)..=most).contains(&reported);
    if is_close && least <= span / 1000.0 { None } else { Some(is_close) }
}

/// The pairs whose measured span disagrees with the reported time, each with that reported time.
type Wrong<'a> = Vec<(Paired<'a>, Nanos)>;
