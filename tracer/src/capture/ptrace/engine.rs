//! The agent's state. Other files add its methods: `dispatch.rs` has the main loop.

use foldhash::HashMap;

use super::jumps::state::JumpState;
use super::objects::Objects;
use super::output::Output;
use super::pending::PendingChildren;
use super::thread::Thread;
use crate::capture::plan::Plan;
use crate::event::KindId;
use crate::sys::helper::Link;
use crate::sys::ptrace::{Backlog, Tracee};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Threads are being seized. No breakpoint may be set until all are ours.
    Attaching,
    /// Each thread is kept at its next stop, so that jumps can be planted.
    Holding,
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
    pub(super) pending: PendingChildren,
    pub(super) backlog: Backlog,
    pub(super) objects: Objects<'a>,
    /// Entry and exit.
    pub(super) syscall_kinds: [Option<KindId>; 2],
    /// For the argument that is being read.
    pub(super) buffer: Vec<u8>,
    pub(super) wants_syscalls: bool,
    /// Only under the jump back end.
    pub(super) jumps: Option<JumpState>,
}

impl<'a> Engine<'a> {
    pub(super) fn new(plan: &'a Plan, out: Output<'a>, link: &'a Link) -> Self {
        Self {
            plan,
            out,
            link,
            phase: Phase::Attaching,
            threads: HashMap::default(),
            pending: PendingChildren::default(),
            backlog: Backlog::new(),
            objects: Objects::new(plan),
            syscall_kinds: [None; 2],
            buffer: Vec::new(),
            wants_syscalls: plan.wants_syscalls(),
            jumps: None,
        }
    }

    /// Whether a thread was killed while we handled its stop. It then has a new stop, and must not
    /// be resumed yet.
    pub(super) fn has_stopped_again(&self, tracee: Tracee) -> bool {
        self.backlog.front().is_some_and(|&(stopped, _)| stopped == tracee)
    }
}
