//! A histogram of span durations, with power-of-two buckets.

use crate::units::Nanos;

/// Counts of spans, indexed by the bit length of their duration in nanoseconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram(Vec<u64>);

/// A count of the spans whose duration is from `min` to `max`, inclusive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bucket {
    pub(crate) min: Nanos,
    pub(crate) max: Nanos,
    pub(crate) count: u64,
}

impl Histogram {
    pub(crate) fn add(&mut self, span: Nanos) {
        let bits = (u64::BITS - span.0.leading_zeros()) as usize;
        if bits >= self.0.len() {
            self.0.resize(bits + 1, 0);
        }
        self.0[bits] += 1;
    }

    /// The buckets from the first non-empty one to the last.
    pub(crate) fn buckets(&self) -> Vec<Bucket> {
        let bucket = |(bits, &count): (usize, &u64)| {
            let end = 1_u128 << bits;
            Bucket { min: Nanos((end / 2) as u64), max: Nanos((end - 1) as u64), count }
        };
        self.0.iter().enumerate().skip_while(|&(_, &count)| count == 0).map(bucket).collect()
    }
}
