//! Checks that a rule with the `alone` key still holds when only its own markers are armed.
//!
//! This catches a marker whose code is guarded by another marker's semaphore. Such a marker fires
//! when everything is armed, but not for a user who traces it alone.

use std::collections::{BTreeMap, BTreeSet};

use sdt_tracer::{Backend, Result};

use super::runner::Runner;
use crate::contract::Scenario;
use crate::marker_id::MarkerId;
use crate::report::{Aspect, Check, Code, Finding, Verdict};
use crate::rules::{hits, program, server, xfail};

/// Reruns the scenario for each passing rule that has `alone`, with only that rule's markers armed,
/// and adds the result to `checks`. Rules with the same markers share a run.
pub(super) fn check(
    runner: &Runner<'_>,
    scenario: &Scenario,
    backend: Backend,
    checks: &mut [Vec<Check>],
) -> Result<()> {
    let mut by_markers: BTreeMap<BTreeSet<MarkerId>, Vec<usize>> = BTreeMap::new();
    for (at, rule) in scenario.rules.iter().enumerate() {
        let holds = checks[at].iter().all(|check| check.verdict() < Verdict::Inconclusive);
        let markers = rule.markers.value.iter().copied().chain(scenario.boundary_markers());
        if rule.alone.is_some() && holds {
            by_markers.entry(markers.collect()).or_default().push(at);
        }
    }
    for (markers, rules) in by_markers {
        if markers == scenario.traced {
            continue;
        }
        let run = runner.trace(scenario, &markers, backend)?.run;
        let (facts, window) = runner.facts(scenario, &run);
        let armed = facts.names(&Vec::from_iter(markers), ", ");
        let of_run = match server::not_ready(scenario, &run, runner.rules) {
            Some(finding) => vec![Check::new("the server gets ready", [finding])],
            // Do not check the output, which may depend on which markers are armed.
            None => [program::check_run(scenario, &run), window].concat(),
        };
        for at in rules {
            let rule = &scenario.rules[at];
            let name = format!(
                "{}: holds with nothing else armed",
                facts.names(&rule.markers.value, ", ")
            );
            let mut own = [of_run.clone(), hits::check(rule, &facts)].concat();
            xfail::excuse_gone_markers(&mut own);
            checks[at].push(summarise(name, &armed, own).about(Aspect::Fired, &rule.markers.value));
        }
    }
    Ok(())
}

/// Merges the `checks` of an `alone` run into one, with the worst finding. `armed` lists the
/// markers that were armed, for the message.
fn summarise(name: String, armed: &str, checks: Vec<Check>) -> Check {
    let blocked = checks.iter().find_map(|check| check.blocked.clone());
    let findings = checks.into_iter().flat_map(|check| check.findings);
    let worst = findings
        .filter(|it| it.verdict >= Verdict::Inconclusive)
        .reduce(|worst, next| if next.verdict > worst.verdict { next } else { worst });
    let Some(finding) = worst else { return Check::new(name, None).blocked(blocked) };
    let message = format!("with only {armed} armed, {}", finding.message);
    if finding.verdict != Verdict::Failed {
        return Check::new(name, [Finding { message, ..finding }]);
    }
    let culprit = match finding.code {
        Code::NoWindow => "the window's own marker needs another, and the rule was not judged",
        _ => "it holds while other markers are armed too",
    };
    let finding = Finding { code: Code::NotAlone, message, ..finding }
        .help(format!("{culprit}: look for code that tests another marker's semaphore"));
    Check::new(name, [finding])
}
