//! The rules of `--fail-if`, and whether a run passes them.

use std::fmt;
use std::str::FromStr;

use super::compare::{Change, Matches};
use super::metric::{Metric, RowMetrics, RowName, Unit};
use super::overhead::{least_without, undiluted};
use crate::error::{Error, Result};
use crate::event::Quality;
use crate::text;
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    /// A limit on the metric's value.
    Value(f64),
    /// A limit on the metric's change from the baseline, in percent.
    Percent(f64),
    /// A limit on the metric's change from the baseline, in the metric's own unit.
    Difference(f64),
}

impl Limit {
    pub(super) fn size(self) -> f64 {
        let (Self::Value(size) | Self::Percent(size) | Self::Difference(size)) = self;
        size
    }
}

/// A `--fail-if` rule, such as `p99 > 5ms` or `p99 > +10%`. It trips if it is true of any row.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    text: String,
    pub(crate) metric: Metric,
    pub(super) is_above: bool,
    allows_equal: bool,
    pub(crate) limit: Limit,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const SHAPE: &str = "write it like 'p99 > 5ms' or, for a change, 'p99 > +10%', in quotes";
        let at = text.find(['>', '<']);
        let at = at.ok_or_else(|| Error::new("it has no > or <").with_remedy(SHAPE))?;
        let metric = parse_metric(text[..at].trim())?;
        let after = &text[at + 1..];
        let limit = after.strip_prefix('=').unwrap_or(after).trim();
        Ok(Self {
            text: text.trim().to_owned(),
            metric,
            is_above: text[at..].starts_with('>'),
            allows_equal: after.starts_with('='),
            limit: parse_limit(limit, metric.unit()).map_err(|error| error.with_remedy(SHAPE))?,
        })
    }
}

fn parse_metric(name: &str) -> Result<Metric> {
    let lowered = name.to_lowercase().replace("p99.9", "p999");
    let plain = lowered.strip_suffix("_ns").unwrap_or(&lowered);
    Metric::ALL.iter().copied().find(|metric| metric.name() == plain).ok_or_else(|| {
        let names: Vec<&str> = Metric::ALL.iter().map(|metric| metric.name()).collect();
        let mut remedy = format!("the columns are {}", names.join(", "));
        if let Some(near) = text::nearest(plain, names) {
            remedy = format!("did you mean `{near}`? {remedy}");
        }
        Error::new(format!("there is no column `{name}`")).with_remedy(remedy)
    })
}

fn parse_limit(text: &str, unit: Unit) -> Result<Limit> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let is_change = text.starts_with(['+', '-']);
    let size = text[usize::from(is_change)..].trim_start();
    let number = |digits: &str| {
        let number = digits.trim().parse::<f64>().ok().filter(|n| n.is_finite() && *n >= 0.0);
        number.ok_or_else(|| Error::new(format!("`{text}` is not a number")))
    };
    let size = match (size.strip_suffix('%'), unit) {
        (Some(digits), _) if is_change => return Ok(Limit::Percent(sign * number(digits)?)),
        (Some(digits), Unit::Percent) => number(digits)?,
        (Some(_), _) => return Err(Error::new(format!("a change needs its sign, as in +{text}"))),
        (None, Unit::Time) => {
            let time = humantime::parse_duration(size);
            let time =
                time.map_err(|error| Error::new(format!("`{text}` is not a time: {error}")))?;
            Nanos::from(time).0 as f64
        }
        (None, _) => number(size)?,
    };
    Ok(if is_change { Limit::Difference(sign * size) } else { Limit::Value(size) })
}

/// The lowest and highest that `value` could be without tracing, which only ever lengthens spans.
fn bounds_without_overhead(row: &RowMetrics, metric: Metric, value: f64) -> [f64; 2] {
    if !row.is_distorted(metric) {
        return [least_without(value, row.overhead_in(metric)), value];
    }
    // The wake-ups in a stop cannot be timed, and may take several times their measured cost. So
    // all of a distorted time could be ours.
    match metric {
        Metric::Lower | Metric::LowerPercent => [value, f64::INFINITY],
        _ => [0.0, value],
    }
}

pub(crate) const OVERHEAD_COULD_DECIDE: &str = "the cost of tracing could decide it";

/// The outcome of a rule. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Passed,
    Undecided(&'static str),
    Tripped,
}

/// A rule's verdict on one row, or on the whole run if both `row` and `gone` are `None`.
#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(crate) row: Option<usize>,
    /// The row's name, if only the baseline has the row. `row` is then `None`.
    pub(crate) gone: Option<RowName>,
    pub(crate) verdict: Verdict,
    pub(crate) value: Option<f64>,
    pub(crate) change: Option<Change>,
}

pub(crate) struct Run<'a> {
    pub(crate) rows: &'a [RowMetrics],
    pub(crate) quality: &'a Quality,
    pub(crate) failure: Option<&'static str>,
}

/// A rule and its findings. It is generic because `bench` has its own finding type.
pub(crate) struct Judgement<'a, F = Finding> {
    pub(crate) rule: &'a Rule,
    /// The findings, worst first. A row that simply passes has none.
    pub(crate) findings: Vec<F>,
    verdict: Verdict,
}

impl<'a, F> Judgement<'a, F> {
    pub(super) fn new(rule: &'a Rule, mut findings: Vec<F>, verdict_of: fn(&F) -> Verdict) -> Self {
        findings.sort_by_key(|finding| std::cmp::Reverse(verdict_of(finding)));
        Self { rule, verdict: findings.first().map_or(Verdict::Passed, verdict_of), findings }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl Rule {
    pub(crate) fn is_relative(&self) -> bool {
        !matches!(self.limit, Limit::Value(_))
    }

    pub(super) fn is_past(&self, value: f64, limit: f64) -> bool {
        if value == limit { self.allows_equal } else { (value > limit) == self.is_above }
    }

    fn holds_for(&self, change: Change) -> bool {
        match self.limit {
            Limit::Value(limit) => self.is_past(change.new, limit),
            Limit::Percent(limit) => self.is_past(change.percent(), limit),
            Limit::Difference(limit) => self.is_past(change.new - change.old, limit),
        }
    }

    pub(crate) fn judge(&self, run: &Run<'_>, matches: Option<&Matches<'_>>) -> Judgement<'_> {
        let Run { rows, quality, failure } = *run;
        let mut findings = Vec::new();
        for (at, row) in rows.iter().enumerate() {
            let old = matches.and_then(|it| Some(&it.baseline.rows[it.old_rows[at]?]));
            findings.push(match matches {
                Some(matches) if self.is_relative() && old.is_none() && row.has_spans() => {
                    self.judge_added(at, row, matches.lacking_means_zero)
                }
                _ => self.judge_row(at, row, old),
            });
        }
        let mut doubts = vec![
            (!quality.is_complete(), "this run is incomplete"),
            (quality.has_doubtful_pairs(), "returns may be paired with the wrong calls"),
        ];
        if self.is_relative()
            && let Some(Matches { baseline, old_rows, .. }) = matches
        {
            doubts.extend([
                (old_rows.iter().all(Option::is_none), "no row is in the baseline too"),
                (quality.distorted, "this run's times are distorted"),
                (!baseline.complete, "the baseline is incomplete"),
                (baseline.distorted, "the baseline's times are distorted"),
                (baseline.failed, "the baseline's program failed"),
                (!baseline.has_all_rows, "--top left rows out of the baseline"),
            ]);
        }
        let doubts = doubts.into_iter().filter(|(applies, _)| *applies).map(|(_, why)| why);
        for why in failure.into_iter().chain(doubts) {
            let verdict = Verdict::Undecided(why);
            findings.push(Finding { row: None, gone: None, verdict, value: None, change: None });
        }
        if let Some(Matches { baseline, gone, .. }) = matches {
            let has_others = rows.iter().chain(&baseline.rows).any(|row| row.name.is_others);
            findings.extend(gone.iter().map(|old| self.judge_gone(old, has_others)));
        }
        findings.retain(|finding| finding.verdict != Verdict::Passed);
        Judgement::new(self, findings, |finding| finding.verdict)
    }

    fn judge_row(&self, at: usize, row: &RowMetrics, old: Option<&RowMetrics>) -> Finding {
        let old = if self.is_relative() { old } else { None };
        let value = row.value(self.metric);
        let change = old.and_then(|old| Change::of(old, row, self.metric));
        let mut verdict = match (value, self.limit) {
            (None, _) if !row.has_spans() => Verdict::Undecided("it has no spans"),
            (None, _) => Verdict::Undecided("it has no such figure"),
            (Some(value), Limit::Value(limit)) if self.is_past(value, limit) => Verdict::Tripped,
            (Some(_), Limit::Value(_)) => Verdict::Passed,
            (Some(_), _) if old.is_none() => Verdict::Undecided("it has no spans"),
            (Some(_), _) => self.judge_change(change),
        };
        if let Some(why) = self.doubt_from_overhead(row, old, change) {
            let undecided = Verdict::Undecided(why);
            // Tracing overhead alone could exceed an absolute limit, so leave that rule undecided.
            let is_in_doubt = !self.is_relative() && row.overhead.is_some();
            verdict = if is_in_doubt { undecided } else { verdict.max(undecided) };
        }
        Finding { row: Some(at), gone: None, verdict, value, change }
    }

    /// If tracing overhead could have changed this rule's verdict for `row`, says how.
    fn doubt_from_overhead(
        &self,
        row: &RowMetrics,
        old: Option<&RowMetrics>,
        change: Option<Change>,
    ) -> Option<&'static str> {
        let metric = self.metric;
        let is_distorted =
            row.is_distorted(metric) || old.is_some_and(|it| it.is_distorted(metric));
        let why = if is_distorted { "its times are distorted" } else { OVERHEAD_COULD_DECIDE };
        let is_in_doubt = match (self.limit, row.overhead) {
            (Limit::Value(limit), Some(_)) => {
                let value = row.value(metric)?;
                let [least, most] = bounds_without_overhead(row, metric, value);
                self.is_past(least, limit) != self.is_past(most, limit)
            }
            _ if is_distorted => true,
            (Limit::Percent(limit), _) => {
                let change = change?;
                let overhead = row.overhead_in(metric).max(old?.overhead_in(metric));
                let percent = undiluted(change.percent(), change.old, overhead);
                !self.holds_for(change) && percent.is_none_or(|it| self.is_past(it, limit))
            }
            _ => false,
        };
        is_in_doubt.then_some(why)
    }

    /// Judges a row that the baseline lacks. If `was_zero`, the baseline's counts are taken as 0.
    fn judge_added(&self, at: usize, row: &RowMetrics, was_zero: bool) -> Finding {
        let value = row.value(self.metric);
        let verdict = Verdict::Undecided("the baseline does not have this row");
        let undecided = Finding { row: Some(at), gone: None, verdict, value, change: None };
        let change = value.map(|new| Change { old: 0.0, new });
        if self.metric.unit() == Unit::Count
            && was_zero
            && change.is_some_and(|it| self.holds_for(it))
        {
            return Finding { verdict: Verdict::Tripped, change, ..undecided };
        }
        undecided
    }

    /// Judges a row that only the baseline has. The row counts as having 0 calls in this run,
    /// unless either run has an `(others)` row, which might include its spans.
    fn judge_gone(&self, old: &RowMetrics, has_others: bool) -> Finding {
        let gone = Some(old.name.clone());
        let verdict = Verdict::Undecided("only the baseline has this row");
        let undecided = Finding { row: None, gone, verdict, value: None, change: None };
        let change = old.value(Metric::Calls).map(|old| Change { old, new: 0.0 });
        if self.metric == Metric::Calls
            && !has_others
            && change.is_some_and(|it| self.holds_for(it))
        {
            return Finding { verdict: Verdict::Tripped, change, ..undecided };
        }
        undecided
    }

    fn judge_change(&self, change: Option<Change>) -> Verdict {
        let Some(change) = change else {
            return Verdict::Undecided("the baseline has no such figure, or had another threshold");
        };
        if !self.holds_for(change) {
            return Verdict::Passed;
        }
        // Do not trip on a change in time, since one run cannot tell a real change from noise.
        if self.metric.unit() == Unit::Time {
            return Verdict::Undecided(
                "one run of each cannot tell that from noise, but `sdt-trace bench` can",
            );
        }
        Verdict::Tripped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_parse_as_people_write_them() {
        for (text, column, limit) in [
            ("p99 > 5ms", "p99", Limit::Value(5e6)),
            (" P99.9>=1.5 ms ", "p999", Limit::Value(1.5e6)),
            ("p50_ns > + 10 %", "p50", Limit::Percent(10.0)),
            ("calls < -2.5%", "calls", Limit::Percent(-2.5)),
            ("max > +1us", "max", Limit::Difference(1e3)),
            ("than_percent > 1%", "than_percent", Limit::Value(1.0)),
        ] {
            let rule: Rule = text.parse().unwrap();
            assert_eq!((rule.metric.name(), rule.limit), (column, limit), "{text}");
        }
        for text in
            ["", "p99", "p98 > 1ms", "p99 > 5", "p99 > 10%", "calls > nan", "p99 > +-1%", "p99 >"]
        {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
