//! Limits on the spans of a pair, such as `p99 = { max = "50ms" }`.
//!
//! Where hits stop the program, a span is longer than it would be untraced, and never shorter. So the
//! true statistic lies between that of the spans less their stops, and that of the spans as measured.

use sdt_tracer::{Distribution, Nanos, Summary};

use crate::contract::{At, Bounds, Parsed, Table};
use crate::facts::{Facts, Paired};
use crate::report::{Code, Finding};

/// A statistic of spans: its key, and how to take it.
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
pub(super) struct Limit {
    statistic: Statistic,
    bounds: At<Bounds<Nanos>>,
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

    /// `p99 is at most 50 ms`.
    pub(super) fn describe(&self) -> String {
        format!("{} is {}", self.statistic.0, self.bounds.value)
    }

    fn take(&self, spans: impl Iterator<Item = Nanos>) -> Option<Nanos> {
        let mut distribution = Distribution::default();
        for span in spans {
            distribution.add(span);
        }
        distribution.summary().as_ref().map(self.statistic.1)
    }

    /// `title` names the pair.
    pub(super) fn check(
        &self,
        title: &str,
        pairs: &[Paired<'_>],
        facts: &Facts<'_>,
    ) -> Option<Finding> {
        let what = format!("{} of {title}", self.statistic.0);
        let limit = self.bounds.value;
        let most = self.take(pairs.iter().map(Paired::span));
        let least = self.take(
            pairs
                .iter()
                .map(|it| facts.stops.shortest_span(it.start.event.time, it.end.event.time)),
        );
        let Some((least, most)) = least.zip(most) else {
            let finding =
                Finding::new(Code::NotTimed, format!("{what} cannot be judged: there was no pair"));
            return Some(finding.at(&self.bounds.span));
        };
        if limit.contains(least) && limit.contains(most) {
            return None;
        }
        let is_outside =
            limit.max.is_some_and(|max| least > max) || limit.min.is_some_and(|min| most < min);
        let finding = if is_outside {
            let outside: Vec<_> =
                pairs.iter().filter(|pair| !limit.contains(pair.span())).collect();
            let lines = outside
                .iter()
                .map(|pair| format!("{} from {}", pair.span(), facts.show(&pair.start)));
            Finding::new(Code::WrongLatency, format!("{what} is {most}"))
                .compare(limit, most)
                .evidence(lines)
        } else {
            let message = format!("{what} cannot be judged, because hits stopped the program");
            Finding::new(Code::NotTimed, message)
                .compare(limit, format!("from {least} to {most}"))
                .help("leave more room in the limit, arm fewer markers with `trace`, or use perf")
        };
        Some(finding.at(&self.bounds.span))
    }
}
