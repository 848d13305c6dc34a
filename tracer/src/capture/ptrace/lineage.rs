//! The births, execs and deaths of threads.

use std::cell::RefCell;
use std::rc::Rc;

use super::engine::{Engine, Phase};
use super::sigtrap;
use super::space::Space;
use super::thread::Thread;
use crate::event::What;
use crate::sys::ptrace::{Stop, Tracee};
use crate::sys::thread_stat;
use crate::units::Nanos;

/// How long we keep a killed parent for its child, which may have been reported after all.
const MOURNING: Nanos = Nanos(10_000_000_000);

/// A thread that was killed inside a fork that succeeded. It may never have said so.
struct KilledParent {
    thread: Thread,
    flags: u64,
    /// The child's id in the parent's PID namespace.
    child: u32,
    since: Nanos,
}

/// New threads and their parents, until both have been heard from.
#[derive(Default)]
pub(super) struct Nursery {
    /// They stopped before their parents said that they made them.
    waiting: Vec<(Tracee, Stop)>,
    killed: Vec<KilledParent>,
}

/// The `CLONE_*` flags of the call that a thread is in, if that call makes threads or processes.
fn clone_flags(thread: &Thread) -> Option<u64> {
    /// The code segment of a 32-bit program, whose calls have other numbers and registers.
    const I386: u64 = 0x23;
    let registers = thread.tracee.registers()?;
    let (numbers, first) = match registers.cs {
        I386 => ([2, 190, 120], registers.rbx),
        _ => ([libc::SYS_fork, libc::SYS_vfork, libc::SYS_clone], registers.rdi),
    };
    match (registers.orig_rax.cast_signed(), numbers) {
        (call, [fork, _, _]) if call == fork => Some(0),
        (call, [_, vfork, _]) if call == vfork => Some((libc::CLONE_VM | libc::CLONE_VFORK) as u64),
        (call, [_, _, clone]) if call == clone => Some(first),
        (libc::SYS_clone3, _) => thread.space.borrow().memory.word(first),
        _ => None,
    }
}

impl Engine<'_> {
    /// A stop of a thread that we do not know: one that is new, or whose exit we have reported.
    pub(super) fn on_stranger(&mut self, tracee: Tracee, stop: Stop) {
        self.nursery.waiting.retain(|&(waiting, _)| waiting != tracee);
        match stop {
            Stop::Gone => {}
            Stop::Exiting => tracee.resume(0, false),
            _ => self.nursery.waiting.push((tracee, stop)),
        }
        self.adopt_orphans();
    }

    pub(super) fn on_fork(&mut self, parent: &mut Thread) {
        let (tracee, child, flags) =
            (parent.tracee, parent.tracee.other_thread(), clone_flags(parent));
        // Asked last: if it was killed before, what we have read is not about the fork.
        let (Some(child), Some(flags), Some(_)) = (child, flags, tracee.signal_code()) else {
            // The stop at its exit may have been collected together with this one.
            let queued = self.backlog.iter().position(|&(stopped, _)| stopped == tracee);
            let next = queued.and_then(|at| self.backlog.remove(at));
            return self.backlog.push_front(next.unwrap_or_else(|| (tracee, tracee.wait())));
        };
        let waiting = self.nursery.waiting.extract_if(.., |(waiting, _)| *waiting == child).next();
        let queued = self.backlog.iter().any(|&(stopped, _)| stopped == child);
        match waiting.map(|(_, stop)| stop).or_else(|| (!queued).then(|| child.wait())) {
            Some(Stop::Gone) => return,
            Some(stop) => self.backlog.push_back((child, stop)),
            None => {}
        }
        parent.look(&mut self.out);
        self.welcome(parent, child, flags);
    }

    fn welcome(&mut self, parent: &Thread, child: Tracee, flags: u64) {
        let has = |flag: libc::c_int| flags & flag as u64 != 0;
        let pid = if has(libc::CLONE_THREAD) { parent.pid } else { child.0 };
        self.out.turn_to(pid, child.0);
        self.out.emit(What::Fork { parent_pid: parent.pid, parent_tid: parent.tracee.0 });
        let space = if has(libc::CLONE_VM) {
            Rc::clone(&parent.space)
        } else {
            let mut space = parent.space.borrow().forked(child, parent.changes);
            space.calls.inherit(parent.tracee, child);
            match self.phase {
                Phase::Detaching => self.disarm(&space),
                Phase::Tracing if space.is_unseen() => {
                    space.refresh(child, &mut self.objects, &mut self.out);
                }
                _ => {}
            }
            Rc::new(RefCell::new(space))
        };
        let mut thread = Thread::new(child, pid, space);
        thread.comm.clone_from(&parent.comm);
        (thread.ignored, thread.caught) = (parent.ignored, parent.caught);
        thread.trap_action = match has(libc::CLONE_SIGHAND) {
            true => Rc::clone(&parent.trap_action),
            false => Rc::new((*parent.trap_action).clone()),
        };
        thread.borrows_stack = has(libc::CLONE_VM) && has(libc::CLONE_VFORK);
        self.threads.insert(child, thread);
    }

    /// Takes in the processes whose parents were killed before they could report them.
    fn adopt_orphans(&mut self) {
        for parent in std::mem::take(&mut self.nursery.killed) {
            let is_its =
                |&(child, _): &(Tracee, Stop)| thread_stat::ids(child.0).contains(&parent.child);
            match self.nursery.waiting.iter().position(is_its) {
                _ if Nanos::now().since(parent.since) > MOURNING => {}
                Some(at) => {
                    let (child, stop) = self.nursery.waiting.swap_remove(at);
                    self.welcome(&parent.thread, child, parent.flags);
                    self.backlog.push_back((child, stop));
                }
                None => self.nursery.killed.push(parent),
            }
        }
    }

    /// Whether a new thread still waits for its parent's report.
    pub(super) fn has_strangers(&self) -> bool {
        !self.nursery.waiting.is_empty()
    }

    /// The thread that has replaced its program. It has taken over the id of its process.
    pub(super) fn on_exec(&mut self, tracee: Tracee) -> Thread {
        let former = tracee.other_thread().unwrap_or(tracee);
        let syscall = self.threads.remove(&former).and_then(|before| before.syscall);
        let mut thread = Thread::new(tracee, tracee.0, Rc::new(RefCell::new(Space::new(tracee))));
        thread.syscall = syscall;
        self.out.turn_to(tracee.0, tracee.0);
        let name = thread.new_name(&mut self.out).unwrap_or_default();
        thread.trap_action.set(sigtrap::after_exec(thread.ignored));
        self.out.emit(What::Exec(name));
        if let Phase::AtGate | Phase::Tracing = self.phase {
            self.phase = Phase::Tracing;
            thread.space.borrow_mut().refresh(tracee, &mut self.objects, &mut self.out);
        }
        self.threads.remove(&tracee);
        thread
    }

    pub(super) fn on_exit(&mut self, thread: Thread) {
        let tracee = thread.tracee;
        self.out.emit(What::Exit);
        let result = tracee.registers().and_then(|registers| u32::try_from(registers.rax).ok());
        match clone_flags(&thread).zip(result) {
            Some((flags, child)) => {
                self.nursery.killed.push(KilledParent {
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
