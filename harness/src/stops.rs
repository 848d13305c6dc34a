//! When the tracer stopped the program, and so by how much a span may be too long.

use sdt_tracer::{Nanos, What};

use crate::sandbox::Observed;

/// The tracer times each stop, but not how long it and the thread took to wake. We allow this much
/// for the two. They usually take under 100 µs, but either may have to wait for a CPU.
const MAX_WAKEUPS: Nanos = Nanos(1_000_000);

struct Stop {
    start: Nanos,
    end: Nanos,
    /// The most time that all earlier stops together can have cost.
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
            let length = match event.what {
                // `queued` is true only on average, so it says nothing of a single span.
                What::Stop { length, .. } => length,
                // A thread stops as it exits too, but no event follows its exit.
                What::Exit if uses_ptrace => Nanos(0),
                _ => continue,
            };
            let start = event.time.since(length);
            all.stops.push(Stop { start, end: event.time, cost_before: all.total_cost });
            all.total_cost = all.total_cost.plus(length).plus(MAX_WAKEUPS);
        }
        all
    }

    /// A lower bound on how long the span between these times would have taken untraced. Stops of
    /// every thread are subtracted, because the span's thread may have waited for a stopped one.
    pub(crate) fn shortest_span(&self, start: Nanos, end: Nanos) -> Nanos {
        let cost_before =
            |at: usize| self.stops.get(at).map_or(self.total_cost, |it| it.cost_before);
        let first = self.stops.partition_point(|stop| stop.end < start);
        let after = self.stops.partition_point(|stop| stop.start <= end);
        let mut cost = cost_before(after).since(cost_before(first));
        // The first and the last stop may lie partly outside the span.
        if first < after {
            cost = cost.since(start.since(self.stops[first].start));
            cost = cost.since(self.stops[after - 1].end.since(end));
        }
        end.since(start).since(cost)
    }
}
