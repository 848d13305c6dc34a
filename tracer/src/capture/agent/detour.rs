//! Gets a thread past a breakpoint without taking it out, so that no other thread slips by.
//!
//! A nop is skipped. Any other instruction is copied to a page that we map into the target, with a
//! jump back behind it. Such a detour needs no tracer, so a thread may be in one when we detach.

use super::inject::Injector;
use super::space::DETOUR_AREA_SIZE;
use super::thread::Task;
use crate::arch::Registers;
use crate::arch::code::{self, RETURN};
use crate::arch::relocate::relocate;
use crate::sys::procfs::{self, Region};

/// The usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 64 << 10;

/// Moves `registers` past the breakpoint that they are at, and returns whether it could. The first
/// hit of a breakpoint may inject an `mmap`.
pub(super) fn pass(task: &mut Task<'_>, registers: &mut Registers) -> bool {
    let address = registers.pc();
    let breakpoint = task.space.breakpoints.get(&address);
    if let Some(instruction) = breakpoint.and_then(|it| it.emulated) {
        registers.emulate(instruction);
        return true;
    }
    let known = breakpoint.and_then(|it| it.resume_at);
    let Some(next) = known.or_else(|| build_detour(task, address)) else { return false };
    if let Some(breakpoint) = task.space.breakpoints.get_mut(&address) {
        breakpoint.resume_at = Some(next);
    }
    registers.set_pc(next);
    true
}

/// Returns the address of code that does the work of the instruction at `address`, and goes on.
fn build_detour(task: &mut Task<'_>, address: u64) -> Option<u64> {
    let mut buffer = [0; code::MAX_LENGTH];
    let code = task.space.original_code(address, &mut buffer);
    // For a `ret`, jump to any other `ret` in the process, which spares the target a mapping.
    if code.starts_with(&RETURN) {
        return task.space.find_code(&RETURN);
    }
    if let Some(length) = code::nop_length(code) {
        return Some(address + length);
    }
    task.space.changes += 1;
    let slot = task.space.detours.take_slot(address).or_else(|| {
        let start = map_code_area(&mut task.injector(), address, DETOUR_AREA_SIZE)?;
        task.space.detours.add_area(start);
        task.space.detours.take_slot(address)
    })?;
    task.space.memory.poke(slot, &relocate(code, address, slot)?).then_some(slot)
}

/// Maps `size` bytes for code of ours.
pub(super) fn map_code_area(injector: &mut Injector<'_>, near: u64, size: u64) -> Option<u64> {
    // Only a hint. If another thread takes that place first, the kernel picks one near the libraries.
    let hint = free_place(&procfs::regions(injector.tracee.0).ok()?, near, size)?;
    injector.mmap(hint, size, libc::PROT_READ | libc::PROT_EXEC)
}

/// The nearest free place that ends where a mapping starts. That leaves room for the heap to grow
/// up; nor do we take the place below the stack or the heap.
fn free_place(regions: &[Region], near: u64, size: u64) -> Option<u64> {
    let floors = [LOWEST_ADDRESS].into_iter().chain(regions.iter().map(|region| region.end.0));
    let places = floors.zip(regions).filter_map(|(floor, above)| {
        let start = above.start.0.checked_sub(size)?;
        (start >= floor && above.path != *"[stack]" && above.path != *"[heap]").then_some(start)
    });
    places.min_by_key(|start| start.abs_diff(near))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_goes_below_the_nearest_mapping_that_has_room_and_does_not_grow() {
        let regions = [
            "00400000-00500000 r-xp 00000000 08:01 7 /app",
            "00501000-00502000 rw-p 00100000 08:01 7 /app",
            "00600000-00700000 rw-p 00000000 00:00 0 [heap]",
            "7f000000-7f100000 r-xp 00000000 08:01 8 /libc.so",
            "7ff00000-7ff10000 rw-p 00000000 00:00 0 [stack]",
        ]
        .map(|line| Region::parse(line.as_bytes()).unwrap());
        assert_eq!(free_place(&regions, 0x4f_f000, 0x1000), Some(0x50_0000));
        assert_eq!(free_place(&regions, 0x5f_0000, 0x1_0000), Some(0x3f_0000));
        assert_eq!(free_place(&regions, 0x7fef_0000, 0x1_0000), Some(0x7eff_0000));
        assert_eq!(free_place(&regions, 0x40_0000, 1 << 32), None);
    }
}
