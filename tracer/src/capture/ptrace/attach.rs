//! Attaches to a process and its descendants, and detaches from them.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashSet;

use super::engine::{Engine, Phase};
use super::space::Space;
use super::syscalls;
use super::thread::Thread;
use crate::error::{Error, Result};
use crate::sys::process::wait_for_all_processors;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;
use crate::units::Nanos;

/// How long we wait for a thread that sleeps in the kernel and cannot be interrupted.
const STOP_TIMEOUT: Nanos = Nanos(5_000_000_000);

impl Engine<'_> {
    /// Seizes `root` with its threads and descendants, arms them, and tells the caller.
    pub(super) fn attach(&mut self, root: u32, at_gate: bool) -> Result<()> {
        let root = procfs::process(root).unwrap_or(root);
        if root == self.link.caller() {
            return Err(Error::new("a process cannot trace itself"));
        }
        // A thread that was inside `clone` when we seized it has made one that is not ours. Once
        // each has stopped, such a thread shows, and no more can come.
        while self.seize_family(root, at_gate)? {
            self.serve_until(STOP_TIMEOUT, |engine| {
                engine.threads.values().all(|thread| !thread.interrupted)
            });
        }
        let plants_jumps = self.jumps.is_some() && !at_gate;
        if plants_jumps {
            self.hold_threads();
        }
        let mut members: Vec<Tracee> = self.threads.keys().copied().collect();
        members.sort_by_key(|tracee| tracee.0);
        self.phase = if at_gate { Phase::AtGate } else { Phase::Tracing };
        self.objects.add_probes(self.plan.probes.clone(), &mut self.out);
        for thread in self.threads.values_mut().filter(|_| !at_gate) {
            let mut space = thread.space.borrow_mut();
            space.memory.use_thread(thread.tracee);
            if space.is_unseen() {
                space.refresh(thread.tracee, &mut self.objects, &mut self.out);
            }
        }
        if plants_jumps {
            self.plant_held_jumps();
        }
        self.syscall_kinds = syscalls::kinds(self.plan).map(|kind| Some(self.out.define(kind?)));
        self.out.open();
        let mut announced: HashSet<u32> = HashSet::default();
        for tracee in members.into_iter().filter(|_| !at_gate) {
            let Some(thread) = self.threads.get_mut(&tracee) else { continue };
            self.out.set_thread(thread.pid, tracee.0);
            thread.comm.clear();
            thread.read_stat(&mut self.out);
            if announced.insert(thread.pid) {
                thread.space.borrow().announce(&mut self.out);
            }
        }
        self.release_threads();
        Ok(())
    }

    /// Returns whether there was any thread to seize.
    fn seize_family(&mut self, root: u32, alone: bool) -> Result<bool> {
        let family =
            if alone { vec![root] } else { procfs::family_without(root, self.link.caller()) };
        let mut found = false;
        for pid in family {
            for tracee in procfs::threads(pid).into_iter().map(Tracee) {
                match self.seize(pid, tracee) {
                    Ok(seized) => found |= seized,
                    Err(error) if pid == root => return Err(error),
                    Err(error) => self.out.gap(error.cause()),
                }
            }
        }
        match self.threads.is_empty() {
            true => Err(Error::new(format!("cannot trace process {root}: it has ended"))),
            false => Ok(found),
        }
    }

    /// Returns whether the thread is new to us.
    fn seize(&mut self, pid: u32, tracee: Tracee) -> Result<bool> {
        if self.threads.contains_key(&tracee) {
            return Ok(false);
        }
        let cannot = |why: String| Error::new(format!("cannot trace process {pid}: {why}"));
        if !tracee.seize_if_new().map_err(cannot)? {
            return Ok(false);
        }
        let sibling = self.threads.values().find(|other| other.pid == pid).or_else(|| {
            self.threads.values().find(|other| other.tracee.shares_memory_with(tracee))
        });
        let space = match sibling {
            Some(sibling) => Rc::clone(&sibling.space),
            None => Rc::new(RefCell::new(Space::new(tracee))),
        };
        let mut thread = Thread::new(tracee, pid, space);
        if let Some(sibling) = sibling.filter(|sibling| sibling.pid == pid) {
            thread.trap_action = Rc::clone(&sibling.trap_action);
        }
        thread.is_new = true;
        thread.interrupt();
        self.threads.insert(tracee, thread);
        Ok(true)
    }

    pub(super) fn serve_until(&mut self, timeout: Nanos, done: impl Fn(&Self) -> bool) {
        let start = Nanos::now();
        while !done(self) && Nanos::now().since(start) < timeout && self.step() {}
    }

    pub(super) fn interrupt_threads(&mut self) {
        for thread in self.threads.values_mut() {
            thread.interrupt();
        }
    }

    /// Takes every breakpoint out, and then lets every thread go.
    pub(super) fn detach(&mut self) {
        self.phase = Phase::Detaching;
        let mut spaces: Vec<_> =
            self.threads.values().map(|thread| (thread.space.clone(), thread.tracee)).collect();
        spaces.sort_by_key(|(space, _)| Rc::as_ptr(space));
        spaces.dedup_by_key(|(space, _)| Rc::as_ptr(space));
        let mut has_jumps = false;
        for (space, tracee) in &spaces {
            let space = space.borrow();
            space.memory.use_thread(*tracee);
            self.verify(&space, *tracee, false);
            has_jumps |= space.close_jumps();
        }
        if has_jumps {
            wait_for_all_processors();
        }
        for (space, _) in spaces {
            self.disarm(&mut space.borrow_mut());
        }
        self.release_threads();
        self.interrupt_threads();
        // The kernel lets go of any that are left when this process ends.
        self.serve_until(STOP_TIMEOUT, |engine| {
            engine.threads.is_empty() && !engine.has_pending_children()
        });
    }

    pub(super) fn disarm(&mut self, space: &mut Space) {
        if !space.disarm() {
            space.mappings.must_stay = true;
            self.out.gap("a process that closed its memory to us was left with breakpoints in it");
        }
    }
}
