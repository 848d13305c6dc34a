//! The agent's side of a live test: takes the test's orders, and decides which hits pause a thread.

use std::os::fd::AsFd;

use foldhash::{HashMap, HashSet};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::output::Output;
use crate::capture::remote::{Order, Remote};
use crate::error::Result;
use crate::event::{Event, KindId, ThreadState, What};
use crate::spec::Selector;
use crate::sys::helper::{TICK, wait_for_any};
use crate::sys::ptrace::Tracee;
use crate::units::Nanos;

pub(super) struct Orders<'a> {
    remote: &'a Remote,
    buffer: Vec<u8>,
    /// Receives SIGCHLD, so that one `poll` can wait for both a stop and an order.
    stops: SignalFd,
    pause_at: Selector,
    /// For each paused thread, the time of the hit at which it is paused.
    paused: HashMap<Tracee, Nanos>,
    /// The paused threads that the caller has asked to resume, but that are still stopped.
    resumed: Vec<Tracee>,
    wants_flush: bool,
    /// The threads whose hits count when a process traces itself. `None` means all threads.
    scope: Option<HashSet<Tracee>>,
}

impl<'a> Orders<'a> {
    pub(super) fn new(remote: &'a Remote) -> Result<Self> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self {
            remote,
            buffer: Vec::new(),
            stops: SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?,
            pause_at: Selector::default(),
            paused: HashMap::default(),
            resumed: Vec::new(),
            wants_flush: false,
            scope: remote.own_thread.map(|tid| [Tracee(tid)].into_iter().collect()),
        })
    }

    fn receive(&mut self) {
        while let Some(order) = self.remote.receive(&mut self.buffer) {
            log::debug!("order: {order:?}");
            match order {
                Order::Flush => self.wants_flush = true,
                // Parse errors can be ignored, because the caller has validated these specs.
                Order::PauseAt(specs) => {
                    self.pause_at = Selector::new(specs.iter().flat_map(|it| it.parse()).collect());
                }
                Order::Resume { tid, time } => {
                    if self.paused.get(&Tracee(tid)) == Some(&Nanos(time)) {
                        self.paused.remove(&Tracee(tid));
                        self.resumed.push(Tracee(tid));
                    }
                }
            }
        }
    }

    pub(super) fn take(&mut self) -> (Vec<Tracee>, bool) {
        self.receive();
        (std::mem::take(&mut self.resumed), std::mem::take(&mut self.wants_flush))
    }

    pub(super) fn wait(&self) {
        let _ = wait_for_any([self.remote.fd(), self.stops.as_fd()], TICK);
        let _ = self.stops.read_signal();
    }

    pub(super) fn is_own_process(&self) -> bool {
        self.scope.is_some()
    }

    pub(super) fn wants_hits_of(&self, tracee: Tracee) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.contains(&tracee))
    }

    pub(super) fn is_paused(&self, tracee: Tracee) -> bool {
        self.paused.contains_key(&tracee)
    }

    pub(super) fn on_created(&mut self, parent: Tracee, child: Tracee) {
        if let Some(scope) = &mut self.scope {
            if scope.contains(&parent) {
                scope.insert(child);
            } else {
                // Remove the id, in case it was reused from an earlier thread that was in scope.
                scope.remove(&child);
            }
        }
    }

    pub(super) fn forget(&mut self, tracee: Tracee) {
        self.paused.remove(&tracee);
    }

    /// Pauses the thread if the hit in `out` matches `pause_at`. Call it before emitting the hit.
    pub(super) fn on_hit(&mut self, kind: KindId, out: &mut Output<'_>) {
        // Receive the caller's orders first, so that a `PauseAt` already sent applies to this hit.
        self.receive();
        let bindings = match self.pause_at.bindings(out.stream.context(), kind) {
            Ok(bindings) => bindings,
            Err(error) => return out.gap(format!("cannot pause: {}", error.cause())),
        };
        let verdicts: Vec<_> = bindings.iter().map(|it| it.judge(&out.event)).collect();
        if verdicts.contains(&Some(true)) {
            let Event { time, pid, tid, .. } = out.event;
            self.paused.insert(Tracee(tid), time);
            let notice = Event::new(time, pid, tid, What::Switch(ThreadState::Blocked));
            let hit = std::mem::replace(&mut out.event, notice);
            out.emit(What::Switch(ThreadState::Blocked));
            out.event = hit;
        } else if verdicts.contains(&None) {
            out.gap("a thread was not paused, because the value in its `if` was unreadable or cut");
        }
    }
}
