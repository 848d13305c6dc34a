//! Turns ptrace stops into events: probe hits, system calls and signals.

use std::ffi::c_int;
use std::ops::RangeInclusive;

use foldhash::HashSet;
use nix::errno::Errno;

use super::fetch::StoppedThread;
use super::objects::{Objects, Purpose};
use super::orders::Orders;
use super::output::Output;
use super::resume::Phase;
use super::space::{Patch, SiteKind, returns};
use super::stack;
use super::thread::Task;
use crate::arch::syscall::EXIT_ABI;
use crate::arch::{Registers, abi};
use crate::capture::jump::matcher::Step;
use crate::capture::open_calls::{Frame, Overlap, Unwound};
use crate::capture::plan::Plan;
use crate::event::{
    Field, Kind, KindId, SYS_ENTER, SYS_EXIT, Topic, Type, Value, What, could_be_ours,
};
use crate::spec::Class;
use crate::sys::ptrace::{Syscall, Tracee};
use crate::sys::{procfs, thread_stat};
use crate::syscall::Number;

/// The event kinds for system call entry and exit. Each is `None` unless `plan` asks for it.
pub(super) fn syscall_kinds(plan: &Plan) -> [Option<Kind>; 2] {
    let id = Field::new("id", Type::Signed(8));
    let arch = Field::new("arch", Type::Unsigned(4));
    let mut enter = vec![id.clone()];
    enter.extend((0..6).map(|at| Field::new(format!("args{at}"), Type::Unsigned(8))));
    enter.push(arch.clone());
    enter.extend((0..6).map(|at| Field::new(format!("str{at}"), Type::Str)));
    let mut exit = vec![id, Field::new("ret", Type::Signed(8))];
    if EXIT_ABI.is_some() {
        exit.push(arch);
    }
    [Kind::new(SYS_ENTER, enter), Kind::new(SYS_EXIT, exit)]
        .map(|kind| plan.tracepoints.iter().any(|spec| spec.matches(&kind.name)).then_some(kind))
}

pub(super) struct Reporter<'a> {
    plan: &'a Plan,
    pub(super) out: Output<'a>,
    pub(super) objects: Objects<'a>,
    pub(super) wants_syscalls: bool,
    /// The orders from a live test. It is `None` in any other run.
    pub(super) orders: Option<Orders<'a>>,
    syscall_kinds: [Option<KindId>; 2],
    /// The event kind that carries a [`Step`]. It is `None` under ptrace, where the agent itself
    /// pairs returns with calls.
    step_kind: Option<KindId>,
    buffer: Vec<u8>,
    /// The ids, in every PID namespace, of the processes whose deaths we have reported.
    killed: HashSet<u32>,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(objects: Objects<'a>, out: Output<'a>, orders: Option<Orders<'a>>) -> Self {
        let plan = objects.plan;
        let wants_syscalls = plan.wants_syscalls();
        Self {
            plan,
            out,
            objects,
            wants_syscalls,
            orders,
            syscall_kinds: [None; 2],
            step_kind: None,
            buffer: Vec::new(),
            killed: HashSet::default(),
        }
    }

    pub(super) fn define_probes(&mut self) {
        self.objects.add_probes(self.plan.probes.clone(), &mut self.out);
    }

    /// Defines the event kinds that are not probes, and tells the caller that every probe is armed.
    pub(super) fn open(&mut self) {
        self.syscall_kinds =
            syscall_kinds(self.plan).map(|kind| Some(self.out.stream.define(kind?)));
        if self.objects.has_jumps {
            self.step_kind = Some(self.out.stream.define(Step::kind()));
        }
        self.out.open();
    }

    /// Reports the calls that ended when the thread reached this address, whether they returned or
    /// were unwound.
    pub(super) fn on_return_address(&mut self, task: &mut Task<'_>, registers: &Registers) {
        let tid = task.tracee.0;
        if let Some(slots) = returns::land(task.space, tid, registers) {
            self.abandon(task, slots);
        }
        let Some(call) = returns::leave(task.space, tid, registers, task.thread.is_vfork_child)
        else {
            return;
        };
        let stopped = StoppedThread { tracee: task.tracee, registers, memory: &task.space.memory };
        if self.objects.has_jumps {
            return self.emit_exit(call.frame, &stopped);
        }
        if call.is_out_of_order {
            self.out.stream.quality().note_interleaving();
        }
        for (probe, bias) in call.probes {
            self.emit_hit(probe, bias, &stopped);
        }
    }

    /// Handles a fault at the program counter. If that is the entry of a function with a `ret:`
    /// probe, the program's signal handler may make the thread hit the entry again.
    pub(super) fn on_fault(&mut self, task: &mut Task<'_>, registers: &Registers) {
        let Some(breakpoint) = task.space.breakpoints.get(&registers.pc()) else { return };
        let is_return = |purpose: &Purpose| matches!(*purpose, Purpose::Probe(it) if self.objects.probes[it].class == Class::Return);
        if breakpoint.purposes.iter().any(is_return) {
            let slot = abi::return_slot(registers);
            self.emit_step(Step::FaultAtEntry(slot));
            task.space.calls.fault_at_entry(slot);
        }
    }

    /// Reports the hit that the trampoline of `patch` was about to record.
    pub(super) fn on_missed_record(
        &mut self,
        task: &mut Task<'_>,
        patch: &Patch,
        registers: &Registers,
    ) {
        let Some(breakpoint) = task.space.breakpoints.get(&patch.site) else { return };
        // An empty function's entry and exit share an address, so keep only this patch's purposes.
        let mut purposes = breakpoint.purposes.clone();
        purposes.retain(|it| matches!(it, Purpose::Exit(_)) == (patch.kind == SiteKind::Exit));
        let at_site = patch.at_site(registers, &task.space.memory);
        self.on_site(task, &purposes, &at_site);
    }

    /// Emits the hits of the site that the thread is at, and records the calls whose return we need
    /// to catch.
    pub(super) fn on_site(
        &mut self,
        task: &mut Task<'_>,
        purposes: &[Purpose],
        registers: &Registers,
    ) {
        let tracee = task.tracee;
        let bias = task.space.breakpoints[&registers.pc()].bias;
        // Read the return address lazily, because that works only at a function's entry or exit.
        let mut known = None;
        let mut frame = |stopped: &StoppedThread<'_>| {
            let slot = abi::return_slot(registers);
            *known.get_or_insert_with(|| Frame {
                slot,
                returns_to: stopped.return_address().unwrap_or(0),
            })
        };
        // Open the new call first: an old call in its return slot must be reported before `fn:` is.
        for &purpose in purposes {
            let stopped = StoppedThread { tracee, registers, memory: &task.space.memory };
            match purpose {
                Purpose::Probe(probe) if self.objects.probes[probe].class == Class::Return => {
                    self.emit_step(Step::Enter(frame(&stopped), self.objects.waiter(probe)));
                }
                Purpose::Escape(probe) => {
                    let frame = frame(&stopped);
                    self.await_return(task, frame, probe, bias);
                }
                _ => {}
            }
        }
        for &purpose in purposes {
            let stopped = StoppedThread { tracee, registers, memory: &task.space.memory };
            match purpose {
                Purpose::Probe(probe) if self.objects.probes[probe].class != Class::Return => {
                    if let Some(hook) = self.plan.extras.at_stop {
                        hook(self.out.event.time);
                    }
                    self.emit_hit(probe, bias, &stopped);
                }
                Purpose::Longjmp => {
                    if let Some(slots) = skipped_by_longjmp(&stopped) {
                        self.abandon(task, slots);
                    }
                }
                Purpose::SetLandingPad => {
                    if let Err(why) = returns::await_landing(task.space, tracee.0, registers) {
                        self.out.gap(format!("an exception was not followed, because {why}"));
                    }
                }
                _ => {}
            }
        }
        if purposes.iter().any(|it| matches!(it, Purpose::Exit(_))) {
            let stopped = StoppedThread { tracee, registers, memory: &task.space.memory };
            let frame = frame(&stopped);
            let registers = &abi::after_return(*registers, frame.returns_to);
            self.emit_exit(frame, &StoppedThread { registers, ..stopped });
        }
    }

    fn await_return(&mut self, task: &mut Task<'_>, frame: Frame, probe: usize, bias: u64) {
        let overlap =
            task.space.calls.enter(task.tracee.0, frame, (probe, bias), self.out.event.time);
        // With jumps, `jump/matcher.rs` reports calls that share a return slot, as it sees all
        // calls.
        if let Some(overlap) = overlap
            && !self.objects.has_jumps
        {
            let probe = &self.objects.probes[probe];
            if let Some(gap) = overlap.gap(&probe.kind.name, probe.is_in_cycle) {
                self.out.gap(gap);
            }
            if let Overlap::Replaced(calls) = overlap {
                self.emit_unwound(&calls);
            }
        }
        if returns::is_landing_pad(task.space, frame.returns_to) {
            return;
        }
        if returns::has_builtin_setjmp(task.space, frame.returns_to) {
            let name = &self.objects.probes[probe].kind.name;
            let text = format!("{name} may have extra hits: a caller uses __builtin_setjmp");
            self.out.gap(Topic::BuiltinSetjmp.says(text).listed_as(name));
        }
        if let Err(why) = returns::plant(task.space, frame.returns_to) {
            let name = &self.objects.probes[probe].kind.name;
            let gap =
                Topic::MissedReturn.says(format!("{name} was missed at a caller, because {why}"));
            self.out.gap(gap.listed_as(format!("{name} ({why})")));
        }
    }

    /// Forgets the thread's calls whose return slots are in `slots`, since they will never return.
    fn abandon(&mut self, task: &mut Task<'_>, slots: RangeInclusive<u64>) {
        self.emit_step(Step::Abandon { lowest: *slots.start(), highest: *slots.end() });
        let calls = task.space.calls.abandon(task.tracee.0, slots);
        if !self.objects.has_jumps {
            self.emit_unwound(&calls);
        }
    }

    fn emit_unwound(&mut self, calls: &[Unwound<(usize, u64)>]) {
        let own = self.out.event.tid;
        for call in calls {
            let (probe, _) = call.probe;
            self.out.event.tid = call.tid;
            self.out.emit(call.what(&self.objects.probes[probe].kind.name));
        }
        self.out.event.tid = own;
    }

    fn emit_step(&mut self, step: Step) {
        if let Some(kind) = self.step_kind {
            step.write(&mut self.out.event.args);
            self.out.emit(What::Hit(kind));
        }
    }

    /// Emits an exit event for the call in `frame`. Then emits one hit for each distinct way in
    /// which the `ret:` probes read the return value.
    fn emit_exit(&mut self, frame: Frame, stopped: &StoppedThread<'_>) {
        let readers = self.objects.readers.clone();
        self.emit_step(Step::Exit(frame, readers.len()));
        for reader in readers {
            // Pass a load bias of 0, since a return value is in a register and needs none.
            self.emit_hit(reader, 0, stopped);
        }
    }

    fn emit_hit(&mut self, index: usize, bias: u64, stopped: &StoppedThread<'_>) {
        if !self.wants_hits_of(stopped.tracee) {
            return;
        }
        let probe = &self.objects.probes[index];
        for fetch in &probe.fetches {
            self.out.event.args.push(stopped.value(fetch, bias, &mut self.buffer));
        }
        if self.plan.wants_stack(&probe.kind) {
            let at_entry = probe.class == Class::Entry;
            stack::take(&mut self.out, self.plan.extras.unwind, stopped, at_entry);
        }
        log::debug!("thread {} hit {}", stopped.tracee, probe.kind.name);
        let kind = self.objects.kinds[index];
        if let Some(orders) = &mut self.orders {
            orders.on_hit(kind, &mut self.out);
        }
        self.out.emit(What::Hit(kind));
    }

    fn wants_hits_of(&self, tracee: Tracee) -> bool {
        self.orders.as_ref().is_none_or(|orders| orders.wants_hits_of(tracee))
    }

    /// Whether the caller has asked to trace its own process.
    pub(super) fn is_own_process(&self) -> bool {
        self.orders.as_ref().is_some_and(Orders::is_own_process)
    }

    pub(super) fn on_syscall(&mut self, task: &mut Task<'_>, phase: Phase) {
        let tracee = task.tracee;
        let call = match tracee.syscall() {
            Ok(call) => call,
            Err(Errno::ESRCH) => return,
            Err(_) => return self.out.gap("system calls under ptrace need Linux 5.3 or later"),
        };
        let [enter_kind, exit_kind] = self.syscall_kinds;
        let (kind, id) = match call {
            Syscall::Enter { id, .. } => {
                (enter_kind, *task.thread.syscall.insert(id.cast_signed()))
            }
            // Use the number saved at entry, since no register holds it after `rt_sigreturn`.
            Syscall::Exit { .. } => match task.thread.syscall.take() {
                Some(id) => (exit_kind, id),
                None => return,
            },
        };
        let Some(kind) = kind else { return };
        // Skip a launched command's calls before `execve`, since our own startup code makes them.
        if (phase == Phase::AtGate && id != libc::SYS_execve) || !self.wants_hits_of(tracee) {
            return;
        }
        task.thread.read_stat(&mut self.out);
        let memory = &task.space.memory;
        let values = &mut self.out.event.args;
        values.push(Value::Signed(id));
        match call {
            Syscall::Exit { result } => {
                values.push(Value::Signed(result.cast_signed()));
                if let Some(arch) = EXIT_ABI {
                    values.push(Value::Unsigned(arch.into()));
                }
            }
            Syscall::Enter { arch, args, .. } => {
                for arg in args {
                    values.push(Value::Unsigned(arg));
                }
                values.push(Value::Unsigned(arch.into()));
                let text_mask = Number { arch, id: id as i32 }.text_args();
                for (at, arg) in args.into_iter().enumerate() {
                    if text_mask >> at & 1 == 1 {
                        values.push(memory.string(tracee, arg, &mut self.buffer));
                    } else {
                        values.push(Value::Unreadable("it is not text"));
                    }
                }
            }
        }
        if self.plan.wants_syscall_stack(self.out.stream.context().kind(kind), id)
            && let Some(registers) = tracee.registers()
        {
            let stopped = StoppedThread { tracee, registers: &registers, memory };
            stack::take(&mut self.out, self.plan.extras.unwind, &stopped, false);
        }
        self.out.emit(What::Hit(kind));
    }

    /// Reports the delivery of signal `number`, if signals are wanted. A `number` of 0 is ignored.
    pub(super) fn on_delivery(&mut self, tracee: Tracee, number: c_int) {
        if self.plan.extras.signals
            && number != 0
            && let Some(code) = tracee.signal_code()
        {
            self.out.emit(What::Signal { number, code });
        }
    }

    /// Reports a death by signal, if signals are being traced or we may have caused the death. Call
    /// this at PTRACE_EVENT_EXIT.
    pub(super) fn on_exiting(&mut self, tracee: Tracee, pid: u32) {
        if let Some(status) = tracee.event_message().map(u32::cast_signed)
            && libc::WIFSIGNALED(status)
            && (self.plan.extras.signals || could_be_ours(libc::WTERMSIG(status)))
        {
            self.out.emit(What::Killed(Some(libc::WTERMSIG(status))));
            self.killed.extend(thread_stat::ids(pid));
        }
    }

    /// Reports a gap if the SIGCHLD that stopped `parent` shows that our probes may have killed a
    /// child that we never traced.
    pub(super) fn on_sigchld(&mut self, parent: Tracee) {
        // Skip a process that traces itself, since we disarm its children before we let them go.
        if !self.is_own_process()
            && let Some((child, signal)) = parent.killed_child()
            && could_be_ours(signal)
            && !self.killed.contains(&child)
        {
            self.out.gap("a child that we could not trace, as after a clone system call with CLONE_UNTRACED, crashed; the probes that it inherited may be the cause");
        }
    }
}

/// Returns the range of stack addresses that a `longjmp` will discard. The thread must be at the
/// first instruction of `longjmp`.
fn skipped_by_longjmp(stopped: &StoppedThread<'_>) -> Option<RangeInclusive<u64>> {
    let registers = stopped.registers;
    let word = |at: u64| stopped.memory.word(at);
    let random_bytes = || procfs::auxiliary_value(stopped.tracee.0, libc::AT_RANDOM);
    let target = abi::longjmp_target(registers, word, random_bytes)?;
    // A `longjmp` off a signal stack may go to a lower address. If so, drop all below its target.
    let lowest = if registers.stack_pointer() < target { registers.stack_pointer() } else { 0 };
    Some(lowest..=target.wrapping_sub(1))
}
