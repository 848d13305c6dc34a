//! Breakpoints on return addresses. The ptrace back end catches every return this way. The jump
//! back end does so only if it cannot find the `ret`, as after an indirect tail call.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::breakpoint::{GENERATED, UNWRITABLE};
use super::{AddressSpace, Landing, Waiter};
use crate::arch::jump::JUMP_LENGTH;
use crate::arch::{Registers, abi};
use crate::capture::open_calls::Frame;

/// Puts a trap on the landing pad of thread `tid`, which is at the entry of `_Unwind_SetIP`.
pub(crate) fn await_landing(
    space: &mut AddressSpace,
    tid: u32,
    registers: &Registers,
) -> Result<(), &'static str> {
    let pad = abi::code_address(registers.get(abi::integer_registers(false)[1]));
    space.landings.insert(tid, Landing { pad, lowest: registers.stack_pointer() });
    plant(space, pad)
}

/// If thread `tid` has just reached its landing pad, returns the return slots that were unwound.
pub(crate) fn land(
    space: &mut AddressSpace,
    tid: u32,
    registers: &Registers,
) -> Option<RangeInclusive<u64>> {
    if space.landings.get(&tid)?.pad != registers.pc() {
        return None;
    }
    let Landing { lowest, .. } = space.landings.remove(&tid)?;
    let highest = abi::popped_return_slot(registers);
    // A throw out of a signal stack can land at a lower address.
    Some(if lowest <= highest { lowest..=highest } else { 0..=highest })
}

/// Whether `address` is an exception landing pad. A thread gets there by unwinding, which must not
/// count as a return, even though the registers and stack look the same.
pub(crate) fn is_landing_pad(space: &AddressSpace, address: u64) -> bool {
    let found = space.code.iter().find(|(region, _)| region.contains(address));
    found.is_some_and(|(region, object)| object.has_landing_pad(address, region))
}

/// Whether the function at `address` uses `__builtin_setjmp`. After the matching `longjmp`, which
/// we cannot follow, it may reach a return address just as if the call had returned.
pub(crate) fn has_builtin_setjmp(space: &AddressSpace, address: u64) -> bool {
    let found = space.code.iter().find(|(region, _)| region.contains(address));
    found.is_some_and(|(region, object)| object.has_builtin_setjmp(address, region))
}

/// Plants a trap at the return address `address`, unless one is already there.
pub(crate) fn plant(space: &mut AddressSpace, address: u64) -> Result<(), &'static str> {
    // Refuse an address inside one of our jumps. No real return address points there, but if a
    // function was entered without a call, its return slot holds an arbitrary word.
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

/// Removes the trap at a return address once no traced call is due to return there. Otherwise later
/// calls from the same call site would stop needlessly.
pub(crate) fn lift_if_unawaited(space: &mut AddressSpace, address: u64) {
    if let Some(breakpoint) = space.breakpoints.get_mut(&address)
        && breakpoint.is_for_returns
        && !space.calls.awaits(address)
        && space.landings.values().all(|landing| landing.pad != address)
    {
        space.changes += 1;
        breakpoint.lift(&space.memory);
    }
}

pub(crate) struct Return {
    pub(crate) frame: Frame,
    /// The probes that waited for the return, innermost first.
    pub(crate) probes: SmallVec<[Waiter; 2]>,
    /// Whether the call was not the thread's newest open call.
    pub(crate) is_out_of_order: bool,
}

/// Ends the call that has just returned to the program counter of thread `tid`. If the thread is a
/// vfork child, the calls that its parent made are kept, because the parent will return from them too.
pub(crate) fn leave(
    space: &mut AddressSpace,
    tid: u32,
    registers: &Registers,
    is_vfork_child: bool,
) -> Option<Return> {
    let frame = Frame { slot: abi::popped_return_slot(registers), returns_to: registers.pc() };
    let (caller, probes) = space.calls.waiting(frame)?;
    if !abi::has_returned(registers, |at| space.memory.word(at)) {
        return None;
    }
    let mut is_out_of_order = false;
    if !is_vfork_child || tid == caller {
        is_out_of_order = space.calls.leave(tid, frame, |_| true);
    }
    Some(Return { frame, probes, is_out_of_order })
}
