//! Decides whether a `--fail-if` rule passes, from the results of all benchmark rounds.

use super::estimates::{Estimate, Estimator};
use super::rounds::Row;
use super::unpaired::UNPAIRED;
use crate::analysis::gate::{self, Limit, OVERHEAD_COULD_DECIDE, Rule, Verdict};
use crate::analysis::metric::Metric;
use crate::analysis::overhead::{least_without, undiluted};

/// A rule needs at least this many rounds to pass. Fewer could easily miss a real regression.
const ROUNDS_TO_PASS: usize = 10;

const TOO_FEW: Verdict = Verdict::Undecided("there are too few rounds");
const UNCERTAIN: Verdict = Verdict::Undecided("that is past the limit, but may be noise");

/// A rule's verdict, either for one command in one row or for the benchmark as a whole.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Finding {
    /// The indexes of the row and of the command. `None` for a verdict on all the rounds.
    pub(crate) place: Option<(usize, usize)>,
    pub(crate) verdict: Verdict,
    /// The estimate, in the same form as the rule's limit: a value, a percentage or a difference.
    pub(crate) estimate: Option<Estimate>,
}

impl Finding {
    /// Whether more rounds could change this verdict. They could change `Passed` too, because we
    /// keep a `Finding` for a pass only if its confidence interval extends past the limit.
    pub(super) fn needs_more_rounds(&self) -> bool {
        [TOO_FEW, UNCERTAIN, Verdict::Passed].contains(&self.verdict)
    }
}

/// One rule's findings. A pass is listed only if its confidence interval crosses the limit.
pub(crate) type Judgement<'a> = gate::Judgement<'a, Finding>;

pub(crate) fn judge<'a>(rule: &'a Rule, estimator: &Estimator<'_>) -> Judgement<'a> {
    let rounds = estimator.rounds;
    let overall = |why| Finding { place: None, verdict: Verdict::Undecided(why), estimate: None };
    if let Some(why) = rounds.doubt {
        return Judgement::new(rule, vec![overall(why)], |finding| finding.verdict);
    }
    let mut findings = Vec::new();
    for (at, row) in rounds.rows.values().enumerate() {
        for command in rounds.judged() {
            let estimate = match rule.limit {
                Limit::Value(_) => estimator.median(row, command, rule.metric),
                Limit::Percent(_) => estimator.change(row, command, rule.metric),
                Limit::Difference(_) => estimator.difference(row, command, rule.metric),
            };
            let verdict = verdict_of(rule, estimator, row, command, estimate);
            let mut bounds = estimate.and_then(|it| it.interval).into_iter().flatten();
            if verdict != Verdict::Passed || bounds.any(|it| rule.is_past(it, rule.limit.size())) {
                findings.push(Finding { place: Some((at, command)), verdict, estimate });
            }
        }
    }
    if rounds.interrupted {
        findings.push(overall("the rounds were interrupted"));
    }
    Judgement::new(rule, findings, |finding| finding.verdict)
}

fn verdict_of(
    rule: &Rule,
    estimator: &Estimator<'_>,
    row: &Row,
    command: usize,
    estimate: Option<Estimate>,
) -> Verdict {
    // Distorted times can fake a change as well as hide one, so the rule can neither pass nor fail.
    if let Some(why) = estimator.rounds.doubt_of(row) {
        return Verdict::Undecided(why);
    }
    if row.distorted_metrics.contains(&rule.metric) {
        return Verdict::Undecided(
            "stops distort its slowest spans; if a ring was full, give a larger -m",
        );
    }
    if estimator.differs_in_unpaired(row, command) {
        return Verdict::Undecided(UNPAIRED);
    }
    let is_past = estimate.is_some_and(|it| rule.is_past(it.value, rule.limit.size()));
    let interval = estimate.and_then(|it| it.interval);
    let is_in_doubt =
        estimate.is_some_and(|it| overhead_could_decide(rule, estimator, row, it.value));
    if is_past && !is_in_doubt && interval.is_some_and(|interval| is_certain(rule, interval)) {
        return Verdict::Tripped;
    }
    if let Some(why) = row.absence(command) {
        return Verdict::Undecided(why);
    }
    if estimate.is_none_or(|it| it.rounds < estimator.rounds.count) {
        return Verdict::Undecided("some runs have no spans in this row");
    }
    if interval.is_none() || estimator.rounds.count < ROUNDS_TO_PASS {
        return TOO_FEW;
    }
    if is_in_doubt {
        return Verdict::Undecided(OVERHEAD_COULD_DECIDE);
    }
    if is_past { UNCERTAIN } else { Verdict::Passed }
}

/// Whether removing the tracing overhead could move `estimate` across the limit. The overhead is in
/// both commands' times, so it shrinks a percent change but cancels out of a difference.
fn overhead_could_decide(rule: &Rule, estimator: &Estimator<'_>, row: &Row, estimate: f64) -> bool {
    let median = |metric| estimator.median(row, 0, metric).map_or(0.0, |it| it.value);
    let mut overhead = row.overhead().map_or(0.0, |it| it.0 as f64);
    match rule.metric {
        Metric::Calls => return false,
        Metric::Total => overhead *= median(Metric::Calls),
        _ => {}
    }
    match rule.limit {
        Limit::Value(limit) => {
            let least = least_without(estimate, overhead);
            rule.is_past(least, limit) != rule.is_past(estimate, limit)
        }
        Limit::Percent(limit) => {
            let percent = undiluted(estimate, median(rule.metric), overhead);
            !rule.is_past(estimate, limit) && percent.is_none_or(|it| rule.is_past(it, limit))
        }
        Limit::Difference(_) => false,
    }
}

/// Whether the confidence interval rules out noise. Usually it need only exclude "no change". It
/// must be wholly past the limit if that is absolute, or if no change would trip it (`p50 > -5%`).
fn is_certain(rule: &Rule, [low, high]: [f64; 2]) -> bool {
    let limit = rule.limit.size();
    if !rule.is_relative() || rule.is_past(0.0, limit) {
        return rule.is_past(low, limit) && rule.is_past(high, limit);
    }
    if rule.is_above { low > 0.0 } else { high < 0.0 }
}
