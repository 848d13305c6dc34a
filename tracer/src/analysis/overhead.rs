//! Estimates the tracing overhead in each span, from the probe hits and stops inside it.

use std::collections::VecDeque;

use crate::event::{Context, Event, What, cost_of_copying};
use crate::units::Nanos;

/// A row is flagged in the report if its overhead exceeds 1/`FACTOR` of its median.
pub(crate) const FACTOR: u64 = 5;

pub(crate) fn is_large(cost: Nanos, time: Nanos) -> bool {
    cost.0.saturating_mul(FACTOR) > time.0
}

/// The cost of tracing in nanoseconds, either for one span or as a thread's running total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Charge {
    /// The cost of hits and stops together.
    pub(crate) all: u64,
    pub(crate) stops: u64,
}

impl Charge {
    #[inline]
    fn minus(self, earlier: Self) -> Self {
        Self {
            all: self.all.saturating_sub(earlier.all),
            stops: self.stops.saturating_sub(earlier.stops),
        }
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self {
            all: self.all.saturating_add(other.all),
            stops: self.stops.saturating_add(other.stops),
        }
    }
}

/// How many recent charges to keep per thread, to cost a span that began in another thread.
const HISTORY: usize = 128;
/// Accounts are allocated for this many consecutive thread ids at a time.
const PAGE: usize = 256;
/// Linux gives no thread id above this (`PID_MAX_LIMIT`).
const MAX_TID: usize = 1 << 22;

#[derive(Default)]
struct Account {
    total: Charge,
    /// The time of each recent charge, and the running total just before it.
    history: VecDeque<(Nanos, Charge)>,
    /// The time of the latest `Stop` event.
    stopped_at: Option<Nanos>,
    /// The wake-up cost that `defer_wakeup` held back, to be charged at the next `Stop` event.
    deferred: Option<u64>,
}

impl Account {
    /// Call this for a hit that splits a stop into two `Stop` events. The first was charged for
    /// waking both the tracer and the thread. The thread wakes after the hit, so we defer that half
    /// of `wakeups` to the second.
    #[cold]
    fn defer_wakeup(&mut self, wakeups: Nanos) {
        if self.deferred.is_none() {
            let half = wakeups.0 / 2;
            self.total = self.total.minus(Charge { all: half, stops: half });
            self.deferred = Some(half);
        }
    }

    /// The wake-up cost of a `Stop` event. A stop split into two events pays `wakeups` only once.
    fn wakeups_of_stop(&mut self, end: Nanos, length: Nanos, wakeups: Nanos) -> Nanos {
        let is_second_part = self.stopped_at.replace(end) == Some(end.since(length));
        let deferred = Nanos(self.deferred.take().unwrap_or(0));
        if is_second_part { deferred } else { deferred.plus(wakeups) }
    }
}

/// Keeps a running total of the cost of tracing for each thread. A span's overhead is the growth
/// of that total from its start to its end.
#[derive(Default)]
pub(crate) struct Meter {
    /// For each event kind, the cost of one hit: first without a stack, then with one.
    costs: Vec<[u64; 2]>,
    /// Each thread's account, in pages indexed by thread id, so that a lookup needs no hashing.
    pages: Vec<Option<Box<[Account; PAGE]>>>,
    keeps_history: bool,
    /// The current event's thread. `reading` is its total tracing overhead before that event.
    tid: u32,
    reading: Charge,
    /// The cost of copying the latest hit's text. perf does that before it reads the clock, so a
    /// span is charged for its end's text too.
    copying: Nanos,
}

impl Meter {
    /// Creates a meter. Set `crosses_threads` if a span may start in one thread and end in another.
    pub(crate) fn new(crosses_threads: bool) -> Self {
        Self { keeps_history: crosses_threads, ..Self::default() }
    }

    /// Charges the event's tracing cost to its thread, if the costs are known. Call this for each
    /// event before it starts or ends a span.
    #[inline(always)]
    pub(crate) fn event(&mut self, cx: &Context, event: &Event) {
        let Some(costs) = &cx.quality().costs else { return };
        let charge = match event.what {
            What::Hit(kind) => {
                if kind.index() >= self.costs.len() {
                    self.bind(cx);
                }
                let costs = self.costs[kind.index()];
                self.copying = cost_of_copying(Nanos(costs[0]), cx.kind(kind), &event.args);
                let cost = Nanos(costs[usize::from(!event.stack.is_empty())]);
                Charge { all: cost.plus(self.copying).0, stops: 0 }
            }
            What::Stop { length, queued, .. } => {
                let account = self.account(event.tid);
                let wakeups = account.wakeups_of_stop(event.time, length, costs.wakeups);
                let cost = length.plus(queued).plus(wakeups).0;
                Charge { all: cost, stops: cost }
            }
            What::Exit => return self.account(event.tid).history = VecDeque::new(),
            _ => return,
        };
        let keeps_history = self.keeps_history;
        let account = self.account(event.tid);
        if account.stopped_at == Some(event.time) && event.kind().is_some() {
            account.defer_wakeup(costs.wakeups);
        }
        let before = account.total;
        account.total = before.plus(charge);
        if keeps_history {
            if account.history.len() == HISTORY {
                account.history.pop_front();
            }
            account.history.push_back((event.time, before));
        }
        self.tid = event.tid;
        self.reading = before;
    }

    #[cold]
    fn bind(&mut self, cx: &Context) {
        let Some(costs) = &cx.quality().costs else { return };
        for kind in &cx.kinds()[self.costs.len()..] {
            self.costs.push([false, true].map(|has_stack| {
                match kind.probe_type().and_then(|probe| costs.hit(probe, has_stack)) {
                    Some(cost) if !cost.is_stop => cost.time.0,
                    _ => 0,
                }
            }));
        }
    }

    #[inline(always)]
    fn account(&mut self, tid: u32) -> &mut Account {
        #[cold]
        fn new_page() -> Box<[Account; PAGE]> {
            Box::new(std::array::from_fn(|_| Account::default()))
        }
        let tid = tid as usize % MAX_TID;
        if tid / PAGE >= self.pages.len() {
            self.pages.resize_with(tid / PAGE + 1, || None);
        }
        &mut self.pages[tid / PAGE].get_or_insert_with(new_page)[tid % PAGE]
    }

    /// The thread's total overhead before the current hit. Store it with a span that starts here.
    #[inline]
    pub(crate) fn reading(&self) -> Charge {
        self.reading
    }

    /// The overhead of a span that ends at the current hit. The span began at `start` in thread
    /// `tid`, and `reading` is what [`Self::reading`] returned then.
    #[inline(always)]
    pub(crate) fn since(&mut self, tid: u32, reading: Charge, start: Nanos, span: Nanos) -> Charge {
        // If costs are unknown, `pages` is empty and `self.tid` is never set, so `tid` is ignored.
        let charge = if tid == self.tid || self.pages.is_empty() {
            self.reading.minus(reading)
        } else {
            self.account(tid).total.minus(reading).plus(self.current_thread_since(start))
        };
        // Cap the overhead at the span's length, since costs are estimates and stops may overlap.
        let all = charge.all.saturating_add(self.copying.0);
        Charge { all: all.min(span.0), stops: charge.stops.min(span.0) }
    }

    /// The tracing overhead charged to the current thread between `start` and the current hit.
    #[inline(never)]
    fn current_thread_since(&mut self, start: Nanos) -> Charge {
        let reading = self.reading;
        let history = &self.account(self.tid).history;
        let first = history.partition_point(|&(time, _)| time < start);
        let (Some(&(oldest, before)), Some(&(now, _))) = (history.get(first), history.back())
        else {
            return Charge::default();
        };
        let mut charge = reading.minus(before);
        if first == 0 && history.len() == HISTORY {
            // The span began before our history, so extrapolate, assuming a constant rate of hits.
            let scale = now.since(start).0 as f64 / now.since(oldest).0.max(1) as f64;
            let hits = (charge.all.saturating_sub(charge.stops) as f64 * scale) as u64;
            charge.all = charge.stops.saturating_add(hits);
        }
        charge
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OverheadSum {
    total: Charge,
    max: u64,
}

impl OverheadSum {
    #[inline(always)]
    pub(crate) fn add(&mut self, charge: Charge) {
        self.total = self.total.plus(charge);
        self.max = self.max.max(charge.all);
    }

    pub(crate) fn overhead(&self, spans: u64) -> Overhead {
        Overhead { mean: Nanos(self.total.all / spans.max(1)), max: Nanos(self.max) }
    }

    /// Whether the mean time lost to stops is large compared with the median span, `p50`.
    pub(crate) fn is_distorted(&self, spans: u64, p50: Nanos) -> bool {
        is_large(Nanos(self.total.stops / spans.max(1)), p50)
    }
}

/// The mean and maximum tracing overhead per span, over the spans of one row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overhead {
    pub(crate) mean: Nanos,
    pub(crate) max: Nanos,
}

/// A lower bound on the time `value` without tracing. `overhead` is only an estimate, so it is
/// subtracted twice.
pub(crate) fn least_without(value: f64, overhead: f64) -> f64 {
    (value - 2.0 * overhead).max(0.0)
}

/// Converts `percent` of `base` to a percentage of `base - overhead`. Returns `None` if the
/// overhead is at least half of `base`, which leaves too much uncertainty.
pub(crate) fn undiluted(percent: f64, base: f64, overhead: f64) -> Option<f64> {
    // This covers a count, and a time of 0 whose overhead is not known.
    if overhead == 0.0 {
        return Some(percent);
    }
    (2.0 * overhead < base).then(|| percent * base / (base - overhead))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Costs, HitCost, Kind, KindId, ProbeType, SYS_ENTER, Stream};

    const HIT: What = What::Hit(KindId(0));
    const STOP: What = What::Stop { length: Nanos(30), queued: Nanos(20), max_queued: Nanos(90) };

    /// The overhead from the first event to the last, where a hit costs 10 and wake-ups cost 100.
    fn overhead(events: &[(u64, u32, What)]) -> Charge {
        let mut sink = |_: &Context, _: &Event| Ok(());
        let mut stream = Stream::new(&mut sink);
        stream.define(Kind::new(SYS_ENTER, Vec::new()));
        let hit = HitCost { time: Nanos(10), is_stop: false };
        let hits = [((ProbeType::Tracepoint, false), hit)].into();
        stream.quality().costs = Some(Costs { hits, stop: Nanos(0), wakeups: Nanos(100) });
        let cx = stream.finish();
        let mut meter = Meter::new(true);
        // Charge thread 2 before the span starts. This charge must not count toward the span.
        meter.event(&cx, &Event::new(Nanos(0), 1, 2, STOP));
        let mut reading = None;
        for (time, tid, what) in events {
            meter.event(&cx, &Event::new(Nanos(*time), 1, *tid, what.clone()));
            reading.get_or_insert(meter.reading());
        }
        let (start, tid, _) = events[0];
        let span = Nanos(events[events.len() - 1].0 - start);
        meter.since(tid, reading.unwrap(), Nanos(start), span)
    }

    #[test]
    fn a_span_pays_for_its_start_and_for_what_lies_inside_in_its_own_thread() {
        let events = [(1, 1, HIT), (20, 1, HIT), (30, 2, STOP), (400, 1, STOP), (1000, 1, HIT)];
        assert_eq!(overhead(&events), Charge { all: 170, stops: 150 });
    }

    #[test]
    fn a_trap_is_shared_between_the_spans_before_and_after_its_hit() {
        let trap = [(500, 1, STOP), (500, 1, HIT), (530, 1, STOP)];
        let [first, last] = [[(1, 1, HIT)], [(1000, 1, HIT)]];
        assert_eq!(overhead(&[&first, &trap[..2]].concat()), Charge { all: 110, stops: 100 });
        assert_eq!(overhead(&[&first, &trap[..], &last].concat()), Charge { all: 220, stops: 200 });
    }

    #[test]
    fn a_span_that_changes_thread_pays_for_both_threads() {
        let events = [(1, 1, HIT), (300, 2, STOP), (400, 3, STOP), (1000, 2, HIT)];
        assert_eq!(overhead(&events), Charge { all: 160, stops: 150 });
    }

    #[test]
    fn hits_older_than_the_history_are_estimated() {
        let mut events = vec![(100, 1, HIT)];
        events.extend((2..=1001).map(|at| (100 * at, 2, HIT)));
        assert_eq!(overhead(&events), Charge { all: 10_010, stops: 0 });
    }

    #[test]
    fn overhead_does_not_hide_a_change() {
        assert_eq!(undiluted(9.9, 1000.0, 10.0), Some(10.0));
        assert_eq!(undiluted(6.0, 0.0, 0.0), Some(6.0));
        assert_eq!(undiluted(6.0, 1000.0, 400.0), Some(10.0));
        assert_eq!(undiluted(6.0, 1000.0, 500.0), None);
    }
}
