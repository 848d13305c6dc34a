//! Gets a thread past a breakpoint without taking it out, so that no other thread slips by.
//!
//! A nop is skipped. Any other instruction is copied to a page that we map into the target, with a
//! jump back behind it. Such a detour needs no tracer, so a thread may be in one when we detach.

use super::detour_areas::AREA;
use super::inject::Injector;
use super::space::Space;
use crate::arch::code::{self, RETURN};
use crate::arch::relocate::relocate;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Backlog;
use crate::sys::ptrace::Tracee;

/// Works out where to go on from the breakpoint at `address`, where `tracee` is stopped.
pub(super) fn resume_at(
    address: u64,
    tracee: Tracee,
    space: &mut Space,
    backlog: &mut Backlog,
) -> Option<u64> {
    let mut buffer = [0; code::MAX_LENGTH];
    let code = space.instruction(address, &mut buffer);
    // For a `ret`, jump to any other `ret` in the process, which spares the target a mapping.
    if code.starts_with(&RETURN) {
        return space.find_code(&RETURN);
    }
    if let Some(length) = code::nop_length(code) {
        return Some(address + length);
    }
    space.changes += 1;
    let slot = space.detours.take_slot(address).or_else(|| {
        let start = map_area(address, AREA, tracee, space, backlog)?;
        space.detours.add_area(start);
        space.detours.take_slot(address)
    })?;
    space.memory.poke(slot, &relocate(code, address, slot)?).then_some(slot)
}

/// Maps `size` bytes for code of ours.
pub(super) fn map_area(
    near: u64,
    size: u64,
    tracee: Tracee,
    space: &Space,
    backlog: &mut Backlog,
) -> Option<u64> {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    let access = (libc::PROT_READ | libc::PROT_EXEC) as u64;
    // Only a hint. If another thread takes that place first, the kernel picks one near the libraries.
    let hint = free_place(&procfs::regions(tracee.0).ok()?, near, size)?;
    let args = [hint, size, access, flags, u64::MAX, 0];
    Injector { tracee, space, backlog }.call(libc::SYS_mmap, args)
}

/// The nearest place just below a mapping. The heap grows into those above, and the stack below.
fn free_place(regions: &[Region], near: u64, size: u64) -> Option<u64> {
    let floors = [AREA].into_iter().chain(regions.iter().map(|region| region.end.0));
    let places = floors.zip(regions).filter_map(|(floor, above)| {
        let start = above.start.0.checked_sub(size)?;
        (start >= floor && above.path != *"[stack]" && above.path != *"[heap]").then_some(start)
    });
    places.min_by_key(|start| start.abs_diff(near))
}
