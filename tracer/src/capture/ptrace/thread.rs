//! What we keep about each traced thread.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;

use super::output::Output;
use super::space::Space;
use crate::arch::Registers;
use crate::capture::jump::rings::Ring;
use crate::event::What;
use crate::sys::ptrace::Tracee;
use crate::sys::thread_stat::StatFile;

/// The kernel's `sigaction`: handler, flags, restorer and mask.
pub(super) type Action = [u64; 4];

/// A signal's place in a mask.
pub(super) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub(super) struct Thread {
    pub(super) tracee: Tracee,
    pub(super) pid: u32,
    pub(super) space: Rc<RefCell<Space>>,
    /// `Space::changes` when the thread was last resumed.
    pub(super) changes: u64,
    /// Whether it is a vfork child.
    pub(super) borrows_stack: bool,
    /// The system call that it is in.
    pub(super) syscall: Option<i64>,
    /// The stack pointer at its last throw.
    pub(super) thrown_from: Option<u64>,
    /// Whether we have asked it to stop, and it has not yet.
    pub(super) interrupted: bool,
    /// Whether it has called `exec`, and the loader has yet to load the libraries.
    pub(super) is_starting: bool,
    /// Whether it is the thread in which the loader is adding libraries.
    pub(super) is_in_loader: bool,
    /// Whether job control has stopped it.
    pub(super) suspended: bool,
    /// The signal whose handler we are stepping into.
    pub(super) entering: Option<c_int>,
    /// A word in the frame of its last SIGTRAP handler: its address, and what it held.
    pub(super) trap_frame: Option<(u64, u64)>,
    /// See [`Tracee::restart_endless_wait`].
    has_had_handler: bool,
    /// Our copy of its process's action for SIGTRAP.
    pub(super) trap_action: Rc<Cell<Option<Action>>>,
    /// Its ring, from its first hit through a jump on.
    pub(super) ring: Option<Ring>,
    /// Our copies of its process's actions for SIGSEGV and SIGBUS.
    pub(super) fault_actions: [Option<Action>; 2],
    /// Whether it is new to us, and has yet to stop.
    pub(super) is_new: bool,
    /// Whether it has stopped after `exec`, and jumps wait for that call to return.
    pub(super) is_in_exec: bool,
    /// Whether it is kept stopped: see `Phase::Holding`.
    pub(super) is_held: bool,
    /// These three come from the last read of the thread's `stat` file.
    pub(super) ignored: u64,
    pub(super) caught: u64,
    pub(super) comm: Vec<u8>,
    pub(super) stat: Option<StatFile>,
}

impl Thread {
    pub(super) fn new(tracee: Tracee, pid: u32, space: Rc<RefCell<Space>>) -> Self {
        Self {
            tracee,
            pid,
            space,
            changes: 0,
            borrows_stack: false,
            syscall: None,
            thrown_from: None,
            interrupted: false,
            is_starting: false,
            is_in_loader: false,
            suspended: false,
            entering: None,
            trap_frame: None,
            has_had_handler: false,
            trap_action: Rc::default(),
            ring: None,
            fault_actions: [None; 2],
            is_new: false,
            is_in_exec: false,
            is_held: false,
            ignored: 0,
            caught: 0,
            comm: Vec::new(),
            stat: None,
        }
    }

    /// Sets the processor of the next events. Returns the command name if it has changed.
    pub(super) fn new_name(&mut self, out: &mut Output<'_>) -> Option<String> {
        let mut buffer = [0; 1024];
        let file = self.stat.get_or_insert_with(|| StatFile::new(self.tracee.0));
        let stat = file.read(&mut buffer)?;
        out.event.cpu = Some(stat.cpu);
        self.ignored = stat.ignored;
        self.caught = stat.caught;
        (stat.comm != self.comm).then(|| {
            stat.comm.clone_into(&mut self.comm);
            String::from_utf8_lossy(stat.comm).into_owned()
        })
    }

    /// Call it before each hit. A rename causes no ptrace stop, so this is where we learn of one.
    pub(super) fn read_stat(&mut self, out: &mut Output<'_>) {
        if let Some(name) = self.new_name(out) {
            out.emit(What::Comm(name));
        }
    }

    /// Asks it to stop.
    pub(super) fn interrupt(&mut self) {
        self.tracee.interrupt();
        self.interrupted = true;
    }

    /// Whether it catches or ignores `signal`.
    pub(super) fn handles(&self, signal: c_int) -> bool {
        (self.ignored | self.caught) & bit(signal) != 0
    }

    /// Restarts a wait that our stop broke, unless job control would have broken it too.
    pub(super) fn keep_waiting(&mut self, registers: &Registers, signal: c_int) {
        if !self.suspended {
            self.tracee.restart_endless_wait(registers, signal, &mut self.has_had_handler);
        }
    }
}
