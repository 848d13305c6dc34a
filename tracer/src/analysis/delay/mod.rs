//! The `delay` analysis, which measures the time from each event in a chain to the next.

mod breakdown;
mod detail;
mod failure;
mod findings;
mod history;
mod nested;
mod options;
mod rows;
mod spans;
mod worst;

use std::cmp::Reverse;

pub(crate) use breakdown::{Breakdown, Part, PartKind};
pub(crate) use detail::{Entry, Outlier, Same, Window};
pub(crate) use failure::{KILLED_IN_SPAN, command_failed};
pub(crate) use findings::{Finding, Report, StackTime};
pub(crate) use nested::specs_beside;
pub(crate) use options::{Listing, Options};
pub(crate) use rows::{Layout, Line};

use super::grouping::Group;
use super::heatmap::Heatmap;
use super::metric::Metric;
use super::never_fired::never_fired;
use super::period::{Period, Periods};
use crate::error::Result;
use crate::event::{Context, Event, Quality, SYS_ENTER, SYS_EXIT, What};
use crate::pairing::Counts;
use crate::pairing::chain::ChainPairer;
use crate::syscall::{Step, Tracker};
use crate::text::count;
use crate::units::Nanos;
use history::{History, MAX_ENDLESS};
use spans::Spans;

/// Running totals since the start. Each `--interval` period reports their increase.
#[derive(Clone, Copy, Default)]
struct Totals {
    outliers: u64,
    unpaired_starts: u64,
    unpaired_ends: u64,
    over_limit: u64,
}

pub(crate) struct Delay {
    chain: ChainPairer<Spans>,
    sort: Option<Metric>,
    periods: Option<Periods>,
    before_period: Totals,
    /// Pairs system call entries with exits, if `--detail` or `--breakdown` needs them.
    tracker: Option<Tracker>,
    shows_syscalls: bool,
    /// Whether any traced process crashed. This is known only if the source records signals.
    saw_crash: bool,
    /// The processes that died of SIGKILL. This too is known only if the source records signals.
    killed: Vec<u32>,
}

impl Delay {
    pub(crate) fn new(options: &Options) -> Self {
        let shows_syscalls = options.window.as_ref().is_some_and(|window| window.syscalls);
        let spans = Spans::new(options);
        let mut chain = ChainPairer::new(options.steps.clone(), &options.context, spans);
        chain.outermost = options.outermost;
        Self {
            chain,
            sort: options.sort,
            periods: options.interval.map(Periods::new),
            before_period: Totals::default(),
            tracker: (shows_syscalls || options.breakdown).then(Tracker::default),
            shows_syscalls,
            saw_crash: false,
            killed: Vec::new(),
        }
    }

    /// Checks that the argument names in the options exist, before a live target starts.
    pub(crate) fn ready(&mut self, cx: &Context) -> Result<()> {
        self.chain.bind(cx)?;
        self.chain.observer.rows.check()
    }

    #[inline(always)]
    pub(crate) fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.advance(cx, event.time);
        self.chain.observer.meter.event(cx, event);
        self.follow(cx, event)?;
        match event.what {
            What::Lost { count, until } => self.lose(event.time, until, count),
            What::Killed(Some(libc::SIGKILL)) => self.killed.push(event.pid),
            What::Killed(Some(signal)) => self.saw_crash |= failure::is_crash(signal),
            _ => {}
        }
        self.chain.event(cx, event)?;
        self.chain.observer.explain(Some(event.time));
        Ok(())
    }

    #[inline]
    fn follow(&mut self, cx: &Context, event: &Event) -> Result<()> {
        let spans = &mut self.chain.observer;
        if let Some(clocks) = &mut spans.clocks {
            clocks.event(event);
        }
        if let Some(breakdown) = &mut spans.breakdown
            && event.kind().is_none()
        {
            breakdown.other(event);
        }
        let Some(tracker) = &mut self.tracker else { return Ok(()) };
        tracker.event(cx, event, |step| take_call(spans, self.shows_syscalls, step))
    }

    #[cold]
    fn lose(&mut self, time: Nanos, until: Nanos, count: u64) {
        let spans = &mut self.chain.observer;
        if let Some(heatmap) = &mut spans.heatmap {
            heatmap.lose(time, until);
        }
        if let Some(history) = &mut spans.history {
            history.lose(time);
        }
        if let Some(periods) = self.periods() {
            periods.lose(count, until);
        }
    }

    /// Describes how the traced program failed, if it did. Call it after [`Self::finish`].
    pub(crate) fn failure(&self, quality: &Quality) -> Option<&'static str> {
        self.crash(quality).or(self.was_killed_in_span(quality).then_some(KILLED_IN_SPAN))
    }

    /// Whether SIGKILL ended a process that had an open span. An idle process does not count, since
    /// we or a script may stop a server that way. Call this after [`Self::finish`].
    pub(crate) fn was_killed_in_span(&self, quality: &Quality) -> bool {
        let unfinished = &self.chain.observer.unfinished;
        !quality.stopped && self.killed.iter().any(|pid| unfinished.contains(pid))
    }

    /// Returns, for each pair of consecutive steps, how many starts and ends paired up.
    pub(crate) fn link_counts(&self) -> Vec<Counts> {
        self.chain.counts().collect()
    }

    /// Says how the program failed, if it crashed or exited with an error. Call it after the run.
    pub(crate) fn crash(&self, quality: &Quality) -> Option<&'static str> {
        if command_failed(quality.status, quality.stopped) {
            return Some("the command failed");
        }
        self.saw_crash.then_some("a traced process crashed")
    }

    /// Advances to `now`. The source guarantees that no earlier event will follow.
    #[inline]
    pub(crate) fn advance(&mut self, cx: &Context, now: Nanos) {
        if let Some(ended) = self.periods().and_then(|periods| periods.advance(now)) {
            self.close(cx, ended);
        }
        self.chain.observer.explain(Some(now));
    }

    fn periods(&mut self) -> Option<&mut Periods> {
        let periods = self.periods.as_mut()?;
        if let Some(time) = self.chain.observer.first_hit {
            periods.begin(time);
        }
        Some(periods)
    }

    /// Queues the period's table. Empty tables are skipped, since a long idle stretch would print
    /// millions of them.
    fn close(&mut self, cx: &Context, mut period: Period) {
        // Report the outliers due in this period first, so that they come before its table.
        self.chain.observer.explain(Some(period.until));
        let totals = self.totals();
        let spans = &mut self.chain.observer;
        let lines = spans.rows.period(cx.quality(), spans.stacks.as_ref());
        let before = std::mem::replace(&mut self.before_period, totals);
        period.has_gaps |= totals.over_limit > before.over_limit;
        let is_idle = lines.is_empty() && period.lost == 0;
        let report = self.report(lines, totals, before);
        if !is_idle || report.unpaired_starts + report.unpaired_ends > 0 {
            self.chain.observer.findings.push_back(Finding::Period(period, Box::new(report)));
        }
    }

    /// Takes the oldest finding that is ready to print. Call this method after each event.
    #[inline]
    pub(crate) fn next_finding(&mut self) -> Option<Finding> {
        self.chain.observer.findings.pop_front()
    }

    /// Returns the whole run's report. Then call [`Self::next_finding`] for the remaining findings.
    pub(crate) fn finish(&mut self, cx: &mut Context) -> Result<Report> {
        let has_syscalls = [SYS_ENTER, SYS_EXIT].iter().all(|name| cx.names().contains(name));
        if let Some(tracker) = &mut self.tracker
            && (self.shows_syscalls || has_syscalls)
        {
            let spans = &mut self.chain.observer;
            tracker.finish(cx, |_, step| take_call(spans, self.shows_syscalls, step))?;
        }
        // Close the last period before counting open starts as unpaired. A live run's timer may
        // close it that early, and a recording of the run must give the same report.
        if let Some(period) = self.periods().and_then(Periods::finish) {
            self.close(cx, period);
        }
        self.chain.observer.explain(None);
        self.chain.finish(cx)?;
        let spans = &mut self.chain.observer;
        spans.rows.check()?;
        spans.explain(None);
        spans.report_worst();
        if spans.breakdown.as_ref().is_some_and(|it| it.has_pairs()) {
            cx.quality.require_nesting();
        }
        let lines = spans.rows.whole(cx.quality(), spans.stacks.as_ref());
        let breakdown = spans.breakdown.as_ref().map(|it| it.finish(cx.quality.has_switches));
        self.add_notes(cx, has_syscalls);
        let report = self.report(lines, self.totals(), Totals::default());
        Ok(Report {
            stacks: self.stack_times(),
            breakdown,
            silent: self.silent_steps(cx),
            ..report
        })
    }

    fn silent_steps(&self, cx: &Context) -> Vec<String> {
        let steps = self.chain.steps();
        let counts = self.link_counts();
        let mut silent = Vec::new();
        for (at, specs) in steps.steps.iter().enumerate() {
            let (hits, name) = match counts.get(at) {
                Some(link) => (link.starts, &steps.names(at)[0]),
                None => {
                    (counts[at - 1].paired + counts[at - 1].unpaired_ends, &steps.names(at - 1)[1])
                }
            };
            if hits == 0 {
                silent.push(never_fired(name, specs, cx));
            }
        }
        silent
    }

    fn add_notes(&self, cx: &mut Context, has_syscalls: bool) {
        let spans = &self.chain.observer;
        super::stacks::add_notes(spans.stacks.as_ref(), &mut cx.quality);
        let quality = &mut cx.quality;
        if !self.shows_syscalls {
            quality.drop_path_notes();
        }
        if spans.rows.overflowed() {
            quality.note("the row (others) has the values past the limit set by --max-rows");
        }
        if spans.history.as_ref().is_some_and(History::left_some_out) {
            quality.note(format!("only the first {MAX_ENDLESS} starts with no end have detail"));
        }
        let nesting = self.chain.nesting();
        if !self.chain.outermost && nesting.in_pairs > 0 {
            let inner = count(nesting.in_pairs, "span");
            quality.note(format!(
                "starts nest: {inner} lay inside others with the same key, so that time counts \
                 twice; --outermost leaves them out"
            ));
        }
        if self.chain.outermost && nesting.in_unpaired > 0 {
            let inner = count(nesting.in_unpaired, "span");
            quality.note(format!("--outermost left out {inner} inside starts that had no end"));
        }
        if spans.clocks.is_some() && spans.crossed_threads > 0 {
            let crossed = count(spans.crossed_threads, "span");
            quality.note(format!(
                "{crossed} ended in another thread; only the thread of the start is followed"
            ));
        }
        let Some(breakdown) = &spans.breakdown else { return };
        for (has, lack) in [
            (
                breakdown.has_pairs(),
                "marker pairs, such as X_start and X_done; name them with --context",
            ),
            (has_syscalls, "system calls; `record --syscalls` takes them"),
            (quality.has_switches, "thread states; perf takes them, as in `record --states`"),
        ] {
            if !has {
                quality.note(format!("the breakdown has no {lack}"));
            }
        }
    }

    fn stack_times(&self) -> Option<Vec<StackTime>> {
        let spans = &self.chain.observer;
        let stacks = spans.stacks.as_ref().filter(|stacks| stacks.any())?;
        let mut sums: Vec<_> = spans.stack_times.iter().collect();
        sums.sort_unstable_by_key(|&(name, (_, total))| (Reverse(total), name));
        let times = sums.into_iter().map(|(&(link, id), &(calls, total))| StackTime {
            steps: self.chain.steps().names(link),
            stack: stacks.get(id),
            calls,
            total,
        });
        Some(times.collect())
    }

    pub(crate) fn heatmap(&self) -> Option<&Heatmap> {
        self.chain.observer.heatmap.as_ref()
    }

    fn totals(&self) -> Totals {
        Totals {
            outliers: self.chain.observer.outliers,
            unpaired_starts: self.chain.counts().map(|link| link.unpaired_starts).sum(),
            unpaired_ends: self.chain.counts().map(|link| link.unpaired_ends).sum(),
            over_limit: self.chain.counts().map(|link| link.over_limit).sum(),
        }
    }

    fn report(&self, mut lines: Vec<Line>, now: Totals, before: Totals) -> Report {
        let steps = self.chain.steps();
        for link in 0..steps.links() {
            if lines.iter().all(|line| line.link != link) {
                lines.push(Line::empty(link, steps.names(link)));
            }
        }
        lines.sort_by_key(|line| match (self.sort, &line.group) {
            (Some(metric), _) => (0, Reverse(line.figures.get(metric))),
            (None, Group::All) => (line.link, Reverse(None)),
            (None, _) => (line.link, Reverse(line.figures.get(Metric::Total))),
        });
        Report {
            lines,
            outliers: now.outliers - before.outliers,
            unpaired_starts: now.unpaired_starts - before.unpaired_starts,
            unpaired_ends: now.unpaired_ends - before.unpaired_ends,
            ..Report::default()
        }
    }
}

fn take_call(spans: &mut Spans, is_shown: bool, step: Step<'_>) -> Result<()> {
    if let (Some(breakdown), Step::Ended(call, end)) = (&mut spans.breakdown, step) {
        breakdown.syscall(call, end);
    }
    if let Some(history) = &mut spans.history
        && is_shown
    {
        history.call(step);
    }
    Ok(())
}
