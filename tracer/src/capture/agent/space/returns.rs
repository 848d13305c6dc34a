//! Tracks the calls whose return we are waiting for, for `ret:` probes.
//!
//! Return addresses are never changed, so exceptions and backtraces still work. The breakpoint goes
//! at the return address. A call is identified by the stack slot that holds its return address,
//! which works across recursion, coroutines and fork.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::arch::abi;
use crate::capture::agent::fetch::StoppedThread;
use crate::sys::procfs;
use crate::sys::ptrace::Tracee;

#[derive(Clone)]
struct Call {
    tracee: Tracee,
    returns_to: u64,
    /// Each probe's index and load bias, outermost first. Tail calls and aliases add several.
    probes: Probes,
}

pub(crate) type Probes = SmallVec<[(usize, u64); 2]>;

/// The open calls, by the stack address of their return address.
#[derive(Default)]
pub(crate) struct Calls(HashMap<u64, Call>);

impl Calls {
    /// Records a call. `stopped` must be at the first instruction of the function of `probe`.
    pub(crate) fn enter(
        &mut self,
        stopped: &StoppedThread<'_>,
        returns_to: u64,
        probe: (usize, u64),
    ) {
        let fresh = || Call { tracee: stopped.tracee, returns_to, probes: Probes::new() };
        let call = self.0.entry(abi::return_slot(stopped.registers)).or_insert_with(fresh);
        if (call.tracee, call.returns_to) != (stopped.tracee, returns_to) {
            *call = fresh();
        }
        // If this probe is already listed, that earlier call never returned, so drop it.
        call.probes.truncate(call.probes.iter().take_while(|&&other| other != probe).count());
        call.probes.push(probe);
    }

    /// The probes whose functions have just returned to `stopped`. A vfork child runs on its
    /// parent's stack, and passes `keep` because the parent will return there too.
    pub(crate) fn leave(&mut self, stopped: &StoppedThread<'_>, keep: bool) -> Probes {
        let slot = abi::popped_return_slot(stopped.registers);
        let here = stopped.registers.pc();
        let call = self.0.get(&slot).filter(|call| call.returns_to == here);
        let has_returned = || abi::has_returned(stopped.registers, |at| stopped.memory.word(at));
        let probes = match call {
            Some(call) if has_returned() => call.probes.clone(),
            _ => return Probes::new(),
        };
        if !keep {
            self.0.remove(&slot);
        }
        probes
    }

    /// Forgets the thread's calls whose return address is stored at a stack address in `slots`.
    pub(crate) fn abandon(&mut self, tracee: Tracee, slots: RangeInclusive<u64>) {
        self.0.retain(|slot, call| call.tracee != tracee || !slots.contains(slot));
    }

    /// Forgets the calls that a `longjmp` will skip. `stopped` is at its first instruction.
    pub(crate) fn longjmp(&mut self, stopped: &StoppedThread<'_>) {
        let registers = stopped.registers;
        let word = |at: u64| stopped.memory.word(at);
        let random_bytes = || procfs::auxiliary_value(stopped.tracee.0, libc::AT_RANDOM);
        let Some(target) = abi::longjmp_target(registers, word, random_bytes) else {
            return;
        };
        // The target can be below us when leaving a signal stack. Then drop all calls below it.
        let lowest = if registers.stack_pointer() < target { registers.stack_pointer() } else { 0 };
        self.abandon(stopped.tracee, lowest..=target.wrapping_sub(1));
    }

    /// The calls of a forked `child`: it carries on with those of `parent`, and of no other thread.
    pub(crate) fn inherited(&self, parent: Tracee, child: Tracee) -> Self {
        let own = self.0.iter().filter(|(_, call)| call.tracee == parent);
        Self(own.map(|(&slot, call)| (slot, Call { tracee: child, ..call.clone() })).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_has_only_the_calls_of_the_thread_that_forked() {
        let call = |tid| Call { tracee: Tracee(tid), returns_to: 0, probes: Probes::new() };
        let calls = Calls([(0x100, call(1)), (0x200, call(2))].into_iter().collect());
        let inherited = calls.inherited(Tracee(2), Tracee(3));
        let found: Vec<_> = inherited.0.iter().map(|(&slot, call)| (slot, call.tracee)).collect();
        assert_eq!(found, [(0x200, Tracee(3))]);
    }
}
