use std::ffi::c_int;

use super::actions::SignalActions;
use super::inject::Injector;
use super::output::Output;
use super::resume::Resume;
use super::space::{AddressSpace, SpaceId};
use crate::arch::Registers;
use crate::capture::jump::rings::Ring;
use crate::event::{What, interrupted_wait};
use crate::sys::ptrace::{self, Backlog, Stop, Tracee};
use crate::sys::run_queue::RunQueue;
use crate::sys::thread_stat::StatFile;

/// What we last did with a thread. We need this to interpret its next stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ThreadState {
    /// We have not resumed the thread yet.
    New,
    Running,
    /// The thread is being single-stepped into the handler of this signal.
    EnteringHandler(c_int),
    /// Job control has stopped the thread.
    Listening,
    /// We are keeping the thread in this stop until we release it.
    Held(Stop),
    /// The thread is stopped by a signal that we caused, which the program must not get. If we
    /// panic while handling the stop, the thread resumes at `restart_at`.
    Trapped {
        restart_at: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loading {
    Idle,
    /// The thread is in `execve`. We plant jumps only after it returns, as we must inject calls.
    InExec,
    /// The thread has called `exec`, and the new loader has not yet called `_dl_debug_state`.
    Starting,
    /// The loader is adding libraries, and we watch its system calls.
    AddingLibraries,
}

pub(super) struct Thread {
    pub(super) tracee: Tracee,
    pub(super) pid: u32,
    pub(super) space: SpaceId,
    pub(super) state: ThreadState,
    pub(super) loading: Loading,
    /// Whether we sent PTRACE_INTERRUPT and the thread has not stopped since.
    pub(super) is_interrupted: bool,
    /// Whether this is a vfork child, which runs on its parent's stack.
    pub(super) is_vfork_child: bool,
    /// The value of [`AddressSpace::changes`] when the thread was last resumed.
    pub(super) changes: u64,
    /// The number of the system call in progress. It is tracked only if system calls are reported.
    pub(super) syscall: Option<i64>,
    pub(super) actions: SignalActions,
    /// The ring that the thread writes its hits to. It gets it by its first jump at the latest.
    pub(super) ring: Option<Ring>,
    pub(super) comm: Vec<u8>,
    stat: StatFile,
    pub(super) run_queue: RunQueue,
    /// Whether a signal handler has ever interrupted a wait: see [`Tracee::restart_endless_wait`].
    has_had_handler: bool,
}

impl Thread {
    pub(super) fn new(tracee: Tracee, pid: u32, space: SpaceId) -> Self {
        Self {
            tracee,
            pid,
            space,
            state: ThreadState::New,
            loading: Loading::Idle,
            is_interrupted: false,
            is_vfork_child: false,
            changes: 0,
            syscall: None,
            actions: SignalActions::default(),
            ring: None,
            comm: Vec::new(),
            stat: StatFile::new(tracee.0),
            run_queue: RunQueue::new(tracee.0),
            has_had_handler: false,
        }
    }

    /// Reads the thread's `stat` file, and updates the event's CPU and the masks of handled
    /// signals. Returns the thread's name if it has changed.
    pub(super) fn read_new_name(&mut self, out: &mut Output<'_>) -> Option<String> {
        let mut buffer = [0; 1024];
        let stat = self.stat.read(&mut buffer)?;
        out.event.cpu = Some(stat.cpu);
        self.actions.update(stat.ignored, stat.caught);
        if stat.comm == self.comm {
            return None;
        }
        stat.comm.clone_into(&mut self.comm);
        Some(String::from_utf8_lossy(stat.comm).into_owned())
    }

    /// Reads the thread's `stat` file, and reports any new name. Call it before each hit, since a
    /// rename causes no stop.
    pub(super) fn read_stat(&mut self, out: &mut Output<'_>) {
        if let Some(name) = self.read_new_name(out) {
            out.emit(What::Comm(name));
        }
    }

    /// Emits the thread's name, even if it has not changed.
    pub(super) fn announce_name(&mut self, out: &mut Output<'_>) {
        self.comm.clear();
        self.read_stat(out);
    }

    pub(super) fn interrupt(&mut self) {
        self.tracee.interrupt();
        self.is_interrupted = true;
    }

    /// Restarts a blocking system call that our stop interrupted, unless job control would have
    /// interrupted it anyway. If the call cannot be restarted, adds a note to the report.
    pub(super) fn keep_waiting(
        &mut self,
        registers: &Registers,
        signal: c_int,
        out: &mut Output<'_>,
    ) {
        if self.state != ThreadState::Listening {
            self.tracee.restart_endless_wait(registers, signal, &mut self.has_had_handler);
            if self.tracee.has_broken_wait(signal) {
                out.stream.quality().note(interrupted_wait(self.tracee.0));
            }
        }
    }

    /// Puts the thread back in a PTRACE_EVENT_STOP after we have injected system calls. When it
    /// resumes from that stop, the kernel restarts any system call that we interrupted.
    pub(super) fn pause_again(&mut self, backlog: &mut Backlog) {
        if ptrace::is_queued(backlog, self.tracee) {
            return;
        }
        self.tracee.interrupt();
        self.tracee.resume(0, false);
        match self.tracee.wait() {
            // Record the new stop: job control may have stopped or continued the thread meanwhile.
            stop @ (Stop::Paused | Stop::Group) => self.state = ThreadState::Held(stop),
            stop => backlog.push_front((self.tracee, stop)),
        }
    }

    pub(super) fn resume(&mut self, how: Resume, stop: Stop, signal: c_int) {
        log::debug!("thread {} goes on from {stop:?} with signal {signal}: {how:?}", self.tracee);
        self.state = match how {
            Resume::StepIntoHandler => ThreadState::EnteringHandler(signal),
            Resume::Listen => ThreadState::Listening,
            Resume::Hold => ThreadState::Held(stop),
            Resume::Run { .. } | Resume::Interrupt { .. } | Resume::Detach => ThreadState::Running,
        };
        match how {
            Resume::Run { to_syscall } => self.tracee.resume(signal, to_syscall),
            Resume::Interrupt { to_syscall } => {
                self.interrupt();
                self.tracee.resume(signal, to_syscall);
            }
            Resume::StepIntoHandler => self.tracee.single_step(signal),
            Resume::Listen => self.tracee.listen(),
            Resume::Hold => {}
            Resume::Detach => self.tracee.detach(signal),
        }
    }
}

pub(super) struct Task<'a> {
    pub(super) tracee: Tracee,
    pub(super) thread: &'a mut Thread,
    pub(super) space: &'a mut AddressSpace,
    pub(super) backlog: &'a mut Backlog,
}

impl Task<'_> {
    /// Marks the signal that stopped the thread as ours, so that it is not delivered after a panic.
    /// Call this before anything that can fail.
    pub(super) fn claim_signal(&mut self, restart_at: u64) {
        self.thread.state = ThreadState::Trapped { restart_at };
    }

    /// Whether the thread was killed while we handled its stop. If so, it has entered a new ptrace
    /// stop, and must be left alone until we handle that stop.
    pub(super) fn has_stopped_again(&self) -> bool {
        self.backlog.front().is_some_and(|&(stopped, _)| stopped == self.tracee)
    }

    pub(super) fn set_registers(&self, registers: &Registers) {
        if !self.has_stopped_again() {
            self.tracee.set_registers(registers);
        }
    }

    pub(super) fn injector(&mut self) -> Injector<'_> {
        self.actions().1
    }

    pub(super) fn actions(&mut self) -> (&mut SignalActions, Injector<'_>) {
        let Self { tracee, thread, space, backlog } = self;
        (&mut thread.actions, Injector { tracee: *tracee, space, backlog })
    }

    pub(super) fn recover_from_trap(&mut self, out: &mut Output<'_>) {
        self.thread.read_stat(out);
        let (actions, mut injector) = self.actions();
        actions.restore_trap_action(&mut injector, out);
    }
}
