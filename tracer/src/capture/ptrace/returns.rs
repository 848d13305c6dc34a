//! The calls whose return is awaited.
//!
//! Return addresses are never changed, so exceptions and backtraces work as ever. The breakpoint
//! goes where the call will return to, and a call is known by the stack slot of its return address,
//! which also holds across recursion, coroutines and fork.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::fetch::Scene;
use crate::sys::ptrace::Tracee;

#[derive(Clone)]
struct Call {
    tracee: Tracee,
    returns_to: u64,
    /// Probes and their load bias, outermost first: tail calls and aliases return together.
    probes: Probes,
}

pub(super) type Probes = SmallVec<[(usize, u64); 2]>;

/// By the address of the slot.
#[derive(Clone, Default)]
pub(super) struct Calls(HashMap<u64, Call>);

impl Calls {
    /// `scene` is at the first instruction of the function of `probe`.
    pub(super) fn enter(&mut self, scene: &Scene<'_>, returns_to: u64, probe: (usize, u64)) {
        let fresh = || Call { tracee: scene.tracee, returns_to, probes: Probes::new() };
        let call = self.0.entry(scene.registers.rsp).or_insert_with(fresh);
        if (call.tracee, call.returns_to) != (scene.tracee, returns_to) {
            *call = fresh();
        }
        // The same function again in the same slot: what was there has been left.
        call.probes.truncate(call.probes.iter().take_while(|&&other| other != probe).count());
        call.probes.push(probe);
    }

    /// The probes whose functions have just returned to `scene`. A vfork child runs on its
    /// parent's stack, and passes `keep` because the parent will return there too.
    pub(super) fn leave(&mut self, scene: &Scene<'_>, keep: bool) -> Probes {
        let (slot, here) = (scene.registers.rsp.wrapping_sub(8), scene.registers.rip);
        let call = self.0.get(&slot).filter(|call| call.returns_to == here);
        // After `ret` the slot still holds the address. After a jump from a `catch` it does not.
        let probes = match call {
            Some(call) if scene.memory.word(slot) == Some(here) => call.probes.clone(),
            _ => return Probes::new(),
        };
        if !keep {
            self.0.remove(&slot);
        }
        probes
    }

    /// Forgets the calls that a thread has made with their slots in `slots`.
    pub(super) fn abandon(&mut self, tracee: Tracee, slots: RangeInclusive<u64>) {
        self.0.retain(|slot, call| call.tracee != tracee || !slots.contains(slot));
    }

    /// `scene` is at the first instruction of `longjmp`.
    pub(super) fn longjmp(&mut self, scene: &Scene<'_>) {
        let (registers, memory) = (scene.registers, scene.memory);
        // The seventh word of a jmp_buf is the stack pointer. musl keeps it plain; glibc mixes it
        // with a secret from the thread's control block, which leaves its top bits set.
        let Some(saved) = memory.word(registers.rdi.wrapping_add(48)) else { return };
        let secret = memory.word(registers.fs_base.wrapping_add(0x30)).unwrap_or(0);
        let unmixed = saved.rotate_right(17) ^ secret;
        let target = if saved >> 47 == 0 && saved % 8 == 0 { saved } else { unmixed };
        // From a signal stack, the way may lead down.
        let lowest = if registers.rsp < target { registers.rsp } else { 0 };
        self.abandon(scene.tracee, lowest..=target.wrapping_sub(1));
    }

    /// In a forked copy: `child` carries on with the calls of `parent`, and of no other thread.
    pub(super) fn inherit(&mut self, parent: Tracee, child: Tracee) {
        self.0.retain(|_, call| std::mem::replace(&mut call.tracee, child) == parent);
    }
}
