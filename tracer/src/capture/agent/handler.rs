//! Handles each kind of ptrace stop.

use std::ffi::c_int;
use std::fs;
use std::os::unix::fs::MetadataExt;

use log::debug;
use nix::unistd::geteuid;

use super::detour;
use super::objects::Purpose;
use super::patcher::{self, Patcher};
use super::report::Reporter;
use super::resume::{self, Needs, Obstacle, Phase, Resume};
use super::space::returns;
use super::thread::{Loading, Task, ThreadState};
use super::threads::Fork;
use crate::arch::Registers;
use crate::arch::code::{TRAP_CODE, trap_address};
use crate::capture::mapped;
use crate::event::{Topic, What};
use crate::spec::Class;
use crate::sys::procfs;
use crate::sys::ptrace::{self, Stop, Tracee};

/// The signal that a thread gets when it is resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Nothing,
    Signal(c_int),
    /// Like `Signal`, but the thread stops again at the first instruction of the handler.
    IntoHandler(c_int),
}

pub(super) struct Handler<'s, 'a> {
    pub(super) task: Task<'s>,
    pub(super) phase: Phase,
    pub(super) reporter: &'s mut Reporter<'a>,
    pub(super) patcher: Option<&'s mut Patcher>,
}

impl Handler<'_, '_> {
    pub(super) fn on_stop(&mut self, stop: Stop) -> Delivery {
        let tracee = self.task.tracee;
        self.reporter.out.set_thread(self.task.thread.pid, tracee.0);
        let is_new = self.task.thread.state == ThreadState::New;
        if is_new && self.patcher.is_some() {
            patcher::reset_ring_key(&mut self.task);
        }
        if let Some(orders) = &mut self.reporter.orders {
            // If a live test had paused this thread, that pause is over: a paused thread reports a
            // new stop only if it was killed or replaced by an `exec`.
            orders.forget(tracee);
        }
        let mut delivery = Delivery::Nothing;
        match stop {
            // Signal 0 stands for a signal of ours whose stop was queued again after a panic.
            Stop::Signal(0) | Stop::Group => {}
            Stop::Signal(signal) => delivery = self.on_signal(signal),
            Stop::Paused if is_new => self.on_first_stop(),
            Stop::Paused => {}
            Stop::Syscall => self.on_syscall(),
            Stop::Fork => {
                self.task.thread.read_stat(&mut self.reporter.out);
                self.check_ring_key();
                patcher::on_fork(&mut self.task);
            }
            Stop::Exec => self.on_exec(),
            Stop::Exiting | Stop::Gone => self.on_exit(stop),
        }
        // PTRACE_INTERRUPT arrives as PTRACE_EVENT_STOP, or as the interrupted system call's exit.
        if std::mem::take(&mut self.task.thread.is_interrupted)
            && matches!(stop, Stop::Paused | Stop::Syscall)
            && let Some(registers) = tracee.registers()
        {
            self.task.thread.keep_waiting(&registers, 0, &mut self.reporter.out);
        }
        delivery
    }

    /// Resumes, holds or detaches the thread, depending on the phase. Returns true if it detached.
    pub(super) fn resume(&mut self, stop: Stop, delivery: Delivery) -> bool {
        let signal = match delivery {
            Delivery::Nothing => 0,
            Delivery::Signal(signal) | Delivery::IntoHandler(signal) => signal,
        };
        self.reporter.on_delivery(self.task.tracee, signal);
        self.task.thread.changes = self.task.space.changes;
        if self.task.has_stopped_again() {
            self.task.thread.state = ThreadState::Running;
            return false;
        }
        let is_loading =
            matches!(self.task.thread.loading, Loading::InExec | Loading::AddingLibraries);
        let needs = Needs {
            syscalls: self.reporter.wants_syscalls || is_loading,
            handler: matches!(delivery, Delivery::IntoHandler(_)),
            pause: self.reporter.orders.as_ref().is_some_and(|it| it.is_paused(self.task.tracee)),
            obstacle: if self.phase == Phase::Detaching { self.obstacle(stop) } else { None },
        };
        let how = resume::decide(self.phase, stop, needs);
        if how == Resume::Detach
            && let Some(patcher) = &self.patcher
        {
            patcher.before_detach(&mut self.task, &mut self.reporter.out);
        }
        self.task.thread.resume(how, stop, signal);
        how == Resume::Detach
    }

    /// Saves the SIGTRAP action before the new thread can block signals, and may give it a ring.
    fn on_first_stop(&mut self) {
        let (actions, mut injector) = self.task.actions();
        if actions.lacks_trap_action() {
            actions.copy_trap_action(&mut injector);
        }
        // Skip a thread that we attached to: it was already running, and may be in a system call.
        if let Some(patcher) = &mut self.patcher
            && self.phase == Phase::Tracing
            && !self.task.thread.is_interrupted
            && !self.task.has_stopped_again()
        {
            patcher.on_start(&mut self.task, &self.reporter.objects);
        }
    }

    fn obstacle(&self, stop: Stop) -> Option<Obstacle> {
        let task = &self.task;
        if task.tracee.has_pending(libc::SIGTRAP, TRAP_CODE) || patcher::has_fault_pending(task) {
            Some(Obstacle::OwnSignal)
        } else if stop == Stop::Syscall && task.thread.syscall.is_some() {
            Some(Obstacle::SyscallEntry)
        } else if task.space.must_unmap() {
            Some(Obstacle::Mappings)
        } else {
            None
        }
    }

    fn on_signal(&mut self, signal: c_int) -> Delivery {
        let tracee = self.task.tracee;
        let (Some(code), Some(mut registers)) = (tracee.signal_code(), tracee.registers()) else {
            return Delivery::Signal(signal);
        };
        if let Some(patcher) = &mut self.patcher {
            let task = &mut self.task;
            if patcher.on_signal(task, self.reporter, self.phase, (signal, code), &mut registers) {
                return Delivery::Nothing;
            }
        }
        if signal == libc::SIGTRAP {
            let address = trap_address(registers.pc());
            if code == TRAP_CODE && self.task.space.breakpoints.contains_key(&address) {
                self.on_trap(address, &mut registers);
                return Delivery::Nothing;
            }
            // A single step into a signal handler reports one of these `si_code` values.
            if let ThreadState::EnteringHandler(entered) = self.task.thread.state
                && (1..libc::SI_KERNEL).contains(&code)
            {
                self.task.claim_signal(registers.pc());
                let (actions, mut injector) = self.task.actions();
                actions.on_handler_entry(entered, &registers, &mut injector);
                return Delivery::Nothing;
            }
        }
        if signal == libc::SIGCHLD
            && self.phase == Phase::Tracing
            && !self.task.space.breakpoints.is_empty()
        {
            self.reporter.on_sigchld(tracee);
        }
        self.on_program_signal(signal, code, &mut registers)
    }

    fn on_program_signal(
        &mut self,
        signal: c_int,
        code: c_int,
        registers: &mut Registers,
    ) -> Delivery {
        let is_fault = ptrace::is_fault(signal, code);
        if is_fault {
            // If a copied instruction faulted, make the handler or core dump see the original pc.
            if let Some(origin) = self.task.space.detours.origin(registers.pc()) {
                registers.set_pc(origin);
                self.task.tracee.set_registers(registers);
            }
            if let Some(breakpoint) = self.task.space.breakpoints.get_mut(&registers.pc()) {
                breakpoint.has_faulted = true;
            }
            self.reporter.on_fault(&mut self.task, registers);
        }
        let Task { tracee, thread, space, .. } = &mut self.task;
        let out = &mut self.reporter.out;
        if !is_fault && !ptrace::is_job_control(signal) {
            thread.keep_waiting(registers, signal, out);
        }
        thread.read_stat(out);
        if thread.actions.wants_handler_entry(signal) {
            return Delivery::IntoHandler(signal);
        }
        if signal == libc::SIGTRAP && !thread.actions.handles(signal) {
            let regions = procfs::regions(tracee.0).unwrap_or_default();
            let region = procfs::region_at(&regions, trap_address(registers.pc()));
            let is_generated = region.is_some_and(mapped::is_anonymous);
            if code == TRAP_CODE && is_generated && !space.breakpoints.is_empty() {
                out.gap("a process died of SIGTRAP in anonymous memory; it may have copied its code there, with our breakpoints in it");
            }
            out.note("a process died of its own SIGTRAP; if it meant to catch or ignore that, a hit while it was blocked or ignored has reset it");
        }
        Delivery::Signal(signal)
    }

    fn on_trap(&mut self, address: u64, registers: &mut Registers) {
        self.task.claim_signal(address);
        debug!("thread {} ran into the trap at {address:#x}", self.task.tracee);
        let stopped_at = registers.pc();
        registers.set_pc(address);
        self.task.recover_from_trap(&mut self.reporter.out);
        // If we are detaching or the trap is gone, the thread runs whatever is at `address` now.
        if self.phase != Phase::Detaching && self.task.space.breakpoints[&address].has_trap() {
            self.on_breakpoint(registers);
        }
        if registers.pc() != stopped_at {
            self.task.set_registers(registers);
        }
        // Try again here, since on aarch64 a ring needs the thread pointer, which is unset at
        // `exec`.
        let breakpoint = self.task.space.breakpoints.get(&address);
        if breakpoint.is_some_and(|it| it.purposes.contains(&Purpose::Loader)) {
            self.give_ring_early();
        }
    }

    /// Handles a hit of the breakpoint at the program counter, and moves `registers` past it.
    fn on_breakpoint(&mut self, registers: &mut Registers) {
        let address = registers.pc();
        self.check_repeated_hit(address);
        self.reporter.on_return_address(&mut self.task, registers);
        if self.patcher.is_some() {
            returns::lift_if_unawaited(self.task.space, address);
        }
        let breakpoint = &self.task.space.breakpoints[&address];
        if !breakpoint.has_trap() {
            return;
        }
        if !breakpoint.leads_to_trampoline() {
            let bias = breakpoint.bias;
            let purposes = breakpoint.purposes.clone();
            if let Some(patcher) = &mut self.patcher {
                patcher.notes.on_trap(&purposes, breakpoint.why_trap, self.reporter);
            }
            self.reporter.on_site(&mut self.task, &purposes, registers);
            if purposes.contains(&Purpose::Loader) {
                self.on_debug_state(bias);
            }
            if purposes.contains(&Purpose::Exec) {
                self.verify(false);
            }
            if purposes.contains(&Purpose::Clone) {
                registers.clear_in_third_argument(libc::CLONE_UNTRACED as u64);
            }
        }
        self.pass_breakpoint(registers);
    }

    /// Reports a gap if the instruction at `address` has faulted since its last hit. A handler may
    /// have resumed the instruction, and we cannot tell that from a new call after a `longjmp`.
    fn check_repeated_hit(&mut self, address: u64) {
        let Some(breakpoint) = self.task.space.breakpoints.get_mut(&address) else { return };
        if !std::mem::take(&mut breakpoint.has_faulted) {
            return;
        }
        let Reporter { objects, out, .. } = self.reporter;
        for &purpose in &breakpoint.purposes {
            if matches!(purpose, Purpose::Probe(it) if objects.probes[it].class == Class::Entry) {
                let name = purpose.name(objects);
                out.gap(format!(
                    "{name} may have extra hits: its first instruction faulted, and then ran again"
                ));
            }
        }
    }

    /// Moves the thread past the breakpoint, or else removes the breakpoint and reports a gap.
    fn pass_breakpoint(&mut self, registers: &mut Registers) {
        let task = &mut self.task;
        let address = registers.pc();
        if task.has_stopped_again() || detour::pass(task, registers) {
            return;
        }
        let was_killed = task.has_stopped_again() || task.tracee.registers().is_none();
        if !was_killed && let Some(breakpoint) = task.space.breakpoints.get(&address) {
            breakpoint.remove(&task.space.memory);
            let purpose = breakpoint.purposes.first();
            let what = purpose.map_or("a return address", |it| it.name(&self.reporter.objects));
            self.reporter.out.gap(Topic::LostBreakpoint.says(format!(
                "{what} was given up in a process that has no place for a copy of its instruction, as under a seccomp filter"
            )));
        }
    }

    /// Handles a hit of `_dl_debug_state` in the loader whose load bias is `bias`.
    fn on_debug_state(&mut self, bias: u64) {
        self.arm_new_code();
        self.plant_new_jumps(Some(bias));
        let Task { thread, space, .. } = &mut self.task;
        let objects = &self.reporter.objects;
        space.is_loading = objects.plan.wants_code() && space.is_loader_adding(bias);
        // Watching the loader takes slow system call stops. At startup, skip it unless a library
        // may have probes.
        let is_watched = space.is_loading
            && (thread.loading != Loading::Starting || objects.awaits_library(&space.code));
        thread.loading = if is_watched { Loading::AddingLibraries } else { Loading::Idle };
    }

    fn on_syscall(&mut self) {
        if self.reporter.wants_syscalls {
            self.reporter.on_syscall(&mut self.task, self.phase);
        }
        let is_tracing = self.phase == Phase::Tracing;
        match self.task.thread.loading {
            // The loader closes each library right after mapping it. Arm the library now, because
            // its IFUNC resolvers may run before the next call of `_dl_debug_state`.
            Loading::AddingLibraries if is_tracing && has_closed_file(self.task.tracee) => {
                self.arm_new_code();
                self.plant_new_jumps(None);
            }
            Loading::InExec => {
                self.task.thread.loading = Loading::Starting;
                if is_tracing {
                    self.plant_new_jumps(None);
                    self.give_ring_early();
                }
            }
            _ => {}
        }
    }

    /// Reports the new thread or process `fork.child` before it first runs.
    pub(super) fn on_created(&mut self, fork: &Fork) {
        if let Some(orders) = &mut self.reporter.orders {
            orders.on_created(fork.parent, fork.child);
        }
        let out = &mut self.reporter.out;
        out.set_thread(self.task.thread.pid, fork.child.0);
        out.emit(What::Fork { parent_pid: fork.parent_pid, parent_tid: fork.parent.0 });
        match self.phase {
            _ if fork.shares_memory => {}
            Phase::Detaching => self.disarm(),
            Phase::Tracing if self.task.space.is_unseen() => {
                self.arm_new_code();
                self.task.space.unpatched.clear();
            }
            _ => {}
        }
    }

    fn on_exec(&mut self) {
        let out = &mut self.reporter.out;
        let name = self.task.thread.read_new_name(out).unwrap_or_default();
        self.task.thread.actions.on_exec();
        out.emit(What::Exec(name));
        if self.phase != Phase::Tracing {
            return;
        }
        if has_lost_privileges(self.task.tracee) {
            out.note("a set-user-ID program ran without its privileges, because it was traced without root");
        }
        self.arm_new_code();
        if self.patcher.is_some() {
            patcher::reset_ring_key(&mut self.task);
            if !self.task.space.unpatched.is_empty() {
                self.task.thread.loading = Loading::InExec;
            }
        }
    }

    fn on_exit(&mut self, stop: Stop) {
        if stop == Stop::Exiting {
            self.reporter.on_exiting(self.task.tracee, self.task.thread.pid);
        }
        self.check_ring_key();
        let Task { tracee, thread, space, .. } = &mut self.task;
        space.mappings.keys.forget(*tracee, &space.memory);
        if thread.ring.take().is_some() {
            thread.read_stat(&mut self.reporter.out);
        }
        if self.phase == Phase::Tracing && space.members.len() == 1 {
            self.verify(true);
        }
        self.reporter.out.emit(What::Exit);
    }

    pub(super) fn arm_new_code(&mut self) {
        let Reporter { objects, out, .. } = self.reporter;
        self.task.space.refresh(self.task.tracee, objects, out);
    }

    fn plant_new_jumps(&mut self, loader_bias: Option<u64>) {
        match &mut self.patcher {
            Some(it) => it.plant_in_new_code(&mut self.task, &self.reporter.objects, loader_bias),
            None => self.task.space.unpatched.clear(),
        }
    }

    /// Gives the thread a ring before its first hit. Any earlier copy of its registers goes stale.
    fn give_ring_early(&mut self) {
        if self.patcher.is_some() && self.phase == Phase::Tracing && !self.task.has_stopped_again()
        {
            self.check_ring_key();
            patcher::give_ring_early(&mut self.task, &self.reporter.objects);
        }
    }

    fn check_ring_key(&mut self) {
        if self.patcher.is_some() {
            patcher::check_ring_key(&mut self.task, &mut self.reporter.out);
        }
    }

    pub(super) fn verify(&mut self, is_exiting: bool) {
        let Reporter { objects, out, .. } = self.reporter;
        self.task.space.verify(self.task.tracee, is_exiting, objects, out);
    }

    pub(super) fn disarm(&mut self) {
        if !self.task.space.disarm() {
            let why = "a process that closed its memory to us was left with breakpoints in it";
            self.reporter.out.gap(why);
        }
    }
}

fn has_closed_file(tracee: Tracee) -> bool {
    let registers = tracee.registers();
    registers.is_some_and(|it| it.syscall_number() == libc::SYS_close && it.syscall_result() == 0)
}

/// Whether `tracee` runs another user's set-user-ID program without that user's privileges. The
/// kernel withholds them if the tracer is not root.
fn has_lost_privileges(tracee: Tracee) -> bool {
    let own = geteuid();
    !own.is_root()
        && fs::metadata(format!("/proc/{tracee}/exe"))
            .is_ok_and(|file| file.mode() & libc::S_ISUID != 0 && file.uid() != own.as_raw())
}
