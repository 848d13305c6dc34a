//! Percentiles of durations: exact up to 4 million samples, and marked as approximate after that.

use hdrhistogram::Histogram;

use crate::units::Nanos;

/// Past this many samples, percentiles come from a histogram and are no longer exact.
const EXACT_LIMIT: usize = 4_000_000;

/// Once there are `BRIEF` samples, durations under `BRIEF` ns are tallied per value, not stored.
/// Only spans that short can arrive by the million each second, so this keeps memory use flat.
const BRIEF: usize = 1 << 14;

/// Collects durations. Percentiles use the nearest-rank method. They are exact up to 4 million
/// samples, and within 0.1% past that. The count, total, minimum and maximum are always exact.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// The count for each duration under [`BRIEF`] ns. It is empty until there are `BRIEF` samples.
    brief: Vec<u64>,
    /// Samples under 4.3 s, which is nearly all of them. They fit a `u32`, which halves the memory.
    short: Vec<u32>,
    long: Vec<u64>,
    overflow: Option<Box<Histogram<u64>>>,
    count: u64,
    total: u128,
    min: Nanos,
    max: Nanos,
}

/// The summary statistics of a [`Distribution`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of samples.
    pub calls: u64,
    /// The sum of the samples.
    pub total: Nanos,
    /// The shortest sample.
    pub min: Nanos,
    /// The mean, rounded down.
    pub avg: Nanos,
    /// The median.
    pub p50: Nanos,
    /// The 95th percentile.
    pub p95: Nanos,
    /// The 99th percentile.
    pub p99: Nanos,
    /// The 99.9th percentile.
    pub p999: Nanos,
    /// The longest sample.
    pub max: Nanos,
    /// Whether the percentiles are exact.
    pub exact: bool,
}

impl Distribution {
    /// Adds a sample.
    #[inline(always)]
    pub fn add(&mut self, sample: Nanos) {
        self.min = if self.count == 0 { sample } else { self.min.min(sample) };
        self.max = self.max.max(sample);
        self.count += 1;
        self.total += u128::from(sample.0);
        if self.count == BRIEF as u64 {
            self.count_brief();
        }
        if let Some(count) = usize::try_from(sample.0).ok().and_then(|at| self.brief.get_mut(at)) {
            *count += 1;
            return;
        }
        if self.count > EXACT_LIMIT as u64 {
            return self.add_roughly(sample);
        }
        match u32::try_from(sample.0) {
            Ok(short) => self.short.push(short),
            Err(_) => self.long.push(sample.0),
        }
    }

    #[cold]
    fn count_brief(&mut self) {
        self.brief = vec![0; BRIEF];
        self.short
            .retain(|&old| self.brief.get_mut(old as usize).map(|count| *count += 1).is_none());
        self.short.shrink_to_fit();
    }

    fn add_roughly(&mut self, sample: Nanos) {
        let histogram = self.overflow.get_or_insert_with(|| {
            let mut histogram =
                Histogram::new_with_max(u64::MAX, 3).expect("the bounds are constants");
            let short = std::mem::take(&mut self.short).into_iter().map(u64::from);
            for old in short.chain(std::mem::take(&mut self.long)) {
                histogram.saturating_record(old);
            }
            Box::new(histogram)
        });
        histogram.saturating_record(sample.0);
    }

    /// The nearest-rank percentile. `per_mille` is in thousandths, so 500 gives the median.
    fn percentile(&mut self, per_mille: u64) -> Nanos {
        self.at_rank((u128::from(self.count) * u128::from(per_mille)).div_ceil(1000).max(1) as u64)
    }

    /// The `rank`th smallest sample, counting from 1.
    fn at_rank(&mut self, mut rank: u64) -> Nanos {
        for (length, &count) in (0..).zip(&self.brief) {
            if rank <= count {
                return Nanos(length);
            }
            rank -= count;
        }
        if let Some(histogram) = &self.overflow {
            let mut seen: u64 = 0;
            let bucket = histogram.iter_recorded().find(|bucket| {
                seen += bucket.count_at_value();
                seen >= rank
            });
            return bucket.map_or(self.max, |bucket| {
                Nanos(bucket.value_iterated_to()).clamp(self.min, self.max)
            });
        }
        let index = rank as usize - 1;
        Nanos(match index.checked_sub(self.short.len()) {
            None => u64::from(*self.short.select_nth_unstable(index).1),
            Some(index) => *self.long.select_nth_unstable(index).1,
        })
    }

    /// The statistics so far, or `None` if there are no samples.
    pub fn summary(&mut self) -> Option<Summary> {
        let avg = self.total.checked_div(self.count.into())?;
        Some(Summary {
            calls: self.count,
            total: Nanos(u64::try_from(self.total).unwrap_or(u64::MAX)),
            min: self.min,
            avg: Nanos(avg as u64),
            p50: self.percentile(500),
            p95: self.percentile(950),
            p99: self.percentile(990),
            p999: self.percentile(999),
            max: self.max,
            exact: self.count <= EXACT_LIMIT as u64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_a_sorted_list_once_brief_samples_are_only_counted() {
        for longest in [100, 20_000, 40_000, 10_000_000_000] {
            let mut samples: Vec<u64> = (0..40_000).map(|n| n * 2_654_435_761 % longest).collect();
            let mut distribution = Distribution::default();
            for &sample in samples.iter() {
                distribution.add(Nanos(sample));
            }
            samples.sort_unstable();
            let Summary { p50, p95, p99, p999, .. } = distribution.summary().unwrap();
            let expected = [20_000, 38_000, 39_600, 39_960].map(|rank| Nanos(samples[rank - 1]));
            assert_eq!([p50, p95, p99, p999], expected, "{longest}");
        }
    }
}
