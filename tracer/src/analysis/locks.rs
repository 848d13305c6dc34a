//! Sums futex waits by lock. An uncontended lock makes no futex call, so it has no row.

use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::stacks::{Stack, StackId, Stacks};
use super::syscalls::Unfinished;
use crate::error::Result;
use crate::event::{Context, Event, Sink, What};
use crate::pairing::{Distribution, Summary};
use crate::symbols::{DataPlace, Symbolizer};
use crate::syscall::{Call, End, Futex, Step, Tracker};
use crate::text;
use crate::units::{Address, Nanos};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    Contended,
    #[default]
    Total,
    Avg,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum By {
    Stack,
    Comm,
}

pub(crate) struct Row {
    pub(crate) pid: u32,
    /// The name of the process or, with `--by @comm`, the name of the waiting threads.
    pub(crate) comm: Option<String>,
    pub(crate) stack: Option<Rc<Stack>>,
    pub(crate) address: Address,
    /// The name of the variable at the lock's address, if a symbol covers it.
    pub(crate) name: Option<String>,
    /// Statistics on the waits that finished, or `None` if none did.
    pub(crate) waits: Option<Summary>,
    pub(crate) unfinished: Unfinished,
}

pub(crate) struct Report {
    pub(crate) rows: Vec<Row>,
    /// The number of futex waits that were thread joins. They are left out of the rows.
    pub(crate) joins: u64,
    pub(crate) by_stack: bool,
}

/// A lock's address, with its waiters' stack and command name if `--by` asks for them.
type RowName = (Address, StackId, Option<String>);

struct Lock {
    pid: u32,
    comm: Option<String>,
    stack: StackId,
    address: Address,
    place: Option<DataPlace>,
    waits: Distribution,
    unfinished: Unfinished,
}

pub(crate) struct Locks {
    tracker: Tracker,
    waits: Waits,
}

#[derive(Default)]
struct Waits {
    locks: Vec<Lock>,
    /// Maps a pid and a `RowName` to an index in `locks`. `exec` clears the process's entries.
    by_address: HashMap<u32, HashMap<RowName, usize>>,
    stacks: Option<Stacks>,
    by_comm: bool,
    waiting: HashMap<u32, usize>,
    /// For each thread whose wait was interrupted, the lock that `restart_syscall` would wait on.
    interrupted: HashMap<u32, usize>,
    /// The pid and tid of each thread that is not its process's main thread.
    threads: HashSet<(u32, u32)>,
    joins: u64,
    /// The number of system calls that may have been lock waits, but whose lock is unknown.
    unplaced: u64,
}

impl Sink for Locks {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if event.tid != event.pid {
            self.waits.threads.insert((event.pid, event.tid));
        }
        self.tracker.event(cx, event, |step| {
            match step {
                Step::Entered(call) => self.waits.enter(cx, call, event),
                Step::Ended(call, end) => self.waits.end(call, end),
            }
            Ok(())
        })?;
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
    pub(crate) fn new(by: &[By], srcline: bool) -> Self {
        let stacks = by.contains(&By::Stack).then(|| Stacks::new(srcline));
        let waits = Waits { stacks, by_comm: by.contains(&By::Comm), ..Waits::default() };
        Self { tracker: Tracker::default(), waits }
    }

    pub(crate) fn finish(mut self, cx: &mut Context, order: Order) -> Result<Report> {
        self.tracker.finish(cx, |_, step| {
            if let Step::Ended(call, end) = step {
                self.waits.end(call, end);
            }
            Ok(())
        })?;
        let stacks = self.waits.stacks.as_ref();
        let mut symbols = Symbolizer::default();
        let rows = self.waits.locks.into_iter().filter_map(|mut lock| {
            let Lock { pid, comm, address, unfinished, .. } = lock;
            let waits = lock.waits.summary();
            (waits.is_some() || unfinished.count > 0).then(|| {
                let name = lock.place.and_then(|place| symbols.variable(cx, place));
                let stack = stacks.map(|stacks| stacks.get(lock.stack));
                Row { pid, comm, stack, address, name, waits, unfinished }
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
        super::stacks::add_notes(stacks, &mut cx.quality);
        cx.quality.drop_path_notes();
        if self.waits.unplaced > 0 {
            let calls = text::count(self.waits.unplaced, "futex call");
            cx.quality.note(format!(
                "left out {calls} whose lock is not known: the entry was not seen, or it is futex_waitv"
            ));
        }
        Ok(Report { rows, joins: self.waits.joins, by_stack: stacks.is_some() })
    }
}

impl Waits {
    fn enter(&mut self, cx: &Context, call: &Call, entry: &Event) {
        let interrupted = self.interrupted.remove(&call.tid);
        let lock = match Futex::of(call) {
            // Leave out `pthread_join`, which would top the table but is not contention. We can
            // tell a join because it waits on a shared futex that holds a tid, not 1 or 2.
            Some(Futex::Wait { shared_value: Some(tid @ 3..), .. })
                if self.threads.contains(&(call.pid, tid)) =>
            {
                self.joins += 1;
                None
            }
            Some(Futex::Wait { address, .. }) => Some(self.lock(cx, entry, address)),
            Some(Futex::Restart) => interrupted,
            Some(Futex::Unknown) | None => None,
        };
        self.waiting.extend(lock.map(|lock| (call.tid, lock)));
    }

    fn lock(&mut self, cx: &Context, entry: &Event, address: Address) -> usize {
        let pid = entry.pid;
        let stack = self.stacks.as_mut().map_or(StackId::NONE, |stacks| stacks.id(cx, entry));
        let waiter = if self.by_comm { cx.comm(entry.tid) } else { None };
        let name = (address, stack, waiter.map(str::to_owned));
        *self.by_address.entry(pid).or_default().entry(name).or_insert_with(|| {
            self.locks.push(Lock {
                pid,
                comm: waiter.or(cx.comm(pid)).or(cx.comm(entry.tid)).map(str::to_owned),
                stack,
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
