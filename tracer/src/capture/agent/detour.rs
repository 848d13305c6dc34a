//! Gets a thread past a breakpoint while leaving it in place, so that no other thread misses it.
//!
//! A nop is skipped. Most other instructions are copied to a page that we map into the target,
//! followed by a jump back. This *detour* needs no tracer, so we can detach with a thread in it.

use super::inject::Injector;
use super::space::DETOUR_AREA_SIZE;
use super::thread::Task;
use crate::arch::code::{self, RETURN};
use crate::arch::relocate::{REACH, relocate};
use crate::arch::{self, Registers};
use crate::sys::procfs::{self, Region};

/// Advances `registers` past the breakpoint at their program counter, and returns true on success.
/// On a breakpoint's first hit, this may inject an `mmap` to make room for its detour.
pub(super) fn pass(task: &mut Task<'_>, registers: &mut Registers) -> bool {
    let address = registers.pc();
    let breakpoint = task.space.breakpoints.get(&address);
    if let Some(instruction) = breakpoint.and_then(|it| it.emulated()) {
        if arch::ptrace::emulation_breaks_shadow_stack(task.tracee.0, instruction) {
            return false;
        }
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

/// Returns the address of code that has the effect of the instruction at `address`, and then
/// continues with the program.
fn build_detour(task: &mut Task<'_>, address: u64) -> Option<u64> {
    let mut buffer = [0; code::MAX_LENGTH];
    let code = task.space.original_code(address, &mut buffer);
    // For a `ret`, reuse any other `ret` in the process, so that we need not map memory for a copy.
    if code.starts_with(&RETURN) {
        return task.space.find_code(&RETURN);
    }
    if let Some(length) = code::nop_length(code) {
        return Some(address + length);
    }
    if arch::ptrace::copy_breaks_shadow_stack(task.tracee.0, code) {
        return None;
    }
    task.space.changes += 1;
    let slot = task.space.detours.take_slot(address).or_else(|| {
        let start = map_code_area(&mut task.injector(), address, DETOUR_AREA_SIZE)?;
        task.space.detours.add_area(start);
        task.space.detours.take_slot(address)
    })?;
    task.space.memory.poke(slot, &relocate(code, address, slot)?).then_some(slot)
}

/// Maps `size` bytes of executable memory in the target, as close to `near` as possible.
pub(super) fn map_code_area(injector: &mut Injector<'_>, near: u64, size: u64) -> Option<u64> {
    // The address is only a hint: if another thread maps it first, the kernel picks another.
    let tid = injector.tracee.0;
    let hint = free_place(&procfs::regions(tid).ok()?, procfs::heap_start(tid)?, near, size)?;
    injector.mmap(hint, size, libc::PROT_READ | libc::PROT_EXEC)
}

/// Finds the free address nearest to `near` that leaves the heap and the stack room to grow. It is
/// never below the first mapping, since some programs take that mapping's start as their base.
fn free_place(regions: &[Region], heap_start: u64, near: u64, size: u64) -> Option<u64> {
    /// A multiple of any page size.
    const ALIGNMENT: u64 = 64 << 10;
    let farthest = near.saturating_add(REACH).saturating_sub(size) / ALIGNMENT * ALIGNMENT;
    let mut places = Vec::new();
    for (below, above) in regions.iter().zip(regions.iter().skip(1)) {
        let gap = below.end.0..above.start.0;
        if gap.start + size > gap.end {
            continue;
        }
        // Use the gap that address space randomization leaves between the program and its heap.
        if (gap.start + size..=gap.end).contains(&heap_start) {
            places.push(gap.start);
        }
        if above.path != *"[stack]" && above.path != *"[heap]" {
            // Use the top of the gap, to leave the heap room to grow. If `brk` does reach our
            // mapping, `malloc` falls back to `mmap`.
            let top = gap.end - size;
            places.push(if (gap.start..top).contains(&farthest) { farthest } else { top });
        }
    }
    places.into_iter().min_by_key(|start| start.abs_diff(near))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAR: u64 = 0x7f00_0000_0000;

    fn place(heap_start: u64, near: u64, size: u64) -> Option<u64> {
        let regions = [
            "00400000-00500000 r-xp 00000000 08:01 7 /app",
            "00501000-00502000 rw-p 00100000 08:01 7 /app",
            "7f0000000000-7f0000100000 r-xp 00000000 08:01 8 /libc.so",
            "7f0000f00000-7f0000f10000 rw-p 00000000 00:00 0 [stack]",
        ];
        let regions = regions.map(|line| Region::parse(line.as_bytes()).unwrap());
        free_place(&regions, heap_start, near, size)
    }

    #[test]
    fn an_area_goes_in_the_nearest_gap_but_not_first_or_below_the_stack() {
        assert_eq!(place(0x60_0000, 0x40_0000, 0x1000), Some(0x50_0000));
        assert_eq!(place(0x60_0000, 0x40_0000, 0x1_0000), Some(0x50_2000));
        assert_eq!(place(0x60_0000, FAR + 0xe0_0000, 0x1_0000), Some(FAR - 0x1_0000));
        assert_eq!(place(0x60_0000, 0x40_0000, 1 << 47), None);
    }

    #[test]
    fn with_no_gap_before_the_heap_an_area_goes_as_far_as_it_can() {
        assert_eq!(place(0x50_2000, 0x40_0000, 0x1_0000), Some(0x3f_0000 + REACH));
    }
}
