//! The table of traced threads, their address spaces and their unhandled stops. Only this module
//! adds or removes threads, on seize, fork, exec, exit and detach.

use std::ffi::c_int;

use foldhash::HashMap;

use super::resume::Resume;
use super::space::{AddressSpace, Spaces};
use super::thread::{Loading, Task, Thread, ThreadState};
use crate::arch::syscall::{clone_flags, clone_flags_at_exit};
use crate::error::{Error, Result};
use crate::sys::ptrace::{self, Backlog, Stop, Tracee};
use crate::sys::{procfs, thread_stat};
use crate::units::Nanos;

/// If a parent is killed inside `fork`, we keep its state this long in case the child appears.
const ORPHAN_TIMEOUT: Nanos = Nanos(10_000_000_000);
const THREAD_FLAGS: u64 = (libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_VM) as u64;

/// A thread or process that has just been added to the table.
pub(super) struct Fork {
    pub(super) parent_pid: u32,
    pub(super) parent: Tracee,
    pub(super) child: Tracee,
    pub(super) shares_memory: bool,
}

/// A thread that was killed inside a successful fork, perhaps before PTRACE_EVENT_FORK. We keep it
/// in its address space, because the child may still need a copy of that space.
struct KilledParent {
    thread: Thread,
    flags: u64,
    /// The child's id in the parent's PID namespace.
    child: u32,
    since: Nanos,
}

#[derive(Default)]
pub(super) struct Threads {
    table: HashMap<Tracee, Thread>,
    spaces: Spaces,
    backlog: Backlog,
    current: Option<(Tracee, Stop)>,
    /// When `waitpid` last returned. The stops in the backlog have been waiting since then.
    pub(super) collected_at: Nanos,
    /// The last stop that [`Self::recover`] queued again.
    retried: Option<(Tracee, Stop)>,
    /// New threads whose first stop came before their parent's PTRACE_EVENT_FORK.
    early_children: Vec<(Tracee, Stop)>,
    killed_parents: Vec<KilledParent>,
}

impl Threads {
    pub(super) fn task(&mut self, tracee: Tracee) -> Option<Task<'_>> {
        let thread = self.table.get_mut(&tracee)?;
        let space = &mut self.spaces[thread.space];
        space.memory.use_thread(tracee);
        Some(Task { tracee, thread, space, backlog: &mut self.backlog })
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.table.values_mut()
    }

    pub(super) fn sorted(&self) -> Vec<Tracee> {
        let mut all: Vec<Tracee> = self.table.keys().copied().collect();
        all.sort_unstable();
        all
    }

    pub(super) fn by_space(&self) -> Vec<Vec<Tracee>> {
        let mut groups: HashMap<_, Vec<Tracee>> = HashMap::default();
        for tracee in self.sorted() {
            groups.entry(self.table[&tracee].space).or_default().push(tracee);
        }
        groups.into_values().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(super) fn have_all_stopped(&self) -> bool {
        self.table.values().all(|thread| !thread.is_interrupted)
    }

    pub(super) fn are_all_held(&self) -> bool {
        self.table.values().all(|thread| matches!(thread.state, ThreadState::Held(_)))
    }

    pub(super) fn are_all_detached(&self) -> bool {
        self.table.is_empty() && self.early_children.is_empty()
    }

    pub(super) fn interrupt_all(&mut self) {
        self.table.values_mut().for_each(Thread::interrupt);
    }

    pub(super) fn release(&mut self, to_syscall: bool) {
        for tracee in self.sorted() {
            self.release_one(tracee, to_syscall);
        }
    }

    pub(super) fn release_one(&mut self, tracee: Tracee, to_syscall: bool) {
        let Some(thread) = self.table.get_mut(&tracee) else { return };
        let ThreadState::Held(stop) = thread.state else { return };
        thread.changes = self.spaces[thread.space].changes;
        if ptrace::is_queued(&self.backlog, tracee) {
            thread.state = ThreadState::Running;
        } else if stop == Stop::Group {
            thread.resume(Resume::Listen, stop, 0);
        } else {
            thread.resume(Resume::Run { to_syscall }, stop, 0);
        }
    }

    /// Whether [`Self::begin_stop`] would return at once.
    pub(super) fn has_stop(&mut self) -> bool {
        if self.backlog.is_empty() {
            self.backlog.extend(std::iter::from_fn(ptrace::ready_stop));
        }
        !self.backlog.is_empty() || !ptrace::has_tracees()
    }

    /// Returns the next stop to handle. Its errors are those of [`ptrace::next_stop`].
    pub(super) fn begin_stop(&mut self) -> nix::Result<(Tracee, Stop)> {
        let next = if let Some(queued) = self.backlog.pop_front() {
            queued
        } else {
            let first = ptrace::next_stop()?;
            self.collected_at = Nanos::now();
            // Collect every pending stop, since `waitpid` favours some threads and starves others.
            if self.table.len() > 1 {
                self.backlog.extend(std::iter::from_fn(ptrace::ready_stop));
            }
            first
        };
        self.current = Some(next);
        Ok(next)
    }

    pub(super) fn end_stop(&mut self) {
        if self.retried == self.current.take() {
            self.retried = None;
        }
    }

    /// After a panic, makes every stopped thread safe to resume, and requeues the stop that we were
    /// handling. If that stop has now caused two panics, its thread is detached instead.
    pub(super) fn recover(&mut self) {
        for thread in self.table.values_mut() {
            if let ThreadState::Held(_) = thread.state {
                // Stop the thread again: an injected call may have left it in another kind of stop.
                thread.pause_again(&mut self.backlog);
            }
        }
        let Some((tracee, mut stop)) = self.current.take() else { return };
        if ptrace::is_queued(&self.backlog, tracee) {
            return;
        }
        if let Some(thread) = self.table.get(&tracee)
            && let ThreadState::Trapped { restart_at } = thread.state
            && let Some(mut registers) = tracee.registers()
        {
            registers.set_pc(restart_at);
            tracee.set_registers(&registers);
            stop = Stop::Signal(0);
        }
        if self.retried.replace((tracee, stop)) == Some((tracee, stop)) {
            tracee.detach(if let Stop::Signal(signal) = stop { signal } else { 0 });
            self.on_detach(tracee);
        } else {
            self.backlog.push_front((tracee, stop));
        }
    }

    /// Attaches to a thread and asks it to stop. Returns false if the thread is dead or we already
    /// trace it.
    pub(super) fn seize(&mut self, pid: u32, tracee: Tracee) -> Result<bool> {
        let cannot = |why: String| Error::new(format!("cannot trace process {pid}: {why}"));
        if self.table.contains_key(&tracee) || !tracee.seize_if_new().map_err(cannot)? {
            return Ok(false);
        }
        let sibling = self.table.values().find(|other| other.pid == pid);
        let shares_memory = |other: &&Thread| other.tracee.shares_memory_with(tracee);
        let space = match sibling.or_else(|| self.table.values().find(shares_memory)) {
            Some(other) => other.space,
            None => self.spaces.add(AddressSpace::new(tracee)),
        };
        let mut thread = Thread::new(tracee, pid, space);
        if let Some(sibling) = sibling {
            thread.actions = sibling.actions.for_sibling();
        }
        thread.interrupt();
        self.insert(thread);
        Ok(true)
    }

    fn insert(&mut self, thread: Thread) {
        self.spaces[thread.space].members.push(thread.tracee);
        if let Some(replaced) = self.table.insert(thread.tracee, thread) {
            self.retire(&replaced);
        }
    }

    /// Takes a thread out of its address space when it exits or calls `exec`. If it was the last
    /// member, the kernel has freed that memory, so there is no code to restore.
    fn retire(&mut self, thread: &Thread) {
        if let Some(space) = self.spaces.leave(thread.space, thread.tracee) {
            space.abandon();
        }
    }

    pub(super) fn on_detach(&mut self, tracee: Tracee) {
        if let Some(thread) = self.table.remove(&tracee) {
            self.spaces.leave(thread.space, tracee);
        }
    }

    /// Handles a stop of a thread that is not in the table: a new one, or one that has exited.
    pub(super) fn on_unknown_thread(&mut self, tracee: Tracee, stop: Stop) {
        self.early_children.retain(|&(child, _)| child != tracee);
        match stop {
            Stop::Gone => {}
            Stop::Exiting => tracee.resume(0, false),
            _ => self.early_children.push((tracee, stop)),
        }
    }

    /// Adds the child of a fork, and queues its first stop if that has already arrived. Returns
    /// `None` if the parent or the child was killed meanwhile.
    pub(super) fn on_fork(&mut self, tracee: Tracee) -> Option<Fork> {
        let parent = self.table.get(&tracee)?;
        let child = tracee.event_message().map(Tracee);
        let word = |at: u64| self.spaces[parent.space].memory.word(at);
        let flags = tracee.registers().and_then(|registers| clone_flags(&registers, word));
        // Read the signal code last: if that works, the parent was alive for the two reads above.
        let (Some(child), Some(flags), Some(_)) = (child, flags, tracee.signal_code()) else {
            // The parent was killed. Take its exit stop from the backlog, or else wait for it.
            let queued = self.backlog.iter().position(|&(stopped, _)| stopped == tracee);
            let next = queued.and_then(|at| self.backlog.remove(at));
            self.backlog.push_front(next.unwrap_or_else(|| (tracee, tracee.wait())));
            return None;
        };
        if let Some(at) = self.early_children.iter().position(|&(early, _)| early == child) {
            self.backlog.push_back(self.early_children.swap_remove(at));
        } else if !ptrace::is_queued(&self.backlog, child) {
            match child.wait() {
                Stop::Gone => return None,
                stop => self.backlog.push_back((child, stop)),
            }
        }
        let (thread, fork) = new_child(&mut self.spaces, parent, child, flags);
        self.insert(thread);
        Some(fork)
    }

    /// If a child's parent was killed before it could report the fork, starts tracking that child.
    pub(super) fn adopt_orphan(&mut self) -> Option<Fork> {
        let is_expired = |it: &KilledParent| Nanos::now().since(it.since) > ORPHAN_TIMEOUT;
        while self.killed_parents.first().is_some_and(is_expired) {
            let expired = self.killed_parents.remove(0);
            self.retire(&expired.thread);
        }
        let (parent_at, child_at) =
            self.killed_parents.iter().enumerate().find_map(|(at, it)| {
                let is_its =
                    |(child, _): &(Tracee, Stop)| thread_stat::ids(child.0).contains(&it.child);
                Some((at, self.early_children.iter().position(is_its)?))
            })?;
        let mut parent = self.killed_parents.remove(parent_at);
        let (child, stop) = self.early_children.swap_remove(child_at);
        if procfs::process(child.0).is_some_and(|pid| pid != child.0) {
            parent.flags |= THREAD_FLAGS;
        }
        let (thread, fork) = new_child(&mut self.spaces, &parent.thread, child, parent.flags);
        self.insert(thread);
        self.retire(&parent.thread);
        self.backlog.push_back((child, stop));
        Some(fork)
    }

    /// Resets the state of a thread that called `exec`, whose id is now its process's id. Returns
    /// whether the old program had probes that we had no chance to verify.
    pub(super) fn on_exec(&mut self, tracee: Tracee) -> bool {
        let mut is_unverified = false;
        let mut thread = Thread::new(tracee, tracee.0, self.spaces.add(AddressSpace::new(tracee)));
        thread.state = ThreadState::Running;
        thread.loading = Loading::Starting;
        if let Some(before) =
            self.table.remove(&tracee.event_message().map(Tracee).unwrap_or(tracee))
        {
            thread.syscall = before.syscall;
            // Clean up the old address space, which a vfork parent may still be using.
            let space = &mut self.spaces[before.space];
            is_unverified = space.is_lost_unverified(before.tracee);
            space.mappings.keys.forget(before.tracee, &space.memory);
            self.retire(&before);
        }
        self.insert(thread);
        is_unverified
    }

    /// Removes an exiting thread from the table, and lets it finish exiting.
    pub(super) fn on_exit(&mut self, tracee: Tracee) {
        let Some(thread) = self.table.remove(&tracee) else { return };
        let space = &mut self.spaces[thread.space];
        if let Some(registers) = tracee.registers()
            && let Some(flags) = clone_flags_at_exit(&registers, |at| space.memory.word(at))
            && let Ok(child) = u32::try_from(registers.syscall_result())
        {
            self.killed_parents.push(KilledParent { thread, flags, child, since: Nanos::now() });
        } else {
            space.calls.abandon(tracee.0, 0..=u64::MAX);
            self.retire(&thread);
        }
        tracee.resume(0, false);
    }
}

/// Builds the state of the `child` that `parent` created with these `CLONE_*` flags.
fn new_child(spaces: &mut Spaces, parent: &Thread, child: Tracee, flags: u64) -> (Thread, Fork) {
    let has = |flag: c_int| flags & flag as u64 != 0;
    let pid = if has(libc::CLONE_THREAD) { parent.pid } else { child.0 };
    let shares_memory = has(libc::CLONE_VM);
    let space = if shares_memory {
        parent.space
    } else {
        spaces.add(spaces[parent.space].forked(parent.tracee, child, parent.changes))
    };
    let mut thread = Thread::new(child, pid, space);
    thread.comm.clone_from(&parent.comm);
    thread.actions = parent.actions.for_child(has(libc::CLONE_SIGHAND));
    thread.is_vfork_child = shares_memory && has(libc::CLONE_VFORK);
    (thread, Fork { parent_pid: parent.pid, parent: parent.tracee, child, shares_memory })
}
