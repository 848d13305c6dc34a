//! Keeps the slowest spans, for `--worst`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::detail::Outlier;
use crate::units::Nanos;

pub(super) struct Worst {
    limit: usize,
    /// Sorted by duration, then by reverse arrival order, so that a tie evicts the newest span.
    spans: BTreeMap<(Nanos, Reverse<u64>), Outlier>,
    arrived: u64,
}

impl Worst {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, spans: BTreeMap::new(), arrived: 0 }
    }

    pub(super) fn wants(&self, span: Nanos) -> bool {
        self.spans.len() < self.limit
            || self.spans.first_key_value().is_some_and(|((shortest, _), _)| span > *shortest)
    }

    pub(super) fn add(&mut self, outlier: Outlier) {
        self.arrived += 1;
        self.spans.insert((outlier.span, Reverse(self.arrived)), outlier);
        if self.spans.len() > self.limit {
            self.spans.pop_first();
        }
    }

    pub(super) fn into_spans(self) -> impl Iterator<Item = Outlier> {
        self.spans.into_values().rev()
    }
}
