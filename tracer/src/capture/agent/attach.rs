//! Attaches to a process and its descendants, and detaches from them.

use foldhash::HashSet;

use super::Agent;
use super::resume::Phase;
use super::threads::Threads;
use crate::error::{Error, Result};
use crate::sys::process::wait_for_all_processors;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;
use crate::units::Nanos;

/// How long we wait for a thread that sleeps in the kernel and cannot be interrupted.
const STOP_TIMEOUT: Nanos = Nanos(5_000_000_000);
/// How long to wait for all threads to stop before releasing them and retrying. One thread may be
/// waiting for another that we have stopped, as a vfork parent waits for its child.
const HOLD_TIMEOUT: Nanos = Nanos(300_000_000);
const HOLD_TRIES: u32 = 3;

impl Agent<'_> {
    /// Seizes `root` with its threads and descendants, arms them, and tells the caller. A command
    /// that we launched is armed later, at its `exec`.
    pub(super) fn attach(&mut self, root: u32, is_launched: bool) -> Result<()> {
        let root = procfs::process(root).unwrap_or(root);
        let is_own = self.reporter.is_own_process();
        if root == self.link.caller() && !is_own {
            return Err(Error::new("a process cannot trace itself"));
        }
        // If we seize a thread while it is inside `clone`, its child is not traced. So wait until
        // every seized thread has stopped, and then look for new threads again.
        while self.seize_family(root, is_launched || is_own)? {
            self.step_until(STOP_TIMEOUT, Threads::have_all_stopped);
        }
        self.reporter.define_probes();
        if is_launched {
            self.set_phase(Phase::AtGate);
            self.reporter.open();
        } else {
            self.arm_running_threads();
            self.reporter.open();
            self.announce();
            self.threads.release(self.reporter.wants_syscalls);
        }
        Ok(())
    }

    /// Seizes the target's threads that we do not trace yet. Returns whether there were any.
    fn seize_family(&mut self, root: u32, is_alone: bool) -> Result<bool> {
        let family =
            if is_alone { vec![root] } else { procfs::family_without(root, self.link.caller()) };
        let mut found = false;
        for pid in family {
            for tid in procfs::threads(pid) {
                match self.threads.seize(pid, Tracee(tid)) {
                    Ok(is_new) => found |= is_new,
                    Err(error) if pid == root => return Err(error),
                    Err(error) => self.reporter.out.gap(error.cause()),
                }
            }
        }
        if self.threads.is_empty() {
            return Err(Error::new(format!("cannot trace process {root}: it has ended")));
        }
        Ok(found)
    }

    /// Arms a process that is already running. Traps can be planted while its threads run. To plant
    /// jumps, this stops the threads, and the caller must release them afterwards.
    fn arm_running_threads(&mut self) {
        if self.patcher.is_some() {
            self.hold_threads();
        }
        self.set_phase(Phase::Tracing);
        // Try every thread of a process, since `/proc` shows no mappings for a dead thread.
        for tracee in self.threads.sorted() {
            if let Some(mut handler) = self.handler(tracee)
                && handler.task.space.is_unseen()
            {
                handler.arm_new_code();
            }
        }
        if let Some(patcher) = &mut self.patcher {
            patcher.plant_in_held_threads(&mut self.threads, &self.reporter.objects);
        }
    }

    fn hold_threads(&mut self) {
        self.set_phase(Phase::Holding);
        for _ in 0..HOLD_TRIES {
            self.threads.release(self.reporter.wants_syscalls);
            self.threads.interrupt_all();
            self.step_until(HOLD_TIMEOUT, Threads::are_all_held);
            if self.threads.are_all_held() {
                return;
            }
        }
    }

    fn announce(&mut self) {
        let out = &mut self.reporter.out;
        let mut announced: HashSet<u32> = HashSet::default();
        for tracee in self.threads.sorted() {
            let Some(task) = self.threads.task(tracee) else { continue };
            out.set_thread(task.thread.pid, tracee.0);
            task.thread.announce_name(out);
            if announced.insert(task.thread.pid) {
                task.space.announce(out);
            }
        }
    }

    /// Takes every breakpoint and jump out, and then detaches from each thread at its next stop.
    pub(super) fn detach(&mut self) {
        // Retry after a panic: a leftover trap would kill the target, and disarming is idempotent.
        if self.catch_panic(Self::disarm).is_none() {
            self.catch_panic(Self::disarm);
        }
        self.threads.release(self.reporter.wants_syscalls);
        self.threads.interrupt_all();
        // If any thread is still attached when the agent exits, the kernel detaches it.
        let finish = |agent: &mut Self| agent.step_until(STOP_TIMEOUT, Threads::are_all_detached);
        while self.catch_panic(finish).is_none() {}
    }

    fn disarm(&mut self) {
        self.set_phase(Phase::Detaching);
        // Put a trap on every jump first, so that one `membarrier` serves all address spaces.
        let mut has_jumps = false;
        self.for_each_space(|handler| has_jumps |= handler.task.space.close_jumps());
        if has_jumps {
            wait_for_all_processors();
        }
        self.for_each_space(|handler| handler.disarm());
    }

    fn step_until(&mut self, timeout: Nanos, is_done: fn(&Threads) -> bool) {
        let start = Nanos::now();
        while !is_done(&self.threads) && Nanos::now().since(start) < timeout && self.step() {}
    }
}
