//! What happens at a breakpoint, and at a signal.

use std::ffi::c_int;

use super::detour;
use super::engine::{Engine, Phase};
use super::fetch::StoppedThread;
use super::objects::Role;
use super::space::Space;
use super::thread::Thread;
use super::thread::bit;
use crate::arch::code::TRAP_CODE;
use crate::arch::{self, Registers};
use crate::capture::mapped;
use crate::event::{Topic, What};
use crate::spec::Class;
use crate::sys::{procfs, ptrace};

impl Engine<'_> {
    /// Returns the signal that the program is to get, or 0 if we caused it. `entered` is the signal
    /// whose handler we asked to see.
    pub(super) fn on_signal(
        &mut self,
        thread: &mut Thread,
        signal: c_int,
        entered: Option<c_int>,
    ) -> c_int {
        let tracee = thread.tracee;
        let Some((code, mut registers)) = tracee.signal_code().zip(tracee.registers()) else {
            return signal;
        };
        let space = thread.space.clone();
        let space = &mut *space.borrow_mut();
        if self.on_signal_in_trampoline(thread, space, [signal, code], &mut registers) {
            return 0;
        }
        let after = registers.pc();
        let address = arch::code::trap_address(after);
        match signal {
            libc::SIGTRAP if code == TRAP_CODE && space.breakpoints.contains_key(&address) => {
                registers.set_pc(address);
                // While we detach, the original instruction is back, so the thread needs no detour.
                if self.phase != Phase::Detaching {
                    let breakpoint = &space.breakpoints[&address];
                    self.report_traps(&breakpoint.roles, breakpoint.why_trap);
                    self.on_breakpoint(thread, space, &registers);
                    thread.restore_action(space, &mut self.backlog);
                    self.pass(thread, space, &mut registers);
                }
                if registers.pc() != after && !self.has_stopped_again(tracee) {
                    tracee.set_registers(&registers);
                }
                return 0;
            }
            libc::SIGTRAP if entered.is_some() && (1..libc::SI_KERNEL).contains(&code) => {
                thread.copy_action(space, &mut self.backlog);
                if entered == Some(libc::SIGTRAP) {
                    let slot = arch::abi::signal_frame_slot(&registers);
                    thread.trap_frame = space.memory.word(slot).map(|word| (slot, word));
                }
                return 0;
            }
            // For a fault in a copied instruction, show the original address to the handler or core
            // dump.
            libc::SIGSEGV | libc::SIGBUS | libc::SIGFPE | libc::SIGILL if code > 0 => {
                if let Some(origin) = space.detours.origin(after) {
                    registers.set_pc(origin);
                    tracee.set_registers(&registers);
                }
            }
            _ if ptrace::is_job_control(signal) => {}
            _ => thread.keep_waiting(&registers, signal),
        }
        thread.read_stat(&mut self.out);
        let wants_copy = signal == libc::SIGTRAP || thread.has_unknown_action();
        if wants_copy && thread.caught & bit(signal) != 0 {
            thread.entering = Some(signal);
        } else if signal == libc::SIGTRAP && !thread.handles(signal) {
            let regions = procfs::regions(tracee.0).unwrap_or_default();
            let is_generated =
                procfs::region_at(&regions, address).is_some_and(mapped::is_anonymous);
            if code == TRAP_CODE && is_generated && !space.breakpoints.is_empty() {
                self.out.gap("a process died of SIGTRAP in anonymous memory; it may have copied its code there, with our breakpoints in it");
            }
            self.out.note(
                "a process died of its own SIGTRAP; if it meant to catch or ignore that, a hit while it was blocked or ignored has reset it",
            );
        }
        signal
    }

    pub(super) fn on_breakpoint(
        &mut self,
        thread: &mut Thread,
        space: &mut Space,
        registers: &Registers,
    ) {
        let tracee = thread.tracee;
        let breakpoint = &space.breakpoints[&registers.pc()];
        let roles = breakpoint.roles.clone();
        let bias = breakpoint.bias;
        thread.read_stat(&mut self.out);
        let stopped = StoppedThread { tracee, registers, memory: &space.memory };
        for (probe, bias) in space.calls.leave(&stopped, thread.borrows_stack).into_iter().rev() {
            self.emit_hit(probe, bias, &stopped);
        }
        for role in roles {
            let stopped = StoppedThread { tracee, registers, memory: &space.memory };
            match role {
                Role::Probe(probe) if self.objects.probes[probe].class == Class::Return => {
                    let returns_to = stopped.return_address().unwrap_or(0);
                    space.calls.enter(&stopped, returns_to, (probe, bias));
                    if let Err(why) = space.plant_at_return(returns_to) {
                        let name = &self.objects.probes[probe].kind.name;
                        let text = format!("{name} was missed at a caller, because {why}");
                        self.out.gap(
                            Topic::MissedReturn.says(text).listed_as(format!("{name} ({why})")),
                        );
                    }
                }
                Role::Probe(probe) => {
                    if let Some(hook) = self.plan.extras.at_stop {
                        hook(self.out.event.time);
                    }
                    self.emit_hit(probe, bias, &stopped);
                }
                Role::Loader => {
                    space.refresh(tracee, &mut self.objects, &mut self.out);
                    self.plant_new_jumps(thread, space, Some(bias));
                    space.is_loading = self.plan.wants_code() && space.is_adding(bias);
                    // At a program's start, the stops are worth their cost only for a known library.
                    let is_starting = std::mem::take(&mut thread.is_starting);
                    thread.is_in_loader = space.is_loading
                        && (!is_starting || self.objects.awaits_library(&space.code));
                }
                Role::Exec => self.verify(space, tracee, false),
                Role::Longjmp => space.calls.longjmp(&stopped),
                Role::Throw => thread.thrown_from = Some(registers.stack_pointer()),
                Role::Catch => {
                    let lowest = thread.thrown_from.take().unwrap_or(registers.stack_pointer());
                    space.calls.abandon(tracee, lowest..=registers.stack_pointer());
                }
            }
        }
    }

    fn emit_hit(&mut self, index: usize, bias: u64, stopped: &StoppedThread<'_>) {
        let probe = &self.objects.probes[index];
        let event = &mut self.out.event;
        for fetch in &probe.fetches {
            event.args.push(stopped.value(fetch, bias, &mut self.buffer));
        }
        if self.plan.stack {
            super::stack::take(
                &mut self.out,
                self.plan.extras.unwind,
                stopped,
                probe.class == Class::Entry,
            );
        }
        self.out.emit(What::Hit(self.objects.kinds[index]));
    }

    /// Moves `registers` past the breakpoint that they are at.
    fn pass(&mut self, thread: &Thread, space: &mut Space, registers: &mut Registers) {
        let tracee = thread.tracee;
        let address = registers.pc();
        if self.has_stopped_again(tracee) {
            return;
        }
        if let Some(instruction) = space.breakpoints.get(&address).and_then(|it| it.emulated) {
            return registers.emulate(instruction);
        }
        let known = space.breakpoints.get(&address).and_then(|breakpoint| breakpoint.resume_at);
        let resume_at =
            known.or_else(|| detour::resume_at(address, tracee, space, &mut self.backlog));
        match resume_at {
            Some(next) => registers.set_pc(next),
            None if self.has_stopped_again(tracee) || tracee.registers().is_none() => {}
            None => {
                space.remove_breakpoint(address);
                let roles = space.breakpoints.get(&address).map(|breakpoint| &breakpoint.roles);
                let role = roles.and_then(|roles| roles.first()).copied();
                let what = role.map_or("a return address", |role| role.name(&self.objects));
                self.out.gap(Topic::LostBreakpoint.says(format!(
                    "{what} was given up in a process that has no place for a copy of its instruction, as under a seccomp filter"
                )));
            }
        }
        if let Some(breakpoint) = space.breakpoints.get_mut(&address) {
            breakpoint.resume_at = resume_at;
        }
    }
}
