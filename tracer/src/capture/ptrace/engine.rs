//! The agent's loop: waits for a thread to stop, deals with the reason, and lets it go on.

use std::collections::VecDeque;
use std::ffi::c_int;

use foldhash::HashMap;
use nix::errno::Errno;

use super::lineage::Nursery;
use super::objects::Objects;
use super::output::Output;
use super::thread::Thread;
use crate::capture::plan::Plan;
use crate::event::KindId;
use crate::sys::helper::{Link, TICK};
use crate::sys::ptrace::{self, Stop, Tracee};
use crate::units::Nanos;

/// Stops that have been collected and not yet dealt with.
pub(super) type Backlog = VecDeque<(Tracee, Stop)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Threads are being seized. No breakpoint may be set until all are ours.
    Attaching,
    /// A command that we started has yet to `exec`.
    AtGate,
    Tracing,
    /// The breakpoints are out, and each thread is let go at its next stop.
    Detaching,
}

pub(super) struct Engine<'a> {
    pub(super) plan: &'a Plan,
    pub(super) out: Output<'a>,
    pub(super) link: &'a Link,
    pub(super) phase: Phase,
    pub(super) threads: HashMap<Tracee, Thread>,
    pub(super) nursery: Nursery,
    pub(super) backlog: Backlog,
    pub(super) objects: Objects<'a>,
    pub(super) probe_kinds: Vec<KindId>,
    /// Entry and exit.
    pub(super) syscall_kinds: [Option<KindId>; 2],
    /// For the argument that is being read.
    pub(super) buffer: Vec<u8>,
    wants_syscalls: bool,
}

impl<'a> Engine<'a> {
    pub(super) fn new(plan: &'a Plan, out: Output<'a>, link: &'a Link) -> Self {
        Self {
            plan,
            out,
            link,
            phase: Phase::Attaching,
            threads: HashMap::default(),
            nursery: Nursery::default(),
            backlog: Backlog::new(),
            objects: Objects::new(plan),
            probe_kinds: Vec::new(),
            syscall_kinds: [None; 2],
            buffer: Vec::new(),
            wants_syscalls: plan.wants_syscalls(),
        }
    }

    /// Traces until no tracee is left, or the caller wants no more.
    pub(super) fn follow(&mut self) {
        let mut last_tick = Nanos::now();
        while self.out.is_open() && self.step() {
            let now = Nanos::now();
            // Half a tick, or jitter would make every other one come too early to count.
            if now.since(last_tick).0 >= u64::from(TICK) * 500_000 {
                last_tick = now;
                self.out.flush(now);
                self.link.sent_until(now);
                if self.link.is_dismissed() {
                    return;
                }
            }
        }
    }

    /// Deals with one stop, or waits a tick at most. Returns whether any tracee is left.
    pub(super) fn step(&mut self) -> bool {
        if self.backlog.is_empty() {
            match ptrace::next_stop() {
                Ok(first) => self.backlog.push_back(first),
                Err(error) => return error == Errno::EINTR,
            }
            // `waitpid` favours some threads, and busy ones would starve the rest.
            if self.threads.len() > 1 {
                self.backlog.extend(std::iter::from_fn(ptrace::ready_stop));
            }
        }
        if let Some((tracee, stop)) = self.backlog.pop_front() {
            self.on_stop(tracee, stop);
        }
        true
    }

    /// Whether a thread was killed while we dealt with it, and so is not to be moved yet.
    pub(super) fn has_stopped_again(&self, tracee: Tracee) -> bool {
        self.backlog.front().is_some_and(|&(stopped, _)| stopped == tracee)
    }

    fn on_stop(&mut self, tracee: Tracee, stop: Stop) {
        let known = if stop == Stop::Exec {
            Some(self.on_exec(tracee))
        } else {
            self.threads.remove(&tracee)
        };
        let Some(mut thread) = known else { return self.on_stranger(tracee, stop) };
        self.out.turn_to(thread.pid, tracee.0);
        let (mut signal, entered): (c_int, _) = (0, thread.entering.take());
        match stop {
            Stop::Signal(number) => signal = self.on_signal(&mut thread, number, entered),
            // A new thread, which may well go on to block every signal.
            Stop::Paused if thread.has_unknown_action() && thread.stat.is_none() => {
                thread.copy_action(&thread.space.borrow(), &mut self.backlog);
            }
            Stop::Syscall => self.on_syscall(&mut thread),
            Stop::Fork => self.on_fork(&mut thread),
            Stop::Exiting | Stop::Gone => return self.on_exit(thread),
            Stop::Paused | Stop::Group | Stop::Exec => {}
        }
        // Our interruption shows as a pause, or as the end of the system call that it broke.
        if std::mem::take(&mut thread.interrupted) && matches!(stop, Stop::Paused | Stop::Syscall) {
            tracee.registers().inspect(|registers| thread.keep_waiting(registers));
        }
        thread.suspended = stop == Stop::Group;
        thread.changes = thread.space.borrow().changes;
        match self.phase {
            _ if self.has_stopped_again(tracee) => {}
            // Without us, a breakpoint that it has yet to report would kill it.
            Phase::Detaching if tracee.has_pending(libc::SIGTRAP, libc::SI_KERNEL) => {
                tracee.resume(signal, true);
            }
            // Detaching would break the call that it is entering, and we could not restart that.
            Phase::Detaching if stop == Stop::Syscall && thread.syscall.is_some() => {
                tracee.interrupt();
                thread.interrupted = true;
                tracee.resume(0, true);
            }
            Phase::Detaching => return tracee.detach(signal),
            _ if thread.entering.is_some() => tracee.enter_handler(signal),
            _ if thread.suspended => tracee.listen(),
            _ => tracee.resume(signal, self.wants_syscalls),
        }
        self.threads.insert(tracee, thread);
    }
}
