//! Limits on the time from a start marker to its end marker, such as `p99 = { max = "50ms" }`.

use sdt_tracer::{Distribution, Nanos, Summary};

use super::bounds::Bounds;
use super::node::{Parsed, Table};
use super::span::At;

type Statistic = (&'static str, fn(&Summary) -> Nanos);

const STATISTICS: [Statistic; 7] = [
    ("min", |summary| summary.min),
    ("avg", |summary| summary.avg),
    ("p50", |summary| summary.p50),
    ("p95", |summary| summary.p95),
    ("p99", |summary| summary.p99),
    ("p999", |summary| summary.p999),
    ("max", |summary| summary.max),
];

#[derive(Debug)]
pub(crate) struct Limit {
    pub(crate) statistic: Statistic,
    pub(crate) bounds: At<Bounds<Nanos>>,
}

impl Limit {
    pub(super) fn keys() -> [&'static str; 7] {
        STATISTICS.map(|(key, _)| key)
    }

    pub(super) fn parse_all(pair: &Table<'_>) -> Parsed<Vec<Self>> {
        let mut limits = Vec::new();
        for statistic in STATISTICS {
            let bounds = pair.read(statistic.0, Bounds::time)?;
            limits.extend(bounds.map(|bounds| Self { statistic, bounds }));
        }
        Ok(limits)
    }

    pub(crate) fn describe(&self) -> String {
        format!("{} is {}", self.statistic.0, self.bounds.value)
    }

    /// The value of this limit's statistic over `spans`; `None` if `spans` is empty.
    pub(crate) fn take(&self, spans: impl Iterator<Item = Nanos>) -> Option<Nanos> {
        let mut distribution = Distribution::default();
        for span in spans {
            distribution.add(span);
        }
        distribution.summary().as_ref().map(self.statistic.1)
    }
}
