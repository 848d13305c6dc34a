//! The agent: the process that manages breakpoints and jumps for the ptrace and jump back ends.
//!
//! ```text
//! caller ◀── a recording, over a socket ── agent ── ptrace ──▶ target
//! ```
//!
//! It is a separate process because a breakpoint kills a program that has no tracer. If the caller
//! gets SIGKILL, the agent lives on and removes the breakpoints. The agent's only children are its
//! tracees, so it can safely call `waitpid(-1)`.
//!
//! This file has the loop. It takes a stop from `Threads`, lends the thread and its address space
//! to a `Handler`, and resumes it as `resume::decide` says. `inject` is the one way to run a system
//! call in the target. `space` owns the breakpoints, and `actions` restores the signal actions that
//! our traps reset.
//!
//! # Breakpoints
//!
//! - A marker gets one on its nop.
//! - `fn:` gets one on its first instruction. That runs from a copy, so no other thread slips by.
//! - `ret:` gets one at the return address, and `capture::open_calls` pairs it with its call. Those
//!   on `longjmp` and on landing pads give `What::Unwound`.
//! - One on `_dl_debug_state` arms libraries before their constructors run.
//!
//! At `execve`, exit and detaching, `space::verify` checks that all are still in place.
//!
//! # Panics
//!
//! A panic must not harm the target. So a handler claims a signal of ours, and says where the
//! thread can restart, before it does anything that can fail. `Threads::recover` puts the thread
//! there, and the agent detaches as usual. In a debug build, `SDT_PANIC_AT` makes it panic at a
//! line of the log, and `tests/capture/panics.rs` tries each kind.

mod absence;
mod actions;
mod attach;
mod backends;
mod detour;
mod fetch;
mod handler;
mod inject;
mod memory;
mod objects;
mod orders;
mod outbox;
mod output;
mod patcher;
mod report;
mod resume;
mod session;
mod space;
mod stack;
mod thread;
mod threads;

use std::panic::{AssertUnwindSafe, catch_unwind};

use log::debug;
use nix::errno::Errno;

pub(super) use backends::{JumpBackend, PtraceBackend};

use crate::error::Result;
use crate::event::What;
use crate::sys::helper::{Link, TICK};
use crate::sys::ptrace::{Stop, Tracee};
use crate::sys::run_queue::RunQueue;
use crate::units::Nanos;
use absence::Absence;
use handler::Handler;
use patcher::Patcher;
use report::Reporter;
use resume::Phase;
use threads::{Fork, Threads};

struct Agent<'a> {
    link: &'a Link,
    phase: Phase,
    threads: Threads,
    reporter: Reporter<'a>,
    /// Replaces traps with jumps. It is `None` under the ptrace back end.
    patcher: Option<Patcher>,
    /// Measures the agent's time on the run queue, which adds to the time that tracees are stopped.
    run_queue: RunQueue,
    absence: Absence,
}

impl<'a> Agent<'a> {
    fn new(link: &'a Link, reporter: Reporter<'a>, patcher: Option<Patcher>) -> Self {
        Self {
            link,
            phase: Phase::Attaching,
            threads: Threads::default(),
            reporter,
            patcher,
            run_queue: RunQueue::new(std::process::id()),
            absence: Absence::new(),
        }
    }

    /// Traces `root` and its descendants, and then detaches, even after an error or a panic.
    fn run(&mut self, root: u32, is_launched: bool) {
        if let Some(Err(error)) = self.catch_panic(|agent| agent.trace(root, is_launched)) {
            self.reporter.out.gap(error.cause());
        }
        self.detach();
        if let Some(patcher) = &self.patcher {
            patcher.finish(&mut self.reporter.out);
        }
    }

    /// Attaches to `root` and handles stops, until no tracee is left or tracing must end.
    fn trace(&mut self, root: u32, is_launched: bool) -> Result<()> {
        self.attach(root, is_launched)?;
        let mut last_tick = Nanos::now();
        while self.reporter.out.is_open() && self.step_or_obey() {
            let now = Nanos::now();
            // Tick after half the interval, or a timer that fires a little early would skip a tick.
            if now.since(last_tick).0 >= u64::from(TICK) * 500_000 {
                last_tick = now;
                self.tick(now);
                if self.link.is_stop_requested() {
                    break;
                }
                // Stop before RLIMIT_CPU kills us, or the target would die at its next trap.
                if self.link.is_near_cpu_limit() {
                    self.reporter.out.gap("tracing ended early, because it was near its limit on CPU time (ulimit -t)");
                    break;
                }
            }
        }
        self.for_each_space(|handler| handler.verify(false));
        Ok(())
    }

    /// Sends the caller every event before `now`.
    fn tick(&mut self, now: Nanos) {
        let out = &mut self.reporter.out;
        // Poll for new thread names, since neither a rename nor a jump hit stops the thread.
        for thread in self.threads.iter_mut() {
            if thread.ring.as_mut().is_some_and(|ring| ring.has_new_hits()) {
                out.set_thread(thread.pid, thread.tracee.0);
                thread.read_stat(out);
            }
        }
        out.flush(now);
        // After a stop request the outbox may hold unsent events, so do not claim all were sent.
        if !self.link.is_stop_requested() {
            self.link.sent_until(now);
        }
    }

    /// Like [`Self::step`], but in a live test also handles the test's orders and flushes each hit.
    fn step_or_obey(&mut self) -> bool {
        let Some(orders) = &mut self.reporter.orders else { return self.step() };
        let (resumed, wants_flush) = orders.take();
        for tracee in resumed {
            self.threads.release_one(tracee, self.reporter.wants_syscalls);
        }
        let has_stop = self.threads.has_stop();
        if wants_flush || !has_stop {
            self.tick(Nanos::now());
        }
        if has_stop {
            return self.step();
        }
        if let Some(orders) = &self.reporter.orders {
            orders.wait();
        }
        true
    }

    /// Runs `work`. If that panics, no more events are sent, and the stop that was being handled is
    /// queued again, so that its thread can still be detached in good order.
    fn catch_panic<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(|| work(self)));
        if result.is_err() {
            self.reporter.out.close();
            self.reporter.out.gap("tracing ended early, because the ptrace back end crashed");
            self.threads.recover();
        }
        result.ok()
    }

    fn set_phase(&mut self, phase: Phase) {
        debug!("phase: {phase:?}");
        self.phase = phase;
    }

    fn step(&mut self) -> bool {
        match self.absence.wait(|| self.threads.begin_stop()) {
            Ok((tracee, stop)) => self.on_stop(tracee, stop),
            Err(error) => return error == Errno::EINTR,
        }
        self.threads.end_stop();
        true
    }

    fn on_stop(&mut self, tracee: Tracee, stop: Stop) {
        debug!("thread {tracee} stopped: {stop:?}");
        if stop == Stop::Exec {
            let is_unverified = self.threads.on_exec(tracee);
            if is_unverified && self.phase == Phase::Tracing {
                self.reporter.out.note("a process started a program without the C library's execve, so we could not check that its probes had stayed in place");
            }
            if self.phase == Phase::AtGate {
                self.set_phase(Phase::Tracing);
            }
        }
        let queued = self.begin_stop_report(stop);
        // Report this stop at once, because the exit must be the thread's last event.
        if stop == Stop::Exiting
            && let Some(queued) = queued
        {
            self.report_stop(tracee, queued);
        }
        let Some(mut handler) = self.handler(tracee) else {
            self.threads.on_unknown_thread(tracee, stop);
            return self.adopt_orphans();
        };
        let delivery = handler.on_stop(stop);
        if matches!(stop, Stop::Exiting | Stop::Gone) {
            self.threads.on_exit(tracee);
            return self.adopt_orphans();
        }
        if stop == Stop::Fork
            && let Some(fork) = self.threads.on_fork(tracee)
        {
            self.on_child(&fork);
        }
        if let Some(queued) = queued {
            self.report_stop(tracee, queued);
        }
        let is_detached = self.handler(tracee).is_some_and(|mut it| it.resume(stop, delivery));
        if is_detached {
            self.threads.on_detach(tracee);
        }
    }

    /// Returns how long the tracer waited for a CPU, or `None` if this stop is not to be reported.
    fn begin_stop_report(&mut self, stop: Stop) -> Option<Nanos> {
        self.reporter.out.stop_before_hit = None;
        self.reporter.out.stop_split_at = None;
        // Skip group stops, which we did not cause, and live tests, which pause threads on purpose.
        if self.phase != Phase::Tracing || stop == Stop::Group || self.reporter.orders.is_some() {
            return None;
        }
        let since = self.threads.collected_at;
        let queued = self.run_queue.on_wakeup(since);
        // A span that starts at a jump and ends at this trap includes only the part of the stop
        // before the hit, so that part needs its own event. Under ptrace, a span also includes the
        // rest of the stop at its start, and the two parts add up to one whole stop.
        if self.patcher.is_some() {
            self.reporter.out.stop_before_hit = Some((since, queued));
        }
        Some(queued)
    }

    /// Reports how long the thread has been stopped. Call it before resuming the thread, so that
    /// the event precedes the thread's next hit.
    fn report_stop(&mut self, tracee: Tracee, tracer_queued: Nanos) {
        let collected_at = self.threads.collected_at;
        let Some(task) = self.threads.task(tracee) else { return };
        let thread_queued = task.thread.run_queue.on_wakeup(collected_at);
        let out = &mut self.reporter.out;
        out.stop_before_hit = None;
        let (since, queued) = match out.stop_split_at {
            Some(time) => (time, thread_queued),
            None => (collected_at, thread_queued.plus(tracer_queued)),
        };
        // Reuse the CPU number from this stop's other events, so a recording need not repeat it.
        let cpu = out.event.cpu;
        out.set_thread(task.thread.pid, tracee.0);
        out.event.cpu = cpu;
        let of_tracer = self.run_queue.take_wait().plus(self.absence.take(out.event.time));
        let max_queued = task.thread.run_queue.take_wait().plus(of_tracer);
        out.emit(What::Stop { length: out.event.time.since(since), queued, max_queued });
    }

    fn adopt_orphans(&mut self) {
        while let Some(fork) = self.threads.adopt_orphan() {
            self.on_child(&fork);
        }
    }

    fn on_child(&mut self, fork: &Fork) {
        if let Some(mut handler) = self.handler(fork.child) {
            handler.on_created(fork);
        }
    }

    fn handler(&mut self, tracee: Tracee) -> Option<Handler<'_, 'a>> {
        let task = self.threads.task(tracee)?;
        // When a process traces itself, detach from its children, since other tests may trace them.
        // A child that shares the parent's memory, as after `vfork`, is kept until it calls `exec`.
        let is_let_go = self.reporter.is_own_process()
            && task.thread.pid != self.link.caller()
            && task.space.members.len() == 1;
        Some(Handler {
            task,
            phase: if is_let_go { Phase::Detaching } else { self.phase },
            reporter: &mut self.reporter,
            patcher: self.patcher.as_mut(),
        })
    }

    fn for_each_space(&mut self, mut visit: impl FnMut(&mut Handler<'_, 'a>)) {
        for members in self.threads.by_space() {
            if let Some(mut handler) = self.handler(members[0]) {
                visit(&mut handler);
            }
        }
    }
}
