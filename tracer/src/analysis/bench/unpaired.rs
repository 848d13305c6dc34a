//! Checks whether two commands differ in their share of unpaired starts and ends. A span that never
//! ends is left out of the statistics, so a build that drops slow requests would not look worse.

use super::estimates::Estimator;
use super::rounds::{Pairing, Row};

pub(crate) const UNPAIRED: &str = "the commands differ in their share of unpaired starts or ends";

/// If two commands' overall shares of unpaired hits are further apart than this, that can count as
/// a difference even when it is not consistent from round to round.
const WIDE_GAP: f64 = 0.05;

impl Pairing {
    pub(crate) fn total(row: &Row, command: usize) -> Self {
        let mut total = Self::default();
        for run in row.pairings[command].values() {
            total.spans += run.spans;
            total.unpaired = [0, 1].map(|side| total.unpaired[side] + run.unpaired[side]);
        }
        total
    }

    fn count(self, side: usize) -> f64 {
        self.unpaired[side] as f64
    }

    fn share(self, side: usize) -> f64 {
        self.count(side) / (self.count(side) + self.spans as f64).max(1.0)
    }
}

impl Estimator<'_> {
    /// Whether `command` clearly has more or fewer unpaired events than the baseline, both as a
    /// count and as a share. A share alone can mislead: a server that is stopped while it waits
    /// leaves one start open, however many spans it had.
    pub(crate) fn differs_in_unpaired(&self, row: &Row, command: usize) -> bool {
        let [old, new] = [0, command].map(|at| Pairing::total(row, at));
        let differs_steadily = |figure: fn(Pairing, usize) -> f64, side: usize| {
            let change = |(round, new): (&usize, &Pairing)| {
                Some(figure(*new, side) - figure(*row.pairings[0].get(round)?, side))
            };
            let changes: Vec<f64> = row.pairings[command].iter().filter_map(change).collect();
            let interval = self.of_changes(&changes).and_then(|it| it.interval);
            interval.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
        };
        (0..2).any(|side| {
            let is_wide = (new.share(side) - old.share(side)).abs() > WIDE_GAP
                && (new.count(side) - old.count(side)).abs() > self.rounds.count as f64;
            is_wide
                || (differs_steadily(Pairing::count, side)
                    && differs_steadily(Pairing::share, side))
        })
    }
}
