//! The metrics in a `delay` report that can be compared with a baseline or checked by a rule.

use std::collections::BTreeMap;
use std::fmt;

use super::overhead::{FACTOR, Overhead, is_large};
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

    /// The mean tracing overhead included in `metric`. For `Total`, it is summed over all calls. It
    /// is 0 if the metric is not a time, or if the overhead is unknown.
    pub(crate) fn overhead_in(&self, metric: Metric) -> f64 {
        let mean = self.overhead.map_or(0.0, |it| it.mean.0 as f64);
        match metric {
            _ if metric.unit() != Unit::Time => 0.0,
            Metric::Total => mean * self.value(Metric::Calls).unwrap_or(0.0),
            _ => mean,
        }
    }

    /// Whether the tracer's stops may be a large part of `metric`. A few long stops leave the
    /// median accurate, but can dominate the high percentiles.
    pub(crate) fn is_distorted(&self, metric: Metric) -> bool {
        let Some(Overhead { mean, max }) = self.overhead else { return self.distorted };
        let share_of_spans = match metric {
            Metric::Calls => return false,
            Metric::P95 => 0.05,
            Metric::P99 => 0.01,
            Metric::P999 => 0.001,
            Metric::Max => 0.0,
            _ => return self.distorted,
        };
        let value = self.value(metric).unwrap_or(0.0);
        // Two things must hold: the worst span's overhead is large next to `value`, and there is
        // enough overhead in total to inflate the slowest `share_of_spans` of the spans.
        self.distorted
            || (is_large(max.since(mean), Nanos(value as u64))
                && (mean.0 as f64 + 1.0) * FACTOR as f64 > share_of_spans * value)
    }

    pub(crate) fn has_spans(&self) -> bool {
        self.value(Metric::Calls) != Some(0.0)
    }
}
