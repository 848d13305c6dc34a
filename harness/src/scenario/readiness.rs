//! Decides whether a verdict depends on hits that may be from before or after a server was ready.

use std::collections::HashSet;

use sdt_tracer::{Event, Nanos};

use crate::contract::Scenario;
use crate::facts::Facts;
use crate::report::{Check, Verdict};
use crate::rules;
use crate::sandbox::Observed;

/// Some hits may have come either before or after the server became ready, and we check the rules
/// once for each such hit. If there are more than this many, rerunning the scenario is quicker.
const MAX_CASES: usize = 16;

/// What the caller needs from a run besides verdicts. The scenario is run again if that data
/// depends on whether a hit came just before or just after the server became ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stake {
    Nothing,
    /// Which sites were reached.
    Coverage,
    /// How often each marker fired.
    Counts,
}

/// Whether the result depends on the exact moment at which the server became ready, which we know
/// only roughly. `facts_from` evaluates the run as if the server became ready at a given time.
pub(super) fn is_in_doubt<'a>(
    scenario: &Scenario,
    run: &Observed,
    stake: Stake,
    facts_from: impl Fn(Nanos) -> (Facts<'a>, Vec<Check>),
) -> bool {
    let Some(ready) = run.server.as_ref().and_then(|server| server.ready.clone()) else {
        return false;
    };
    if scenario.server.as_ref().is_some_and(|server| server.ready_marker().is_some()) {
        return false;
    }
    let hits = || run.events.iter().filter(|event| event.kind().is_some());
    let doubtful: Vec<&Event> = hits().filter(|hit| ready.contains(&hit.time)).collect();
    if doubtful.is_empty() {
        return false;
    }
    if stake == Stake::Counts || doubtful.len() > MAX_CASES {
        return true;
    }
    let outcome = |time: Nanos| {
        let (facts, window) = facts_from(time);
        let checks =
            scenario.rules.iter().flat_map(|rule| rules::hits::check(rule, &facts)).chain(window);
        let verdicts: Vec<Verdict> = checks.map(|check| check.verdict()).collect();
        let judged = || facts.hits.values().flatten();
        let is_each_hit_seen = scenario.snapshot.is_some() || scenario.verify.is_some();
        let numbers: Vec<usize> =
            if is_each_hit_seen { judged().map(|hit| hit.number).collect() } else { Vec::new() };
        let reached: HashSet<_> = match stake {
            Stake::Coverage => {
                judged().chain(&facts.boundaries).map(|it| it.event.kind()).collect()
            }
            _ => HashSet::new(),
        };
        (verdicts, numbers, reached)
    };
    let latest = outcome(ready.end);
    doubtful.iter().any(|hit| outcome(hit.time) != latest)
}
