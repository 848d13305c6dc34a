//! Tracks when the tracer stopped the program, to bound the time that stops added to a span.

use sdt_tracer::{Nanos, What};

use crate::sandbox::Observed;

/// The time allowed per stop for waking the tracer and then the thread, which usually takes under
/// 100 µs. It also covers any run-queue wait that the stop's `max_queued` does not include yet.
const MAX_WAKEUPS: Nanos = Nanos(1_000_000);

struct Stop {
    start: Nanos,
    end: Nanos,
    /// An upper bound on how long the thread and the tracer waited for a CPU just before `start`.
    max_queued: Nanos,
    /// An upper bound on the total cost of all earlier stops.
    cost_before: Nanos,
}

/// The stops of all threads, in order. There are none if the back end never stops the program.
#[derive(Default)]
pub(crate) struct Stops {
    stops: Vec<Stop>,
    total_cost: Nanos,
}

impl Stops {
    pub(crate) fn of(run: &Observed) -> Self {
        let mut all = Self::default();
        let uses_ptrace = run.capabilities().is_some_and(|it| it.uses_ptrace);
        for event in &run.events {
            let (length, max_queued) = match event.what {
                // Ignore `queued`, which is accurate only on average and not for a single stop.
                What::Stop { length, max_queued, .. } => (length, max_queued),
                // Under ptrace a thread also stops as it exits, but no `Stop` event reports that.
                What::Exit if uses_ptrace => (Nanos(0), Nanos(0)),
                _ => continue,
            };
            let start = event.time.since(length);
            match all.stops.last_mut() {
                // The jump back end reports a stop at a trap as two adjacent events, so merge them.
                Some(last) if last.end == start => {
                    last.end = event.time;
                    last.max_queued = last.max_queued.plus(max_queued);
                }
                _ => {
                    let cost_before = all.total_cost;
                    all.stops.push(Stop { start, end: event.time, max_queued, cost_before });
                    all.total_cost = all.total_cost.plus(MAX_WAKEUPS);
                }
            }
            all.total_cost = all.total_cost.plus(length).plus(max_queued);
        }
        all
    }

    /// A lower bound on how long the span from `start` to `end` would have taken untraced. Stops in
    /// all threads are subtracted, because the span's thread may have waited for a stopped thread.
    pub(crate) fn shortest_span(&self, start: Nanos, end: Nanos) -> Nanos {
        let cost_before =
            |at: usize| self.stops.get(at).map_or(self.total_cost, |it| it.cost_before);
        let first = self.stops.partition_point(|stop| stop.end < start);
        let after = self.stops.partition_point(|stop| stop.start <= end);
        let mut cost = cost_before(after).since(cost_before(first));
        // The first and the last stop may lie partly outside the span.
        if first < after {
            let stop = &self.stops[first];
            if stop.start <= start {
                cost = cost.since(start.since(stop.start)).since(stop.max_queued);
            }
            cost = cost.since(self.stops[after - 1].end.since(end));
        }
        end.since(start).since(cost)
    }
}
