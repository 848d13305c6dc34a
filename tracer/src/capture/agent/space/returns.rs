//! Breakpoints on return addresses. Under ptrace every return is caught this way. Under jump only
//! those are whose `ret` we cannot find, as after an indirect tail call.

use smallvec::SmallVec;

use super::AddressSpace;
use super::breakpoint::{GENERATED, UNWRITABLE};
use crate::arch::jump::JUMP_LENGTH;
use crate::arch::{Registers, abi};
use crate::capture::open_calls::Frame;

/// A `ret:` probe's index, and the load bias of its file.
pub(crate) type Waiter = (usize, u64);

impl AddressSpace {
    /// Makes sure that there is a trap at a return address.
    pub(crate) fn plant_at_return(&mut self, address: u64) -> Result<(), &'static str> {
        // No call returns into a jump, but a function that was never called has any word there.
        let covers = |start: u64| {
            let patch = self.breakpoints.get(&start).and_then(|it| it.jump());
            patch.is_some_and(|patch| patch.hides(address))
        };
        if (address.saturating_sub(JUMP_LENGTH as u64)..address).any(covers)
            || self.mappings.relays.cover(address, &self.memory)
        {
            return Err("its return address lies inside one of our jumps");
        }
        if let Some(breakpoint) = self.breakpoints.get_mut(&address) {
            self.changes += u64::from(!breakpoint.has_trap());
            return if breakpoint.catch_returns(&self.memory) { Ok(()) } else { Err(UNWRITABLE) };
        }
        let found = self.code.iter().find(|(region, _)| region.contains(address));
        let (region, object) = found.cloned().ok_or(GENERATED)?;
        if let Some(breakpoint) = self.plant(address, None, &region, &object)? {
            breakpoint.is_for_returns = true;
        }
        Ok(())
    }

    /// Takes out the trap at a return address once no call is awaited there, so that the next calls
    /// from that place do not stop.
    pub(crate) fn lift_if_unawaited(&mut self, address: u64) {
        if let Some(breakpoint) = self.breakpoints.get_mut(&address)
            && breakpoint.is_for_returns
            && !self.calls.awaits(address)
        {
            self.changes += 1;
            breakpoint.lift(&self.memory);
        }
    }

    /// The call that has just returned to `registers`, with its probes, innermost first. A vfork
    /// child runs on its parent's stack, and passes `keep` because the parent will return there too.
    pub(crate) fn leave(
        &mut self,
        registers: &Registers,
        keep: bool,
    ) -> Option<(Frame, SmallVec<[Waiter; 2]>)> {
        let frame = Frame { slot: abi::popped_return_slot(registers), returns_to: registers.pc() };
        let waiting = self.calls.waiting(frame);
        if waiting.is_empty() || !abi::has_returned(registers, |at| self.memory.word(at)) {
            return None;
        }
        let probes = waiting.iter().rev().copied().collect();
        if !keep {
            self.calls.leave(frame, |_| true);
        }
        Some((frame, probes))
    }
}
