//! Tracks when the tracer stopped the program, to bound the time that stops added to a span.
//!
//! A stop's waits for a CPU are known only at a later stop: the tracer's at the next stop of any
//! thread, and the thread's at its own next stop. That one may lie outside the span.

use std::collections::HashMap;

use sdt_tracer::{Event, Nanos, What};

/// The time allowed per stop for waking the tracer and then the thread, which usually takes under
/// 100 µs. It also covers any run-queue wait that the stop's `max_queued` does not include yet.
const MAX_WAKEUPS: Nanos = Nanos(1_000_000);

#[derive(Default)]
struct Stop {
    tid: u32,
    start: Nanos,
    end: Nanos,
    is_exit: bool,
    /// An upper bound on how long the thread and the tracer waited since their previous stops.
    max_queued: Nanos,
    /// An upper bound on how long the thread waited after `end`. It is 0 if the very next stop is
    /// of the same thread, whose `max_queued` then has that wait.
    max_queued_after: Nanos,
    /// An upper bound on the total cost of all earlier stops.
    cost_before: Nanos,
}

impl Stop {
    fn cost(&self) -> Nanos {
        let waits = MAX_WAKEUPS.plus(self.max_queued).plus(self.max_queued_after);
        self.end.since(self.start).plus(waits)
    }
}

fn collect(events: &[Event]) -> Vec<Stop> {
    let mut stops: Vec<Stop> = Vec::new();
    for &Event { time, tid, ref what, .. } in events {
        let last = stops.last_mut().filter(|last| last.tid == tid);
        match (what, last) {
            // The jump back end reports a stop at a trap as two adjacent events, so merge them.
            (&What::Stop { length, max_queued, .. }, Some(last))
                if last.end == time.since(length) =>
            {
                last.end = time;
                last.max_queued = last.max_queued.plus(max_queued);
            }
            // Ignore `queued`, which is accurate only on average and not for a single stop.
            (&What::Stop { length, max_queued, .. }, _) => {
                let start = time.since(length);
                stops.push(Stop { tid, start, end: time, max_queued, ..Stop::default() });
            }
            // An exit's stop is reported as it begins, and lasts until this event.
            (What::Exit, Some(last)) => {
                last.end = time;
                last.is_exit = true;
            }
            _ => {}
        }
    }
    stops
}

/// The stops of all threads, in order. There are none if the back end never stops the program.
#[derive(Default)]
pub(crate) struct Stops(Vec<Stop>);

impl Stops {
    pub(crate) fn of(events: &[Event]) -> Self {
        let mut stops = collect(events);
        let end_of_run = events.last().map_or(Nanos(0), |event| event.time);
        let mut next_of_thread = HashMap::new();
        for (at, stop) in stops.iter_mut().enumerate().rev() {
            stop.max_queued_after = match next_of_thread.insert(stop.tid, (at, stop.max_queued)) {
                _ if stop.is_exit => Nanos(0),
                Some((next, _)) if next == at + 1 => Nanos(0),
                Some((_, max_queued)) => max_queued,
                // The thread never stopped again, so its wait is not known.
                None => end_of_run.since(stop.end),
            };
        }
        let mut total = Nanos(0);
        for stop in &mut stops {
            stop.cost_before = total;
            total = total.plus(stop.cost());
        }
        Self(stops)
    }

    /// A lower bound on how long the span from `start` to `end` would have taken untraced. Stops in
    /// all threads are subtracted, because the span's thread may have waited for a stopped thread.
    pub(crate) fn shortest_span(&self, start: Nanos, end: Nanos) -> Nanos {
        let (begun, later) = self.0.split_at(self.0.partition_point(|stop| stop.start <= end));
        let inside = &begun[begun.partition_point(|stop| stop.end < start)..];
        let Some((first, last)) = inside.first().zip(inside.last()) else {
            return end.since(start);
        };
        let mut cost = last.cost_before.plus(last.cost()).since(first.cost_before);
        // The first and the last stop may lie partly outside the span.
        if first.start <= start {
            cost = cost.since(start.since(first.start)).since(first.max_queued);
        }
        if last.end >= end {
            cost = cost.since(last.end.since(end)).since(last.max_queued_after);
        } else if let Some(next) = later.first() {
            cost = cost.plus(next.max_queued);
        }
        end.since(start).since(cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// A stop of 1 ms that ends at `end`. All times are in milliseconds.
    fn stop(tid: u32, end: u64, max_queued: u64) -> Event {
        let max_queued = Nanos(max_queued * MS);
        let what = What::Stop { length: Nanos(MS), queued: Nanos(0), max_queued };
        Event::new(Nanos(end * MS), 1, tid, what)
    }

    fn exit(tid: u32, time: u64) -> Event {
        Event::new(Nanos(time * MS), 1, tid, What::Exit)
    }

    /// The bound for a span from 100 to 200 ms.
    fn shortest(events: &[Event]) -> u64 {
        Stops::of(events).shortest_span(Nanos(100 * MS), Nanos(200 * MS)).0 / MS
    }

    #[test]
    fn waits_around_a_span_with_no_stop_cost_nothing() {
        assert_eq!(shortest(&[stop(1, 90, 30), stop(1, 210, 30), exit(1, 210)]), 100);
    }

    #[test]
    fn a_wait_that_is_reported_after_the_span_counts() {
        assert_eq!(shortest(&[stop(1, 150, 0), stop(1, 300, 30), exit(1, 300)]), 68);
        let other_threads = [stop(1, 150, 0), stop(2, 250, 10), stop(1, 300, 30), exit(1, 300)];
        assert_eq!(shortest(&other_threads), 58);
    }

    #[test]
    fn a_span_between_two_traps_has_only_the_wait_between_them() {
        let events = [stop(1, 100, 20), stop(1, 201, 30), stop(1, 300, 40), exit(1, 300)];
        assert_eq!(shortest(&events), 68);
    }

    #[test]
    fn a_thread_that_neither_stops_again_nor_exits_may_have_waited_to_the_end() {
        assert_eq!(shortest(&[stop(2, 150, 0), exit(1, 300)]), 0);
        assert_eq!(shortest(&[stop(2, 150, 0), exit(2, 153), exit(1, 300)]), 95);
    }
}
