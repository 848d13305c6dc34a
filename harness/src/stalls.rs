//! Finds the spans that perf may have lengthened by an unknown time.
//!
//! The kernel copies perf's events at each fork and frees them at each exit, under locks that any
//! other tracer can hold for hundreds of milliseconds.

use std::collections::HashMap;

use sdt_tracer::{Event, Nanos, What};

use crate::facts::TaskEvent;

/// How long an exit may go on after perf has reported it.
const MAX_EXIT: Nanos = Nanos(1_000_000_000);

#[derive(Default)]
pub(crate) struct Stalls {
    /// The times of all forks and exits.
    all: Vec<Nanos>,
    /// For each process, the times of the exits that it can wait for: its threads' and children's.
    exits: HashMap<u32, Vec<Nanos>>,
}

fn has_any(times: &[Nanos], from: Nanos, to: Nanos) -> bool {
    times.get(times.partition_point(|&time| time < from)).is_some_and(|&time| time <= to)
}

impl Stalls {
    pub(crate) fn of(task_events: &[TaskEvent<'_>]) -> Self {
        let mut stalls = Self::default();
        let mut creators = HashMap::new();
        for TaskEvent { event, .. } in task_events {
            match event.what {
                What::Fork { parent_pid, .. } => {
                    creators.insert(event.tid, parent_pid);
                }
                What::Exit => {
                    let waiter = creators.remove(&event.tid).unwrap_or(event.pid);
                    stalls.exits.entry(waiter).or_default().push(event.time);
                }
                _ => continue,
            }
            stalls.all.push(event.time);
        }
        stalls
    }

    pub(crate) fn may_lengthen(&self, start: &Event, end: &Event) -> bool {
        let mut exits = [start.pid, end.pid].into_iter().filter_map(|pid| self.exits.get(&pid));
        has_any(&self.all, start.time, end.time)
            || exits.any(|times| has_any(times, start.time.since(MAX_EXIT), start.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64, pid: u32, what: What) -> Event {
        Event::new(Nanos(millis * 1_000_000), pid, pid, what)
    }

    /// Whether a span of process 1, from 2 to 3 s, is in doubt if `parent_pid` has such a child.
    fn is_in_doubt(parent_pid: u32, forked: u64, exited: u64) -> bool {
        let fork = What::Fork { parent_pid, parent_tid: parent_pid };
        let events = [at(forked, 9, fork), at(exited, 9, What::Exit)];
        let stalls = Stalls::of(&events.each_ref().map(|event| TaskEvent { after: 0, event }));
        stalls.may_lengthen(&at(2000, 1, What::Exit), &at(3000, 1, What::Exit))
    }

    #[test]
    fn any_fork_or_exit_in_the_span_counts() {
        assert!(is_in_doubt(5, 2500, 4000));
        assert!(is_in_doubt(5, 0, 2500));
        assert!(!is_in_doubt(1, 1999, 3001));
    }

    #[test]
    fn an_exit_just_before_the_span_counts_if_its_process_can_wait_for_it() {
        assert!(is_in_doubt(1, 0, 1500));
        assert!(!is_in_doubt(5, 0, 1500));
        assert!(!is_in_doubt(1, 0, 900));
    }
}
