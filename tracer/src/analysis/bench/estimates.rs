//! Estimates each command's metrics and their change from the baseline, with confidence intervals.

use super::ranks::{self, median_and_interval, walsh_averages};
use super::rounds::{Rounds, Row};
use crate::analysis::metric::Metric;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    /// The confidence interval, or `None` if there are too few rounds to compute it.
    pub(crate) interval: Option<[f64; 2]>,
    pub(crate) rounds: usize,
}

impl Estimate {
    /// The smallest change, in percent, that an interval this wide could distinguish from zero.
    pub(crate) fn resolution(self) -> Option<f64> {
        let [low, high] = self.interval?;
        Some((((100.0 + high) / (100.0 + low)).sqrt() - 1.0) * 100.0)
    }
}

pub(crate) struct Estimator<'a> {
    pub(crate) rounds: &'a Rounds,
    /// The probability that a given interval does not contain the true value.
    pub(crate) alpha: f64,
    sign_ranks: Vec<usize>,
    walsh_ranks: Vec<usize>,
}

impl<'a> Estimator<'a> {
    /// Splits the error rate `alpha` evenly over rows, commands and `rules` (Bonferroni).
    pub(super) fn new(rounds: &'a Rounds, rules: usize, alpha: f64) -> Self {
        let tests = rounds.rows.len().max(1) * rounds.judged().len() * rules.max(1);
        let alpha = alpha / tests as f64;
        Self {
            rounds,
            alpha,
            sign_ranks: ranks::sign_test(rounds.count, alpha),
            walsh_ranks: ranks::signed_rank_test(rounds.count, alpha),
        }
    }

    pub(crate) fn median(&self, row: &Row, command: usize, metric: Metric) -> Option<Estimate> {
        let mut values: Vec<f64> = row.values(command, metric).iter().map(|run| run.1).collect();
        let rounds = values.len();
        if rounds == 0 {
            return None;
        }
        let (value, interval) = median_and_interval(&mut values, self.sign_ranks[rounds]);
        Some(Estimate { value, interval, rounds })
    }

    /// The change from the baseline, in percent.
    pub(crate) fn change(&self, row: &Row, command: usize, metric: Metric) -> Option<Estimate> {
        // A time of 0 ns only means that the clock is coarse, so count it as 1 ns.
        let log_ratio = |old: f64, new: f64| (new.max(1.0) / old.max(1.0)).ln();
        // Round off float error, so that a change from 100 to 110 calls is exactly +10%.
        let percent = |log: f64| (log.exp_m1() * 1e11).round() / 1e9;
        let Estimate { value, interval, rounds } = self.paired(row, command, metric, log_ratio)?;
        Some(Estimate {
            value: percent(value),
            interval: interval.map(|it| it.map(percent)),
            rounds,
        })
    }

    /// The difference from the baseline, in the unit of `metric`.
    pub(super) fn difference(&self, row: &Row, command: usize, metric: Metric) -> Option<Estimate> {
        self.paired(row, command, metric, |old, new| new - old)
    }

    /// Compares each run with the baseline's run in the same round, which cancels drift. Commands
    /// run in random order, so if two behave the same, their differences are symmetric about 0
    /// under any noise. That symmetry is all that the signed-rank test assumes.
    fn paired(
        &self,
        row: &Row,
        command: usize,
        metric: Metric,
        contrast: fn(f64, f64) -> f64,
    ) -> Option<Estimate> {
        let pair = |(round, new)| Some(contrast(row.value(0, round, metric)?, new));
        let changes: Vec<f64> = row.values(command, metric).into_iter().filter_map(pair).collect();
        self.of_changes(&changes)
    }

    /// The Hodges-Lehmann estimate of the change. `changes` holds one value for each round.
    pub(super) fn of_changes(&self, changes: &[f64]) -> Option<Estimate> {
        let rounds = changes.len();
        if rounds == 0 {
            return None;
        }
        let mut averages = walsh_averages(changes);
        let (value, interval) = median_and_interval(&mut averages, self.walsh_ranks[rounds]);
        Some(Estimate { value, interval, rounds })
    }
}
