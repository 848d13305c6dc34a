//! Converts probe sites from traps to jumps, and back again.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use super::AddressSpace;
use super::breakpoint::Breakpoint;
use super::patch::Patch;
use crate::capture::agent::objects::Object;
use crate::sys::process::wait_for_all_processors;
use crate::sys::procfs::Region;

/// Plants the jump for `patch`. `then` is the patch whose trampoline runs next, if any.
pub(in crate::capture::agent) fn plant(
    space: &mut AddressSpace,
    patch: &Rc<Patch>,
    then: Option<&Rc<Patch>>,
    region: &Region,
    object: &Object,
) -> Result<(), &'static str> {
    let owner = match space.breakpoints.entry(patch.owner) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry
            .insert(Breakpoint::new(patch.owner, region, object, &space.memory)?.without_trap()),
    };
    if !owner.plant_jump(patch, &space.memory) {
        return Err(super::UNWRITABLE);
    }
    if let Some(relay) = &patch.relay {
        space.mappings.relays.add(relay);
    }
    for patch in std::iter::once(patch).chain(then) {
        if let Some(breakpoint) = space.breakpoints.get_mut(&patch.site) {
            breakpoint.give_way_to(patch, &space.memory);
        }
    }
    Ok(())
}

/// Restores the original code under the jump to `patch`, and puts a trap at each site that the jump
/// served. Other threads may be running. Returns true on success.
pub(in crate::capture::agent) fn remove(
    space: &mut AddressSpace,
    patch: &Patch,
    why: &'static str,
) -> bool {
    let sharing = space.mappings.patches().filter(|it| it.owner == patch.owner);
    let mut traps: Vec<u64> = sharing.map(|it| it.site).collect();
    if space.breakpoints.get(&patch.owner).is_some_and(Breakpoint::has_trap) {
        traps.push(patch.owner);
    }
    space.changes += 1;
    if !patch.close(&space.memory) {
        return false;
    }
    wait_for_all_processors();
    if patch.relay.is_some() {
        space.mappings.relays.evacuate(&space.members, &space.memory);
    }
    // Write the traps that precede the jump before removing it. Otherwise a thread could pass a
    // site that has no trap yet, find the jump gone, and lose its hit.
    let mut is_done = true;
    for address in traps.iter().filter(|&&address| address < patch.start) {
        is_done &= cover(space, *address, why);
    }
    if !is_done || !patch.remove(&traps, &space.memory) {
        return false;
    }
    for address in traps.iter().chain([&patch.owner]) {
        if let Some(breakpoint) = space.breakpoints.get_mut(address) {
            breakpoint.forget_jump();
        }
    }
    log::debug!("removed the jump for the site at {:#x}", patch.site);
    traps.iter().all(|&address| cover(space, address, why))
}

fn cover(space: &mut AddressSpace, address: u64, why: &'static str) -> bool {
    space.breakpoints.get_mut(&address).is_some_and(|it| it.cover(&space.memory, why))
}
