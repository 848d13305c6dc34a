//! How many rounds are run, in what order, and when the rules are checked.
//!
//! Each check of the rules (a "look", in sequential testing) is another chance of a false alarm. So
//! there are only a few looks, fixed in advance, and their error rates add up to 5%.

use super::estimates::Estimator;
use super::rounds::Rounds;
use super::verdict::judge;
use crate::analysis::gate::{Rule, Verdict};

/// The largest value of `--runs`. Exact confidence intervals take O(n^3) time for n rounds.
pub(crate) const MAX_ROUNDS: usize = 1000;
const ALPHA: f64 = 0.05;
/// When the rules are checked. Each look is a number of rounds, and its share of [`ALPHA`].
const LOOKS: [(usize, f64); 4] = [(20, 0.5), (40, 0.25), (80, 0.125), (160, 0.125)];

pub(crate) struct Schedule<'a> {
    looks: Vec<(usize, f64)>,
    rules: &'a [Rule],
}

impl<'a> Schedule<'a> {
    /// With fixed `runs` or no rules, there is a single look at the results, after the last round.
    pub(crate) fn new(runs: Option<usize>, rules: &'a [Rule]) -> Self {
        if runs.is_none() && !rules.is_empty() {
            return Self { looks: LOOKS.to_vec(), rules };
        }
        Self { looks: vec![(runs.unwrap_or(LOOKS[0].0), 1.0)], rules }
    }

    /// The minimum number of rounds. These always run, no matter how long they take.
    pub(crate) fn least(&self) -> usize {
        self.looks[0].0
    }

    fn look_from(&self, rounds: usize) -> (usize, f64) {
        let last = self.looks[self.looks.len() - 1];
        self.looks.iter().copied().find(|&(at, _)| at >= rounds).unwrap_or(last)
    }

    /// The number of rounds at the next look after `done` rounds, or else at the last look.
    pub(crate) fn goal(&self, done: usize) -> usize {
        self.look_from(done + 1).0
    }

    /// Builds the estimator. Between two looks, it uses the later look's share of `ALPHA`.
    pub(crate) fn estimator<'r>(&self, rounds: &'r Rounds) -> Estimator<'r> {
        Estimator::new(rounds, self.rules.len(), ALPHA * self.look_from(rounds.count).1)
    }

    /// Whether to stop benchmarking. We decide only at the scheduled round counts (looks). We stop
    /// at the last look, or at an earlier one if a rule trips or no rule needs more rounds.
    pub(crate) fn is_over(&self, rounds: &Rounds) -> bool {
        if self.look_from(rounds.count).0 > rounds.count {
            return false;
        }
        if self.goal(rounds.count) <= rounds.count {
            return true;
        }
        let estimator = self.estimator(rounds);
        let judgements = self.rules.iter().map(|rule| judge(rule, &estimator));
        let findings: Vec<_> = judgements.flat_map(|it| it.findings).collect();
        findings.iter().any(|finding| finding.verdict == Verdict::Tripped)
            || !findings.iter().any(|finding| finding.needs_more_rounds())
    }
}

pub(crate) fn shuffled(commands: usize, random: &mut fastrand::Rng) -> Vec<usize> {
    let mut order: Vec<usize> = (0..commands).collect();
    random.shuffle(&mut order);
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_looks_together_spend_the_error_rate_once() {
        let rules = ["p50 > +1%".parse().unwrap(), "p99 > +1%".parse().unwrap()];
        let schedule = Schedule::new(None, &rules);
        let alpha = |count| schedule.estimator(&Rounds { count, ..Rounds::new(4) }).alpha;
        let spent: f64 = [20, 40, 80, 160].map(alpha).iter().sum();
        // The error rate is split six ways: two rules, times three commands besides the baseline.
        assert!((spent * 6.0 - 0.05).abs() < 1e-12, "{spent}");
        assert_eq!(alpha(21), alpha(40));
    }
}
