//! 95% confidence intervals: of a row's figures, and of the change between two runs.
//!
//! They take the spans as independent draws from one distribution, of any shape.

use super::metric::{Estimate, Metric};
use crate::pairing::{Distribution, Summary};
use crate::units::Nanos;

/// The 97.5th percentile of the standard normal distribution.
const Z: f64 = 1.96;
/// With fewer spans, their mean is too far from normal.
const MIN_FOR_MEAN: u64 = 30;

/// The percentiles that get an interval, each with the share of the spans that lie below it.
const PERCENTILES: [(Metric, f64); 4] =
    [(Metric::P50, 0.5), (Metric::P95, 0.95), (Metric::P99, 0.99), (Metric::P999, 0.999)];

/// The lower and upper bound of each metric that has enough spans for both.
pub(crate) type Intervals = std::collections::BTreeMap<Metric, [Nanos; 2]>;

/// Whether `metric` gets an interval, given enough spans.
pub(super) fn has_interval(metric: Metric) -> bool {
    metric == Metric::Avg || PERCENTILES.iter().any(|&(percentile, _)| percentile == metric)
}

pub(super) fn intervals(spans: &mut Distribution, summary: &Summary) -> Intervals {
    let mut intervals = Intervals::new();
    if summary.calls >= MIN_FOR_MEAN
        && let Some(deviation) = spans.standard_deviation()
    {
        let margin = Nanos((Z * deviation / (summary.calls as f64).sqrt()) as u64);
        let low = summary.avg.since(margin).max(summary.min);
        intervals.insert(Metric::Avg, [low, summary.avg.plus(margin)]);
    }
    for (metric, share) in PERCENTILES {
        if let Some(ranks) = percentile_ranks(summary.calls, share) {
            intervals.insert(metric, ranks.map(|rank| spans.at_rank(rank)));
        }
    }
    intervals
}

/// The order statistics that enclose a percentile. The number of samples under the true percentile
/// is binomial, and this is its normal approximation.
fn percentile_ranks(count: u64, share: f64) -> Option<[u64; 2]> {
    let expected = count as f64 * share;
    let margin = Z * (expected * (1.0 - share)).sqrt();
    let low = (expected - margin).floor();
    let high = (expected + margin).ceil() + 1.0;
    (low >= 1.0 && high <= count as f64).then_some([low as u64, high as u64])
}

/// The interval of `new / old`, by the method of variance estimates recovery (MOVER) on their
/// logarithms. It allows for intervals that are lopsided, as those of a tail are.
pub(crate) fn ratio_interval(old: Estimate, new: Estimate) -> Option<[f64; 2]> {
    // A span of 0 ns only means that the clock is coarse.
    let log = |nanos: f64| nanos.max(1.0).ln();
    let [old_low, old_high] = old.interval?.map(log);
    let [new_low, new_high] = new.interval?.map(log);
    let old = log(old.value);
    let new = log(new.value);
    let low = new - old - (new - new_low).hypot(old_high - old);
    let high = new - old + (new_high - new).hypot(old - old_low);
    Some([low.exp(), high.exp()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_match_the_binomial_tables_and_need_enough_samples() {
        assert_eq!(percentile_ranks(100, 0.5), Some([40, 61]));
        assert_eq!(percentile_ranks(10_000, 0.99), Some([9880, 9921]));
        assert_eq!(percentile_ranks(100, 0.99), None);
        assert_eq!(percentile_ranks(5, 0.5), None);
    }
}
