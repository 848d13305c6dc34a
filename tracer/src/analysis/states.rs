//! Uses context switches to measure how long each thread was running, runnable and blocked.

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::event::{Event, Quality, ThreadState, What};
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct States {
    pub(crate) running: Nanos,
    pub(crate) runnable: Nanos,
    pub(crate) blocked: Nanos,
}

impl States {
    pub(crate) const NAMES: [&str; 3] = ["running", "runnable", "blocked"];

    pub(crate) fn times(self) -> [Nanos; 3] {
        [self.running, self.runnable, self.blocked]
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.running = self.running.plus(other.running);
        self.runnable = self.runnable.plus(other.runnable);
        self.blocked = self.blocked.plus(other.blocked);
    }
}

/// A thread's cumulative time off the CPU, up to some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OffCpu {
    runnable: Nanos,
    blocked: Nanos,
}

impl OffCpu {
    /// Splits `span` by thread state. `self` and `end` are the off-CPU totals at its start and end.
    pub(super) fn split(self, end: Self, span: Nanos) -> States {
        let runnable = end.runnable.since(self.runnable).min(span);
        let blocked = end.blocked.since(self.blocked).min(span.since(runnable));
        States { running: span.since(runnable).since(blocked), runnable, blocked }
    }
}

#[derive(Clone, Copy)]
struct Clock {
    state: ThreadState,
    since: Nanos,
    before: OffCpu,
}

impl Clock {
    fn read(&self, time: Nanos) -> OffCpu {
        let OffCpu { runnable, blocked } = self.before;
        let elapsed = time.since(self.since);
        match self.state {
            ThreadState::Running => self.before,
            ThreadState::Runnable => OffCpu { runnable: runnable.plus(elapsed), blocked },
            ThreadState::Blocked => OffCpu { runnable, blocked: blocked.plus(elapsed) },
        }
    }
}

#[derive(Default)]
pub(super) struct Clocks(HashMap<u32, Clock>);

impl Clocks {
    pub(super) fn event(&mut self, event: &Event) {
        let state = match event.what {
            What::Switch(state) => state,
            // A hit proves that the thread is running, even if the context switch to it was lost.
            What::Hit(_) => ThreadState::Running,
            // Count an exited thread as blocked, since another thread may still end its span.
            What::Exit => ThreadState::Blocked,
            _ => return,
        };
        let before = self.read(event.tid, event.time);
        self.0.insert(event.tid, Clock { state, since: event.time, before });
    }

    /// The thread's total off-CPU times as of `time`, which must not precede its last event.
    pub(super) fn read(&self, tid: u32, time: Nanos) -> OffCpu {
        self.0.get(&tid).map(|clock| clock.read(time)).unwrap_or_default()
    }
}

pub(crate) fn require_switches(quality: &Quality, is_live: bool) -> Result<()> {
    if quality.has_switches {
        return Ok(());
    }
    if !is_live {
        return Err(Error::new("--states needs context switches, and the input has none")
            .with_remedy(
                "record with `sdt-trace record --states`, or with `perf record --switch-events`",
            ));
    }
    let backend = quality.backend.as_deref().unwrap_or("this");
    let mut cause =
        format!("--states needs context switches, which the {backend} back end cannot see");
    cause.extend(quality.notes.iter().map(|note| format!("; {note}")));
    Err(Error::new(cause).with_remedy("run as root with --backend perf"))
}
