//! The metrics in a `delay` report that can be compared with a baseline or checked by a rule.

use std::collections::BTreeMap;
use std::fmt;

use super::overhead::{Overhead, is_large};
use crate::units::Nanos;

/// What a metric is measured in. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Time,
    Count,
    Percent,
}

macro_rules! metrics {
    ($($variant:ident $name:literal $unit:ident,)*) => {
        /// A numeric column of `delay`'s table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Metric { $($variant,)* }

        impl Metric {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn unit(self) -> Unit {
                match self { $(Self::$variant => Unit::$unit,)* }
            }
        }
    };
}

metrics! {
    Calls "calls" Count,
    Total "total" Time,
    Min "min" Time,
    Avg "avg" Time,
    P50 "p50" Time,
    P95 "p95" Time,
    P99 "p99" Time,
    P999 "p999" Time,
    Max "max" Time,
    Than "than" Count,
    ThanPercent "than_percent" Percent,
    Lower "lower" Count,
    LowerPercent "lower_percent" Percent,
    Running "running" Time,
    Runnable "runnable" Time,
    Blocked "blocked" Time,
}

impl Metric {
    /// The metrics that `--states` adds, in the order of `States::times`.
    pub(crate) const STATES: [Self; 3] = [Self::Running, Self::Runnable, Self::Blocked];

    pub(crate) fn key(self) -> String {
        format!("{}{}", self.name(), if self.unit() == Unit::Time { "_ns" } else { "" })
    }
}

/// Identifies a report row across runs. It displays as `a:begin => a:end op="put"`, unescaped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct RowName {
    pub(crate) start: String,
    pub(crate) end: String,
    /// The name and value of each `--by` field. Values are JSON text, to match saved reports.
    pub(crate) fields: Vec<(String, String)>,
    /// Whether this is the `(others)` row, which gathers the values past `--max-rows`.
    pub(crate) is_others: bool,
}

impl fmt::Display for RowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} => {}", self.start, self.end)?;
        self.fields.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

/// The metrics of one table row, as measured in one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct RowMetrics {
    pub(crate) name: RowName,
    /// A metric is missing if the option that enables it is off, or if it needs spans and the row
    /// has none.
    pub(crate) values: BTreeMap<Metric, f64>,
    /// Whether the tracer's stops lengthen the spans so much that their times are unreliable.
    pub(crate) distorted: bool,
    /// The tracing overhead per span. `None` if it is unknown, or if the row has no spans.
    pub(crate) overhead: Option<Overhead>,
}

impl RowMetrics {
    pub(crate) fn value(&self, metric: Metric) -> Option<f64> {
        self.values.get(&metric).copied()
    }

    /// The tracing overhead that `metric` may include. It is 0 if the metric is not a time, or if
    /// the overhead is unknown.
    pub(crate) fn overhead_in(&self, metric: Metric) -> f64 {
        let Overhead { mean, max } = self.overhead.unwrap_or_default();
        // All the overhead may lie in the slowest spans. The mean was rounded down, so add 1.
        let in_slowest = |share: f64| ((mean.0 as f64 + 1.0) / share).min(max.0 as f64);
        match metric {
            _ if metric.unit() != Unit::Time => 0.0,
            Metric::Total => mean.0 as f64 * self.value(Metric::Calls).unwrap_or(0.0),
            Metric::P95 => in_slowest(0.05),
            Metric::P99 => in_slowest(0.01),
            Metric::P999 => in_slowest(0.001),
            Metric::Max => max.0 as f64,
            _ => mean.0 as f64,
        }
    }

    /// Whether the tracer's stops may be a large part of `metric`. A few long stops leave the
    /// median accurate, but can dominate the high percentiles.
    pub(crate) fn is_distorted(&self, metric: Metric) -> bool {
        let Some(Overhead { mean, .. }) = self.overhead else { return self.distorted };
        match metric {
            Metric::Calls => false,
            Metric::P95 | Metric::P99 | Metric::P999 | Metric::Max => {
                let above_mean = Nanos(self.overhead_in(metric) as u64).since(mean);
                let value = Nanos(self.value(metric).unwrap_or(0.0) as u64);
                self.distorted || is_large(above_mean, value)
            }
            _ => self.distorted,
        }
    }

    pub(crate) fn has_spans(&self) -> bool {
        self.value(Metric::Calls) != Some(0.0)
    }
}
