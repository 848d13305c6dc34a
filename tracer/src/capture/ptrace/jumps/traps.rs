//! The hits that reach the agent under the jump back end, and what the report says of them.

use std::ffi::c_int;

use super::patch::Patch;
use crate::arch::Registers;
use crate::capture::jump::rings::{self, Ring};
use crate::capture::ptrace::engine::{Engine, Phase};
use crate::capture::ptrace::objects::Role;
use crate::capture::ptrace::space::Space;
use crate::capture::ptrace::thread::Thread;
use crate::event::Topic;
use crate::spec::Class;
use crate::sys::ptrace::Tracee;
use crate::text;

const FULL: &str = "its thread's ring was full";
const BAD_POINTER: &str = "an argument lay in memory that cannot be read";
const UNUSUAL: &str = "an argument was too long for a record or had no valid length, or the thread was single-stepping";
const NO_RING: &str = "more threads had hits at once than there are rings";
const KEY_IN_USE: &str =
    "the program uses the register by which a thread finds its ring, or shares it among threads";

impl Engine<'_> {
    /// A trampoline has run into its trap, or into `fault`, and recorded nothing. `registers` are
    /// the program's. The thread gets a ring and tries again, or its hit is taken as at a trap.
    pub(super) fn on_bail(
        &mut self,
        thread: &mut Thread,
        space: &mut Space,
        patch: &Patch,
        fault: Option<c_int>,
        registers: &mut Registers,
    ) {
        let tracee = thread.tracee;
        registers.set_pc(patch.site);
        // A signal's action is restored by a system call, which needs a stack of the program's.
        tracee.set_registers(registers);
        thread.read_stat(&mut self.out);
        match fault {
            Some(signal) => {
                thread.restore_fault_action(signal, space, &mut self.backlog, &mut self.out)
            }
            None => thread.restore_action(space, &mut self.backlog),
        }
        self.check_ring_key(tracee, space);
        let is_tracing =
            self.phase != Phase::Detaching && space.breakpoints.contains_key(&patch.site);
        if !is_tracing {
            registers.set_pc(patch.site);
        } else if fault.is_none() && self.give_ring(thread, space, registers) {
            registers.set_pc(patch.trampoline.record());
        } else {
            let why = self.why_bailed(
                thread,
                fault,
                space.mappings.keys.get(tracee, &space.memory, registers),
            );
            self.report_traps(&space.breakpoints[&patch.site].roles, why);
            self.on_breakpoint(thread, space, registers);
            registers.set_pc(patch.trampoline.resume_at());
        }
        if !self.has_stopped_again(tracee) {
            tracee.set_registers(registers);
        }
    }

    /// At a thread's first hit. Returns whether it now has a ring that it had not.
    fn give_ring(&mut self, thread: &mut Thread, space: &Space, registers: &mut Registers) -> bool {
        let keys = &space.mappings.keys;
        let key = keys.get(thread.tracee, &space.memory, registers);
        let (0, Some(state), Some(arena)) = (key, &self.jumps, space.mappings.arena) else {
            return false;
        };
        let ids = [thread.pid, thread.tracee.0];
        let Some(ring) = thread.ring.take().or_else(|| Ring::open(&state.rings, arena, ids)) else {
            return false;
        };
        // A page fault in a trampoline would add microseconds to the times of the first hits.
        space.memory.touch(thread.tracee, ring.addresses());
        let is_set = keys.set(thread.tracee, &space.memory, registers, ring.key());
        thread.ring = Some(ring);
        thread.copy_fault_actions(space, &mut self.backlog);
        is_set
    }

    fn why_bailed(&mut self, thread: &Thread, fault: Option<c_int>, key: u64) -> &'static str {
        match &thread.ring {
            _ if fault.is_some() => BAD_POINTER,
            Some(ring) if ring.key() == key && ring.was_full() => {
                if let Some(state) = &mut self.jumps {
                    state.waits += 1;
                }
                FULL
            }
            Some(ring) if ring.key() == key => UNUSUAL,
            _ if key == 0 => NO_RING,
            _ => KEY_IN_USE,
        }
    }

    /// Reports it if the hits of a stopped thread may be under another's id.
    pub(in crate::capture::ptrace) fn check_ring_key(&mut self, tracee: Tracee, space: &mut Space) {
        if self.jumps.is_some() && space.mappings.keys.was_lent(tracee, &space.memory) {
            self.out.gap("a thread changed its thread pointer, so hits may be lost or under the wrong thread; use --backend ptrace");
        }
    }

    /// At a thread's exit.
    pub(in crate::capture::ptrace) fn forget_ring_key(&mut self, thread: &Thread) {
        let space = &mut *thread.space.borrow_mut();
        self.check_ring_key(thread.tracee, space);
        space.mappings.keys.forget(thread.tracee, &space.memory);
    }

    /// A breakpoint with `roles` has stopped a thread. `why` is for its markers.
    pub(in crate::capture::ptrace) fn report_traps(&mut self, roles: &[Role], why: &'static str) {
        for role in roles {
            if let Role::Probe(probe) = *role {
                self.report_trap(probe, why);
            }
        }
    }

    fn report_trap(&mut self, index: usize, why: &'static str) {
        let Some(state) = &mut self.jumps else { return };
        let quality = self.out.quality();
        if quality.distorted || !state.reported.insert((index, why)) {
            return;
        }
        let probe = &self.objects.probes[index];
        let name = &probe.kind.name;
        quality.trap(name);
        if probe.class != Class::Marker {
            quality.note(
                "hits of fn: and ret: stop their thread, which distorts any time that includes one",
            );
        } else if why != FULL {
            let path = probe.file.path().display();
            let site = format!("{name} at {} in {path}", probe.address);
            let text = format!(
                "hits of {site} stopped their thread, which distorts any time that includes one: {why}"
            );
            quality.note(Topic::TrappedSite.says(text).listed_as(format!("{site} ({why})")));
        }
    }

    /// At the end of a run.
    pub(in crate::capture::ptrace) fn report_waits(&mut self) {
        if let Some(state) = self.jumps.as_ref().filter(|state| state.waits > 0) {
            let hits = text::count(state.waits, "hit");
            self.out.note(&format!(
                "{hits} waited because a ring was full, which distorts any time that includes one; a larger -m may help"
            ));
        }
    }

    /// A rename causes no stop, and neither does a hit that goes to a ring. So it is looked for here.
    pub(in crate::capture::ptrace) fn find_renames(&mut self) {
        for thread in self.threads.values_mut() {
            if thread.ring.as_mut().is_some_and(Ring::has_new_hits) {
                self.out.set_thread(thread.pid, thread.tracee.0);
                thread.read_stat(&mut self.out);
            }
        }
    }
}

impl Thread {
    /// Makes it forget its ring or, if it is new, that of its parent.
    pub(in crate::capture::ptrace) fn clear_ring_key(&self) {
        let space = &mut *self.space.borrow_mut();
        let slots = space.mappings.arena.map(rings::slots);
        space.mappings.keys.clear(self.tracee, &space.memory, slots);
    }
}
