//! Futex waits summed up by lock. A lock that is never contended makes no call, and has no row.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::syscalls::Unfinished;
use crate::error::Result;
use crate::event::{Context, Event, Sink, What};
use crate::pairing::{Distribution, Summary};
use crate::symbols::{DataPlace, Symbolizer};
use crate::syscall::{Call, End, Futex, Step, Tracker};
use crate::text;
use crate::units::{Address, Nanos};

/// A column to sort by, largest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    Contended,
    #[default]
    Total,
    Avg,
    Min,
    Max,
}

pub(crate) struct Row {
    pub(crate) pid: u32,
    pub(crate) comm: Option<String>,
    pub(crate) address: Address,
    /// The variable that holds it.
    pub(crate) name: Option<String>,
    /// `None` if no wait ended.
    pub(crate) waits: Option<Summary>,
    pub(crate) unfinished: Unfinished,
}

pub(crate) struct Report {
    pub(crate) rows: Vec<Row>,
    /// Waits for a thread to end, which are left out of the rows.
    pub(crate) joins: u64,
}

struct Lock {
    pid: u32,
    comm: Option<String>,
    address: Address,
    place: Option<DataPlace>,
    waits: Distribution,
    unfinished: Unfinished,
}

#[derive(Default)]
pub(crate) struct Locks {
    tracker: Tracker,
    waits: Waits,
}

#[derive(Default)]
struct Waits {
    locks: Vec<Lock>,
    /// For each process, the locks of its present program.
    by_address: HashMap<u32, HashMap<Address, usize>>,
    /// The lock that each thread waits for.
    waiting: HashMap<u32, usize>,
    /// The lock that each thread waits for again, if its next call is `restart_syscall`.
    interrupted: HashMap<u32, usize>,
    /// Every thread but a process's first, as process and thread.
    threads: HashSet<(u32, u32)>,
    joins: u64,
    /// Calls that may be waits, but for a lock that is not known.
    unplaced: u64,
}

impl Sink for Locks {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if event.tid != event.pid {
            self.waits.threads.insert((event.pid, event.tid));
        }
        self.tracker.event(cx, event, |step| self.waits.step(cx, step))?;
        let is_new_program = match event.what {
            What::Fork { parent_pid, .. } => parent_pid != event.pid,
            _ => matches!(event.what, What::Exec(_)),
        };
        if is_new_program {
            self.waits.by_address.remove(&event.pid);
        }
        Ok(())
    }

    fn advance(&mut self, _cx: &Context, time: Nanos) -> Result<()> {
        self.tracker.advance(time);
        Ok(())
    }
}

impl Locks {
    pub(crate) fn finish(mut self, cx: &mut Context, order: Order) -> Result<Report> {
        self.tracker.finish(cx, |cx, step| self.waits.step(cx, step))?;
        let mut symbols = Symbolizer::default();
        let rows = self.waits.locks.into_iter().filter_map(|mut lock| {
            let Lock { pid, comm, address, unfinished, .. } = lock;
            let waits = lock.waits.summary();
            (waits.is_some() || unfinished.count > 0).then(|| {
                let name = lock.place.and_then(|place| symbols.variable(cx, place));
                Row { pid, comm, address, name, waits, unfinished }
            })
        });
        let mut rows: Vec<Row> = rows.collect();
        rows.sort_by_key(|row| {
            let size = row.waits.map(|waits| match order {
                Order::Contended => waits.calls,
                Order::Total => waits.total.0,
                Order::Avg => waits.avg.0,
                Order::Min => waits.min.0,
                Order::Max => waits.max.0,
            });
            Reverse((size, row.unfinished.total))
        });
        symbols.explain(&mut cx.quality);
        if self.waits.unplaced > 0 {
            let calls = text::count(self.waits.unplaced, "futex call");
            cx.quality.note(format!(
                "left out {calls} whose lock is not known: the entry was not seen, or it is futex_waitv"
            ));
        }
        Ok(Report { rows, joins: self.waits.joins })
    }
}

impl Waits {
    fn step(&mut self, cx: &Context, step: Step<'_>) -> Result<()> {
        match step {
            Step::Entered(call) => self.enter(cx, call),
            Step::Ended(call, end) => self.end(call, end),
        }
        Ok(())
    }

    fn enter(&mut self, cx: &Context, call: &Call) {
        let interrupted = self.interrupted.remove(&call.tid);
        let lock = match Futex::of(call) {
            // `pthread_join` waits for as long as a shared word holds the thread's id. It would
            // top the table, and says nothing about contention. A mutex waits on 1 or 2.
            Some(Futex::Wait { shared_value: Some(tid @ 3..), .. })
                if self.threads.contains(&(call.pid, tid)) =>
            {
                self.joins += 1;
                None
            }
            Some(Futex::Wait { address, .. }) => Some(self.lock(cx, call, address)),
            Some(Futex::Restart) => interrupted,
            Some(Futex::Unknown) | None => None,
        };
        self.waiting.extend(lock.map(|lock| (call.tid, lock)));
    }

    fn lock(&mut self, cx: &Context, call: &Call, address: Address) -> usize {
        let pid = call.pid;
        *self.by_address.entry(pid).or_default().entry(address).or_insert_with(|| {
            self.locks.push(Lock {
                pid,
                comm: cx.comm(pid).or(cx.comm(call.tid)).map(str::to_owned),
                address,
                place: DataPlace::of(cx, pid, address),
                waits: Distribution::default(),
                unfinished: Unfinished::default(),
            });
            self.locks.len() - 1
        })
    }

    fn end(&mut self, call: &Call, end: End) {
        let Some(at) = self.waiting.remove(&call.tid) else {
            self.unplaced += u64::from(Futex::of(call) == Some(Futex::Unknown));
            return;
        };
        let lock = &mut self.locks[at];
        match call.span(end) {
            None => drop(lock.unfinished.add(call, end)),
            Some(_) if Futex::was_refused(end) => {}
            Some(span) => lock.waits.add(span),
        }
        if Futex::will_restart(end) {
            self.interrupted.insert(call.tid, at);
        }
    }
}
