//! Turns stops into events: hits of probes, system calls and signals.

use std::ffi::c_int;

use nix::errno::Errno;

use super::fetch::StoppedThread;
use super::objects::{Objects, Purpose};
use super::orders::Orders;
use super::output::Output;
use super::resume::Phase;
use super::stack;
use super::thread::Task;
use crate::arch::Registers;
use crate::arch::syscall::EXIT_ABI;
use crate::capture::plan::Plan;
use crate::event::{
    Field, Kind, KindId, SYS_ENTER, SYS_EXIT, Topic, Type, Value, What, could_be_ours,
};
use crate::spec::Class;
use crate::sys::ptrace::{Syscall, Tracee};
use crate::syscall::Number;

/// Returns the event kinds for system call entry and exit. Each is `None` unless `plan` asks for
/// it.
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
    /// The event kinds for system call entry and exit. Each is `None` if it is not wanted.
    syscall_kinds: [Option<KindId>; 2],
    /// Scratch space for the argument that is being read.
    buffer: Vec<u8>,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(plan: &'a Plan, out: Output<'a>, orders: Option<Orders<'a>>) -> Self {
        let objects = Objects::new(plan);
        let wants_syscalls = plan.wants_syscalls();
        Self {
            plan,
            out,
            objects,
            wants_syscalls,
            orders,
            syscall_kinds: [None; 2],
            buffer: Vec::new(),
        }
    }

    pub(super) fn define_probes(&mut self) {
        self.objects.add_probes(self.plan.probes.clone(), &mut self.out);
    }

    /// Defines the remaining kinds, and tells the caller that all is armed.
    pub(super) fn open(&mut self) {
        self.syscall_kinds =
            syscall_kinds(self.plan).map(|kind| Some(self.out.stream.define(kind?)));
        self.out.open();
    }

    /// Emits the hits of the breakpoint that `registers` are at, and tracks the calls whose return
    /// is awaited.
    pub(super) fn on_breakpoint(&mut self, task: &mut Task<'_>, registers: &Registers) {
        let tracee = task.tracee;
        let Task { thread, space, .. } = task;
        let breakpoint = &space.breakpoints[&registers.pc()];
        let purposes = breakpoint.purposes.clone();
        let bias = breakpoint.bias;
        let stopped = StoppedThread { tracee, registers, memory: &space.memory };
        for (probe, bias) in space.calls.leave(&stopped, thread.is_vfork_child).into_iter().rev() {
            self.emit_hit(probe, bias, &stopped);
        }
        for purpose in purposes {
            let stopped = StoppedThread { tracee, registers, memory: &space.memory };
            match purpose {
                Purpose::Probe(probe) if self.objects.probes[probe].class == Class::Return => {
                    let returns_to = stopped.return_address().unwrap_or(0);
                    space.calls.enter(&stopped, returns_to, (probe, bias));
                    if let Err(why) = space.plant_at_return(returns_to) {
                        let name = &self.objects.probes[probe].kind.name;
                        let text = format!("{name} was missed at a caller, because {why}");
                        let gap = Topic::MissedReturn.says(text);
                        self.out.gap(gap.listed_as(format!("{name} ({why})")));
                    }
                }
                Purpose::Probe(probe) => {
                    if let Some(hook) = self.plan.extras.at_stop {
                        hook(self.out.event.time);
                    }
                    self.emit_hit(probe, bias, &stopped);
                }
                Purpose::Longjmp => space.calls.longjmp(&stopped),
                Purpose::Throw => thread.thrown_from = Some(registers.stack_pointer()),
                Purpose::Catch => {
                    let lowest = thread.thrown_from.take().unwrap_or(registers.stack_pointer());
                    space.calls.abandon(tracee, lowest..=registers.stack_pointer());
                }
                Purpose::Loader | Purpose::Exec => {}
            }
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
            // The number comes from the entry: after `rt_sigreturn`, no register holds it.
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

    /// Reports the delivery of signal `number`, if signals are wanted. 0 means no signal.
    pub(super) fn on_delivery(&mut self, tracee: Tracee, number: c_int) {
        if self.plan.extras.signals
            && number != 0
            && let Some(code) = tracee.signal_code()
        {
            self.out.emit(What::Signal { number, code });
        }
    }

    /// At PTRACE_EVENT_EXIT: reports a death by a signal.
    pub(super) fn on_exiting(&mut self, tracee: Tracee) {
        if let Some(status) = tracee.event_message().map(u32::cast_signed)
            && libc::WIFSIGNALED(status)
            && (self.plan.extras.signals || could_be_ours(libc::WTERMSIG(status)))
        {
            self.out.emit(What::Killed(Some(libc::WTERMSIG(status))));
        }
    }
}
