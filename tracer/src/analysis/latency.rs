//! One row of a latency table: its percentiles, and its count of outliers.

use super::metric::Metric;
use crate::pairing::{Distribution, Summary};
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Thresholds {
    /// Selects spans longer than this.
    pub(crate) than: Option<Nanos>,
    /// Selects spans shorter than this.
    pub(crate) lower: Option<Nanos>,
}

impl Thresholds {
    pub(crate) fn any(self) -> bool {
        self.than.is_some() || self.lower.is_some()
    }

    #[inline]
    pub(crate) fn is_slow(self, span: Nanos) -> bool {
        self.than.is_some_and(|than| span > than)
    }

    #[inline]
    pub(crate) fn is_fast(self, span: Nanos) -> bool {
        self.lower.is_some_and(|lower| span < lower)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Latency {
    distribution: Distribution,
    slow: u64,
    fast: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Figures {
    pub(crate) summary: Option<Summary>,
    pub(crate) slow: u64,
    pub(crate) fast: u64,
}

impl Latency {
    /// Adds a span, and returns whether it is an outlier.
    #[inline(always)]
    pub(crate) fn add(&mut self, span: Nanos, thresholds: Thresholds) -> bool {
        self.distribution.add(span);
        let slow = thresholds.is_slow(span);
        let fast = thresholds.is_fast(span);
        self.slow += u64::from(slow);
        self.fast += u64::from(fast);
        slow || fast
    }

    pub(crate) fn figures(&mut self) -> Figures {
        Figures { summary: self.distribution.summary(), slow: self.slow, fast: self.fast }
    }
}

impl Figures {
    /// Returns a count, or a time in nanoseconds. Returns `None` if there are no spans, or if
    /// `metric` is a percentage or a thread state.
    pub(crate) fn get(&self, metric: Metric) -> Option<u64> {
        let summary = self.summary?;
        Some(match metric {
            Metric::Calls => summary.calls,
            Metric::Total => summary.total.0,
            Metric::Min => summary.min.0,
            Metric::Avg => summary.avg.0,
            Metric::P50 => summary.p50.0,
            Metric::P95 => summary.p95.0,
            Metric::P99 => summary.p99.0,
            Metric::P999 => summary.p999.0,
            Metric::Max => summary.max.0,
            Metric::Than => self.slow,
            Metric::Lower => self.fast,
            _ => return None,
        })
    }
}
