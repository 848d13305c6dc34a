//! Breakpoints on return addresses. Under ptrace every return is caught this way. Under jump, a
//! return is caught here only if we cannot find its `ret`, as after an indirect tail call.

use smallvec::SmallVec;

use super::breakpoint::{GENERATED, UNWRITABLE};
use super::{AddressSpace, Waiter};
use crate::arch::jump::JUMP_LENGTH;
use crate::arch::{Registers, abi};
use crate::capture::open_calls::Frame;

/// Whether `address` is an exception landing pad. A thread that reaches one has been unwound, so
/// this must not count as a return, even though its registers and stack look like one.
pub(crate) fn is_landing_pad(space: &AddressSpace, address: u64) -> bool {
    let found = space.code.iter().find(|(region, _)| region.contains(address));
    found.is_some_and(|(region, object)| object.has_landing_pad(address, region))
}

/// Makes sure that there is a trap at a return address.
pub(crate) fn plant(space: &mut AddressSpace, address: u64) -> Result<(), &'static str> {
    // Refuse an address in the middle of one of our jumps. It cannot be a real return address, but
    // a function that was entered without a call has an arbitrary word in that place.
    let covers = |start: u64| {
        let patch = space.breakpoints.get(&start).and_then(|it| it.jump());
        patch.is_some_and(|patch| patch.hides(address))
    };
    if (address.saturating_sub(JUMP_LENGTH as u64)..address).any(covers)
        || space.mappings.relays.cover(address, &space.memory)
    {
        return Err("its return address lies inside one of our jumps");
    }
    if let Some(breakpoint) = space.breakpoints.get_mut(&address) {
        space.changes += u64::from(!breakpoint.has_trap());
        return if breakpoint.catch_returns(&space.memory) { Ok(()) } else { Err(UNWRITABLE) };
    }
    let found = space.code.iter().find(|(region, _)| region.contains(address));
    let (region, object) = found.cloned().ok_or(GENERATED)?;
    if let Some(breakpoint) = space.plant(address, None, &region, &object)? {
        breakpoint.is_for_returns = true;
    }
    Ok(())
}

/// Takes out the trap at a return address once no call is awaited there, so that the next calls
/// from that place do not stop.
pub(crate) fn lift_if_unawaited(space: &mut AddressSpace, address: u64) {
    if let Some(breakpoint) = space.breakpoints.get_mut(&address)
        && breakpoint.is_for_returns
        && !space.calls.awaits(address)
    {
        space.changes += 1;
        breakpoint.lift(&space.memory);
    }
}

/// Returns the call that has just returned to the program counter, with its probes, innermost
/// first. Set `keep` for a vfork child, because its parent will return from the same call.
pub(crate) fn leave(
    space: &mut AddressSpace,
    registers: &Registers,
    keep: bool,
) -> Option<(Frame, SmallVec<[Waiter; 2]>)> {
    let frame = Frame { slot: abi::popped_return_slot(registers), returns_to: registers.pc() };
    let waiting = space.calls.waiting(frame);
    if waiting.is_empty() || !abi::has_returned(registers, |at| space.memory.word(at)) {
        return None;
    }
    let probes = waiting.iter().rev().copied().collect();
    if !keep {
        space.calls.leave(frame, |_| true);
    }
    Some((frame, probes))
}
