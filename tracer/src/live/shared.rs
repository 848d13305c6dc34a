//! The state shared between the capture thread and the test's threads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use crate::capture::{Order, Remote};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, KindId, Status, Value};
use crate::sys::process;
use crate::units::Nanos;

pub(super) struct Queued {
    /// The hit's sequence number, from 1.
    pub(super) number: u64,
    pub(super) kind: KindId,
    /// The index of the matching binding. `None` if only a `pause_at` spec selected the hit.
    pub(super) binding: Option<usize>,
    pub(super) has_paused: bool,
    pub(super) event: Event,
}

impl Queued {
    pub(super) fn bytes(&self) -> usize {
        let length = |value| match value {
            Value::Str(bytes) | Value::CutStr(bytes) | Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        self.event.args.iter().map(length).sum()
    }
}

pub(super) struct Pause {
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) time: Nanos,
    pub(super) kind: KindId,
}

pub(super) struct State {
    pub(super) catalog: Catalog,
    pub(super) queue: VecDeque<Queued>,
    pub(super) queued_bytes: usize,
    /// The paused threads, keyed by the number of the hit that paused each one.
    pub(super) pauses: BTreeMap<u64, Pause>,
    /// Every hit before this time has been queued.
    pub(super) reached: Nanos,
    /// The first recorded reason why hits may be missing. It is never cleared.
    pub(super) gap: Option<String>,
    /// Whether the test has already been told of `gap`, or of the error in `end`.
    pub(super) has_reported: bool,
    pub(super) is_ready: bool,
    pub(super) is_closing: bool,
    pub(super) is_killed: bool,
    /// The capture's result once it has ended, with the exit status if we launched the command.
    pub(super) end: Option<Result<Option<Status>>>,
}

impl State {
    pub(super) fn add_gap(&mut self, why: impl Into<String>) {
        self.gap.get_or_insert_with(|| why.into());
    }

    pub(super) fn require_complete(&mut self) -> Result<()> {
        let error = match (&self.end, &self.gap) {
            (Some(Err(error)), _) => error.clone(),
            (_, Some(gap)) => Error::of_kind(ErrorKind::Incomplete, format!("incomplete: {gap}")),
            _ => return Ok(()),
        };
        self.has_reported = true;
        Err(error)
    }

    /// Kills every process that has a paused thread, so that no such thread runs past its marker.
    pub(super) fn kill_paused(&mut self) {
        for Pause { pid, .. } in std::mem::take(&mut self.pauses).into_values() {
            match process::send_signal(pid, libc::SIGKILL) {
                Ok(()) | Err(nix::Error::ESRCH) => {}
                Err(error) => self.add_gap(format!("cannot kill paused process {pid}: {error}")),
            }
        }
    }

    /// The hit's alias, or else its name.
    pub(super) fn label(&self, hit: &Queued) -> &str {
        match hit.binding {
            Some(at) => &self.catalog.bindings(hit.kind)[at].label,
            None => &self.catalog.kind(hit.kind).name,
        }
    }
}

pub(super) struct Shared {
    pub(super) remote: Arc<Remote>,
    owner: u32,
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    pub(super) fn new(remote: Remote, catalog: Catalog) -> Self {
        let state = State {
            catalog,
            queue: VecDeque::new(),
            queued_bytes: 0,
            pauses: BTreeMap::new(),
            reached: Nanos(0),
            gap: None,
            has_reported: false,
            is_ready: false,
            is_closing: false,
            is_killed: false,
            end: None,
        };
        let owner = std::process::id();
        Self { remote: Arc::new(remote), owner, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Whether we are in a forked child. Such a child must not use the capture: its copy of the
    /// state is stale, but its commands would still reach the parent's back end.
    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.owner
    }

    pub(super) fn require_owner(&self) -> Result<()> {
        if self.is_forked() {
            let cause = format!("only process {}, which started tracing, can use it", self.owner);
            return Err(Error::new(cause));
        }
        Ok(())
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn notify(&self) {
        self.changed.notify_all();
    }

    pub(super) fn wait_until(
        &self,
        timeout: Duration,
        mut is_done: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let start = Instant::now();
        let mut state = self.lock();
        while !is_done(&mut state) && state.end.is_none() {
            let Some(left) = timeout.checked_sub(start.elapsed()) else { break };
            state =
                self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        state
    }

    /// Sends `order` to the back end, unless the capture has ended. Do not hold the state lock: the
    /// back end may be waiting for the capture thread, which needs that lock, so we would deadlock.
    pub(super) fn send(&self, order: &Order) -> Result<()> {
        if self.lock().end.is_some() { Ok(()) } else { self.remote.send(order) }
    }

    pub(super) fn resume(&self, number: u64) -> Result<()> {
        self.require_owner()?;
        let Some(Pause { tid, time, .. }) = self.lock().pauses.remove(&number) else {
            return Ok(());
        };
        self.send(&Order::Resume { tid, time: time.0 })
    }
}
