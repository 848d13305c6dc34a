//! Handles the fork, exec and exit of threads.

use std::cell::RefCell;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use nix::unistd::geteuid;

use super::engine::{Engine, Phase};
use super::pending::KilledParent;
use super::sigtrap;
use super::space::Space;
use super::thread::Thread;
use crate::arch;
use crate::event::What;
use crate::sys::ptrace::{Stop, Tracee};
use crate::sys::{procfs, thread_stat};
use crate::units::Nanos;

/// How long a parent that was killed inside `fork` waits to be matched with its child.
const ORPHAN_TIMEOUT: Nanos = Nanos(10_000_000_000);
const THREAD_FLAGS: u64 = (libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_VM) as u64;

/// The `CLONE_*` flags of the call that a thread is in, if that call makes threads or processes.
fn clone_flags(thread: &Thread) -> Option<u64> {
    arch::syscall::clone_flags(&thread.tracee.registers()?, |at| {
        thread.space.borrow().memory.word(at)
    })
}

/// Whether `tracee` runs a set-user-ID file of another user, which the kernel ignores under us.
fn has_lost_privileges(tracee: Tracee) -> bool {
    let own = geteuid();
    let is_set_user_id =
        |file: Metadata| file.mode() & libc::S_ISUID != 0 && file.uid() != own.as_raw();
    !own.is_root() && fs::metadata(format!("/proc/{}/exe", tracee.0)).is_ok_and(is_set_user_id)
}

impl Engine<'_> {
    /// A stop of a thread that we do not know: one that is new, or whose exit we have reported.
    pub(super) fn on_unknown_thread(&mut self, tracee: Tracee, stop: Stop) {
        self.pending.waiting.retain(|&(waiting, _)| waiting != tracee);
        match stop {
            Stop::Gone => {}
            Stop::Exiting => tracee.resume(0, false),
            _ => self.pending.waiting.push((tracee, stop)),
        }
        self.adopt_orphans();
    }

    pub(super) fn on_fork(&mut self, parent: &mut Thread) {
        let tracee = parent.tracee;
        let child = parent.tracee.other_thread();
        let flags = clone_flags(parent);
        // Check this last: if the thread was killed meanwhile, what we have read is not about the
        // fork.
        let (Some(child), Some(flags), Some(_)) = (child, flags, tracee.signal_code()) else {
            // The stop at its exit may have been collected together with this one.
            let queued = self.backlog.iter().position(|&(stopped, _)| stopped == tracee);
            let next = queued.and_then(|at| self.backlog.remove(at));
            return self.backlog.push_front(next.unwrap_or_else(|| (tracee, tracee.wait())));
        };
        let waiting = self.pending.waiting.extract_if(.., |(waiting, _)| *waiting == child).next();
        let queued = self.backlog.iter().any(|&(stopped, _)| stopped == child);
        match waiting.map(|(_, stop)| stop).or_else(|| (!queued).then(|| child.wait())) {
            Some(Stop::Gone) => return,
            Some(stop) => self.backlog.push_back((child, stop)),
            None => {}
        }
        parent.read_stat(&mut self.out);
        self.check_ring_key(tracee, &mut parent.space.borrow_mut());
        self.add_child(parent, child, flags);
    }

    fn add_child(&mut self, parent: &Thread, child: Tracee, flags: u64) {
        let has = |flag: libc::c_int| flags & flag as u64 != 0;
        let pid = if has(libc::CLONE_THREAD) { parent.pid } else { child.0 };
        self.out.set_thread(pid, child.0);
        self.out.emit(What::Fork { parent_pid: parent.pid, parent_tid: parent.tracee.0 });
        let space = if has(libc::CLONE_VM) {
            Rc::clone(&parent.space)
        } else {
            let mut space = parent.space.borrow().forked(child, parent.changes);
            space.calls.inherit(parent.tracee, child);
            match self.phase {
                Phase::Detaching => self.disarm(&mut space),
                Phase::Tracing if space.is_unseen() => {
                    space.refresh(child, &mut self.objects, &mut self.out);
                    space.unpatched.clear();
                }
                _ => {}
            }
            Rc::new(RefCell::new(space))
        };
        let mut thread = Thread::new(child, pid, space);
        thread.is_new = true;
        thread.comm.clone_from(&parent.comm);
        thread.ignored = parent.ignored;
        thread.caught = parent.caught;
        thread.trap_action = match has(libc::CLONE_SIGHAND) {
            true => Rc::clone(&parent.trap_action),
            false => Rc::new((*parent.trap_action).clone()),
        };
        thread.borrows_stack = has(libc::CLONE_VM) && has(libc::CLONE_VFORK);
        self.threads.insert(child, thread);
    }

    /// Starts to trace the children whose parents were killed before they could report the fork.
    fn adopt_orphans(&mut self) {
        for parent in std::mem::take(&mut self.pending.killed) {
            let is_its =
                |&(child, _): &(Tracee, Stop)| thread_stat::ids(child.0).contains(&parent.child);
            match self.pending.waiting.iter().position(is_its) {
                _ if Nanos::now().since(parent.since) > ORPHAN_TIMEOUT => {}
                Some(at) => {
                    let (child, stop) = self.pending.waiting.swap_remove(at);
                    let is_thread = procfs::process(child.0).is_some_and(|pid| pid != child.0);
                    let flags = parent.flags | if is_thread { THREAD_FLAGS } else { 0 };
                    self.add_child(&parent.thread, child, flags);
                    self.backlog.push_back((child, stop));
                }
                None => self.pending.killed.push(parent),
            }
        }
    }

    /// Whether a new thread still waits for its parent's report.
    pub(super) fn has_pending_children(&self) -> bool {
        !self.pending.waiting.is_empty()
    }

    /// The thread that has replaced its program. It has taken over the id of its process.
    pub(super) fn on_exec(&mut self, tracee: Tracee) -> Thread {
        let former = tracee.other_thread().unwrap_or(tracee);
        let before = self.threads.remove(&former);
        // The address space of a vfork child lives on in its parent.
        if let Some(before) = &before {
            let space = &mut *before.space.borrow_mut();
            space.mappings.keys.forget(former, &space.memory);
        }
        let syscall = before.and_then(|before| before.syscall);
        let mut thread = Thread::new(tracee, tracee.0, Rc::new(RefCell::new(Space::new(tracee))));
        thread.syscall = syscall;
        thread.is_starting = true;
        self.out.set_thread(tracee.0, tracee.0);
        let name = thread.new_name(&mut self.out).unwrap_or_default();
        thread.trap_action.set(sigtrap::after_exec(thread.ignored));
        self.out.emit(What::Exec(name));
        if let Phase::AtGate | Phase::Tracing = self.phase {
            self.phase = Phase::Tracing;
            if has_lost_privileges(tracee) {
                self.out.note("a set-user-ID program ran without its privileges, because it was traced without root");
            }
            let mut space = thread.space.borrow_mut();
            space.refresh(tracee, &mut self.objects, &mut self.out);
            thread.is_in_exec = self.jumps.is_some() && !space.unpatched.is_empty();
        }
        self.threads.remove(&tracee);
        thread
    }

    pub(super) fn on_exit(&mut self, mut thread: Thread) {
        let tracee = thread.tracee;
        self.forget_ring_key(&thread);
        if thread.ring.take().is_some() {
            thread.read_stat(&mut self.out);
        }
        if self.phase == Phase::Tracing && Rc::strong_count(&thread.space) == 1 {
            self.verify(&thread.space.borrow(), tracee, true);
        }
        self.out.emit(What::Exit);
        let unreported_child = tracee.registers().and_then(|registers| {
            let word = |at: u64| thread.space.borrow().memory.word(at);
            let flags = arch::syscall::clone_flags_at_exit(&registers, word)?;
            Some((flags, u32::try_from(registers.syscall_result()).ok()?))
        });
        match unreported_child {
            Some((flags, child)) => {
                self.pending.killed.push(KilledParent {
                    thread,
                    flags,
                    child,
                    since: Nanos::now(),
                });
                self.adopt_orphans();
            }
            None => thread.space.borrow_mut().calls.abandon(tracee, 0..=u64::MAX),
        }
        tracee.resume(0, false);
    }
}
