//! The time from each step of a chain to the next.

mod detail;
mod findings;
mod history;
mod rows;
mod spans;

use std::cmp::Reverse;

pub(crate) use detail::{Entry, Outlier, Same, Window};
pub(crate) use findings::{Finding, Period, Report};
pub(crate) use rows::{Group, Layout, Line, MAX_BY};

use super::heatmap::Heatmap;
use super::latency::{Latency, Measure, Thresholds};
use crate::error::Result;
use crate::event::{Context, Event, What};
use crate::pairing::chain::{ChainPairer, Steps};
use crate::spec::Spec;
use crate::syscall::Tracker;
use crate::units::Nanos;
use history::{History, MAX_ENDLESS};
use rows::Rows;
use spans::Spans;

/// Everything that shapes the result.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) steps: Steps,
    /// Events that `window` shows, and that do not pair.
    pub(crate) context: Vec<Spec>,
    pub(crate) layout: Layout,
    pub(crate) sort: Option<Measure>,
    pub(crate) interval: Option<Nanos>,
    /// Whether outliers are given one by one, as well as counted.
    pub(crate) list_outliers: bool,
    pub(crate) window: Option<Window>,
    pub(crate) heatmap: bool,
}

/// The running totals that a period reports its share of.
#[derive(Clone, Copy, Default)]
struct Totals {
    outliers: u64,
    unpaired_starts: u64,
    unpaired_ends: u64,
    over_limit: u64,
}

pub(crate) struct Delay {
    chain: ChainPairer<Spans>,
    sort: Option<Measure>,
    interval: Option<Nanos>,
    /// Whether a finding can come from the passing of time alone, with no event.
    is_timed: bool,
    period: Option<Period>,
    before_period: Totals,
    loss_until: Option<Nanos>,
    /// Only where system calls explain outliers.
    tracker: Option<Tracker>,
}

impl Delay {
    pub(crate) fn new(options: Options) -> Self {
        let Options { steps, context, layout, sort, interval, window, .. } = options;
        let is_timed = interval.is_some() || window.is_some();
        let tracker = window.as_ref().filter(|window| window.syscalls).map(|_| Tracker::default());
        let listed = if options.list_outliers { layout.thresholds } else { Thresholds::default() };
        let rows = Rows::new(layout, interval.is_some());
        let spans = Spans::new(rows, listed, window, options.heatmap);
        Self {
            chain: ChainPairer::new(steps, &context, spans),
            sort,
            interval,
            is_timed,
            period: None,
            before_period: Totals::default(),
            loss_until: None,
            tracker,
        }
    }

    /// In a live run, before the target starts: fails if an argument is misnamed.
    pub(crate) fn ready(&mut self, cx: &Context) -> Result<()> {
        self.chain.bind(cx)?;
        self.chain.observer.rows.check()
    }

    #[inline]
    pub(crate) fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if self.is_timed {
            self.advance(event.time);
            self.track(cx, event)?;
        }
        if let What::Lost { count, until } = event.what {
            self.lose(event.time, until, count);
        }
        self.chain.event(cx, event)?;
        if self.is_timed {
            self.chain.observer.explain(Some(event.time));
        }
        Ok(())
    }

    #[inline(never)]
    fn track(&mut self, cx: &Context, event: &Event) -> Result<()> {
        match (&mut self.tracker, &mut self.chain.observer.history) {
            (Some(tracker), Some(history)) => tracker.event(cx, event, |step| {
                history.call(step);
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    #[cold]
    fn lose(&mut self, time: Nanos, until: Nanos, count: u64) {
        let spans = &mut self.chain.observer;
        for heatmap in spans.heatmap.iter_mut() {
            heatmap.lose(time, until);
        }
        for history in spans.history.iter_mut() {
            history.lose(time);
        }
        self.loss_until = self.loss_until.max(Some(until));
        if let Some(period) = &mut self.period {
            period.lost = period.lost.saturating_add(count);
            period.has_gaps = true;
        }
    }

    /// No event before `now` is still to come.
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.chain.observer.explain(Some(now));
        if let Some(current) = self.chain.observer.first_hit.and_then(|time| self.current(time))
            && now >= current.until
        {
            self.close(current);
            self.period = self.period_at(current.origin, now);
        }
    }

    fn current(&mut self, origin: Nanos) -> Option<Period> {
        self.period = self.period.or_else(|| self.period_at(origin, origin));
        self.period
    }

    fn period_at(&self, origin: Nanos, time: Nanos) -> Option<Period> {
        let length = self.interval?;
        let from = Nanos(time.0 - time.since(origin).0 % length.0);
        let has_gaps = self.loss_until.is_some_and(|until| until >= from);
        Some(Period { origin, from, until: from.plus(length), lost: 0, has_gaps })
    }

    /// A period in which nothing happened gets no table: a long silence would print millions.
    fn close(&mut self, mut period: Period) {
        let totals = self.totals();
        let lines = self.chain.observer.rows.period();
        let before = std::mem::replace(&mut self.before_period, totals);
        period.has_gaps |= totals.over_limit > before.over_limit;
        let is_idle = lines.is_empty() && period.lost == 0;
        let report = self.report(lines, totals, before);
        if !is_idle || report.unpaired_starts + report.unpaired_ends > 0 {
            self.chain.observer.findings.push_back(Finding::Period(period, report));
        }
    }

    /// Takes what has become known, oldest first. Call it after each event.
    #[inline]
    pub(crate) fn next_finding(&mut self) -> Option<Finding> {
        self.chain.observer.findings.pop_front()
    }

    /// After the last event. It may leave further findings.
    pub(crate) fn finish(&mut self, cx: &mut Context) -> Result<Report> {
        if let (Some(tracker), Some(history)) =
            (&mut self.tracker, &mut self.chain.observer.history)
        {
            tracker.finish(cx, |_, step| {
                history.call(step);
                Ok(())
            })?;
        }
        self.chain.observer.explain(None);
        // Close the period before open starts are given up, as a live run may have done already.
        if let Some(period) = self.chain.observer.first_hit.and_then(|time| self.current(time)) {
            self.close(period);
        }
        self.chain.finish(cx)?;
        self.chain.observer.rows.check()?;
        self.chain.observer.explain(None);
        if self.chain.observer.rows.overflowed() {
            cx.quality.note("the row (others) has the values past the limit set by --max-rows");
        }
        if self.chain.observer.history.as_ref().is_some_and(History::left_some_out) {
            cx.quality.note(format!("only the first {MAX_ENDLESS} starts with no end have detail"));
        }
        let lines = self.chain.observer.rows.whole();
        Ok(self.report(lines, self.totals(), Totals::default()))
    }

    pub(crate) fn heatmap(&self) -> Option<&Heatmap> {
        self.chain.observer.heatmap.as_ref()
    }

    fn totals(&self) -> Totals {
        let outliers = self.chain.observer.outliers;
        self.chain.counts().fold(Totals { outliers, ..Totals::default() }, |sum, link| Totals {
            unpaired_starts: sum.unpaired_starts + link.unpaired_starts,
            unpaired_ends: sum.unpaired_ends + link.unpaired_ends,
            over_limit: sum.over_limit + link.over_limit,
            ..sum
        })
    }

    fn report(&self, mut lines: Vec<Line>, now: Totals, before: Totals) -> Report {
        let steps = self.chain.steps();
        for link in 0..steps.links() {
            if lines.iter().all(|line| line.link != link) {
                let [start, end] = steps.names(link);
                let figures = Latency::default().figures();
                let histogram = Vec::new();
                lines.push(Line { link, start, end, group: Group::All, figures, histogram });
            }
        }
        lines.sort_by_key(|line| match (self.sort, &line.group) {
            (Some(measure), _) => (0, Reverse(line.figures.measure(measure))),
            (None, Group::All) => (line.link, Reverse(0)),
            (None, _) => (line.link, Reverse(line.figures.measure(Measure::Total))),
        });
        Report {
            lines,
            outliers: now.outliers - before.outliers,
            unpaired_starts: now.unpaired_starts - before.unpaired_starts,
            unpaired_ends: now.unpaired_ends - before.unpaired_ends,
        }
    }
}
