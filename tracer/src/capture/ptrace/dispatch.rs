//! The agent's loop: waits for a thread to stop, deals with the reason, and lets it go on.

use std::ffi::c_int;

use nix::errno::Errno;

use super::engine::{Engine, Phase};
use super::thread::Thread;
use crate::arch::code::TRAP_CODE;
use crate::sys::helper::TICK;
use crate::sys::ptrace::{self, Stop, Tracee};
use crate::units::Nanos;

impl Engine<'_> {
    /// Traces until no tracee is left, or the caller wants no more.
    pub(super) fn follow(&mut self) {
        let mut last_tick = Nanos::now();
        while self.out.is_open() && self.step() {
            let now = Nanos::now();
            // Compare with half a tick, or timer jitter would make us skip every second one.
            if now.since(last_tick).0 >= u64::from(TICK) * 500_000 {
                last_tick = now;
                self.find_renames();
                self.out.flush(now);
                self.link.sent_until(now);
                if self.link.is_stop_requested() {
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
            // Collect all stops that are ready, because `waitpid` favours some threads and would
            // starve the rest.
            if self.threads.len() > 1 {
                self.backlog.extend(std::iter::from_fn(ptrace::ready_stop));
            }
        }
        if let Some((tracee, stop)) = self.backlog.pop_front() {
            self.on_stop(tracee, stop);
        }
        true
    }

    fn on_stop(&mut self, tracee: Tracee, stop: Stop) {
        let known = if stop == Stop::Exec {
            Some(self.on_exec(tracee))
        } else {
            self.threads.remove(&tracee)
        };
        let Some(mut thread) = known else { return self.on_unknown_thread(tracee, stop) };
        thread.space.borrow().memory.use_thread(tracee);
        self.out.set_thread(thread.pid, tracee.0);
        let mut signal: c_int = 0;
        let entered = thread.entering.take();
        if std::mem::take(&mut thread.is_new) && self.jumps.is_some() {
            thread.clear_ring_key();
        }
        match stop {
            Stop::Signal(number) => signal = self.on_signal(&mut thread, number, entered),
            // Copy the SIGTRAP action at a new thread's first stop, before it can block every
            // signal.
            Stop::Paused if thread.has_unknown_action() && thread.stat.is_none() => {
                thread.copy_action(&thread.space.borrow(), &mut self.backlog);
            }
            Stop::Syscall => {
                if self.wants_syscalls {
                    self.on_syscall(&mut thread);
                }
                self.on_loader_syscall(&thread);
                if std::mem::take(&mut thread.is_in_exec) && self.phase == Phase::Tracing {
                    self.plant_new_jumps(&thread, &mut thread.space.borrow_mut(), None);
                }
            }
            Stop::Fork => self.on_fork(&mut thread),
            Stop::Exiting | Stop::Gone => {
                self.report_death(tracee, stop);
                return self.on_exit(thread);
            }
            Stop::Paused | Stop::Group | Stop::Exec => {}
        }
        self.report_signal(tracee, signal);
        // PTRACE_INTERRUPT shows as PTRACE_EVENT_STOP, or as the exit of the system call that it
        // broke.
        if std::mem::take(&mut thread.interrupted) && matches!(stop, Stop::Paused | Stop::Syscall) {
            tracee.registers().inspect(|registers| thread.keep_waiting(registers, 0));
        }
        thread.suspended = stop == Stop::Group;
        thread.changes = thread.space.borrow().changes;
        self.resume(thread, stop, signal);
    }

    /// Lets a thread go on from `stop` with `signal`, as far as the phase allows.
    fn resume(&mut self, mut thread: Thread, stop: Stop, signal: c_int) {
        let tracee = thread.tracee;
        let is_paused = matches!(stop, Stop::Paused | Stop::Group);
        // Detaching would break the call that it is entering, and we could not restart that.
        let is_entering_call = stop == Stop::Syscall && thread.syscall.is_some();
        match self.phase {
            _ if self.has_stopped_again(tracee) => {}
            // A pending signal that we caused would kill it after we detach, so let it report that
            // first.
            Phase::Detaching
                if tracee.has_pending(libc::SIGTRAP, TRAP_CODE) || thread.has_fault_pending() =>
            {
                tracee.resume(signal, true);
            }
            Phase::Detaching if is_entering_call || (!is_paused && thread.must_unmap()) => {
                thread.interrupt();
                tracee.resume(signal, is_entering_call);
            }
            Phase::Detaching => {
                self.leave_jumps(&thread);
                return tracee.detach(signal);
            }
            Phase::Holding if is_paused => thread.is_held = true,
            Phase::Holding => {
                thread.interrupt();
                tracee.resume(signal, self.wants_syscalls);
            }
            _ if thread.entering.is_some() => tracee.single_step(signal),
            _ if thread.suspended => tracee.listen(),
            _ => tracee
                .resume(signal, self.wants_syscalls || thread.is_in_loader || thread.is_in_exec),
        }
        self.threads.insert(tracee, thread);
    }
}
