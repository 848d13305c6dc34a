//! Exact confidence intervals from ranks, with no assumption of a normal distribution.

/// For each sample size up to `largest`, the rank k for which the k-th smallest and k-th largest
/// samples form a confidence interval for the median, at error rate `alpha`. The rank is 0 if there
/// are too few samples.
pub(super) fn sign_test(largest: usize, alpha: f64) -> Vec<usize> {
    critical_ranks(largest, alpha, |_| 1)
}

/// Like [`sign_test`], but for Wilcoxon's signed-rank test. The ranks index [`walsh_averages`].
pub(super) fn signed_rank_test(largest: usize, alpha: f64) -> Vec<usize> {
    critical_ranks(largest, alpha, |rank| rank)
}

/// Computes the critical rank for each sample size from the statistic's exact null distribution, in
/// which each sample adds its `weight` with probability 1/2.
fn critical_ranks(largest: usize, alpha: f64, weight: fn(usize) -> usize) -> Vec<usize> {
    // The distribution is symmetric, so its lower half is enough.
    let mut chances = vec![0.0; (1..=largest).map(weight).sum::<usize>() / 2 + 1];
    chances[0] = 1.0;
    let mut reach = 0;
    let mut ranks = vec![0];
    for step in (1..=largest).map(weight) {
        reach = (reach + step).min(chances.len() - 1);
        for sum in (0..=reach).rev() {
            let added = if sum >= step { chances[sum - step] } else { 0.0 };
            chances[sum] = (chances[sum] + added) / 2.0;
        }
        let mut tail = 0.0;
        let is_rare = |chance: &&f64| {
            tail += **chance;
            tail <= alpha / 2.0
        };
        ranks.push(chances.iter().take_while(is_rare).count());
    }
    ranks
}

/// The mean of every pair of samples, including each sample paired with itself. The median of these
/// means is the Hodges-Lehmann estimate.
pub(super) fn walsh_averages(samples: &[f64]) -> Vec<f64> {
    let mut averages = Vec::with_capacity(samples.len() * (samples.len() + 1) / 2);
    for (at, &first) in samples.iter().enumerate() {
        averages.extend(samples[at..].iter().map(|&second| f64::midpoint(first, second)));
    }
    averages
}

/// The median of `values`, which must not be empty, and the interval from the `rank`th lowest value
/// to the `rank`th highest.
pub(super) fn median_and_interval(values: &mut [f64], rank: usize) -> (f64, Option<[f64; 2]>) {
    let count = values.len();
    let mut nth = |index: usize| *values.select_nth_unstable_by(index, f64::total_cmp).1;
    let median = f64::midpoint(nth((count - 1) / 2), nth(count / 2));
    (median, (rank > 0).then(|| [nth(rank - 1), nth(count - rank)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Published tables give the critical value of the statistic, which is our rank minus one.
    #[test]
    fn ranks_are_those_of_the_published_tables() {
        let wilcoxon = signed_rank_test(50, 0.05);
        assert_eq!([5, 6, 10, 20, 30, 50].map(|n| wilcoxon[n]), [0, 1, 9, 53, 138, 435]);
        assert_eq!(signed_rank_test(20, 0.01)[20], 38);
        let sign = sign_test(100, 0.05);
        assert_eq!([5, 6, 20, 100].map(|n| sign[n]), [0, 1, 6, 40]);
    }

    /// The data is from Hollander and Wolfe, as used in R's documentation of `wilcox.test`.
    #[test]
    fn the_textbook_example_gives_its_estimate_and_interval() {
        let changes = [-0.952, 0.147, -1.022, -0.43, -0.62, -0.59, -0.49, 0.08, -0.01];
        let rank = signed_rank_test(9, 0.05)[9];
        let (median, interval) = median_and_interval(&mut walsh_averages(&changes), rank);
        let [low, high] = interval.unwrap();
        assert_eq!([low, median, high].map(|it| (it * 1000.0).round()), [-786.0, -460.0, -10.0]);
    }
}
