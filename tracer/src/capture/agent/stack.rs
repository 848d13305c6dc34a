//! Reads a stopped thread's call stack, and finds the range of stack that trampolines may copy.

use std::ops::Range;

use super::fetch::StoppedThread;
use super::output::Output;
use crate::arch::{self, MIN_PAGE_SIZE, Registers, STACK_LINE};
use crate::capture::extras::Unwind;
use crate::capture::walk::Walk;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;
use crate::unwind::StackMemory;

/// Reads a stack a page at a time, since each read is a system call.
struct Pages<'a> {
    thread: &'a StoppedThread<'a>,
    /// The address that `page` was read from. It is `None` if `page` holds no valid data.
    start: Option<u64>,
    page: [[u8; 8]; MIN_PAGE_SIZE as usize / 8],
}

impl StackMemory for Pages<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let StoppedThread { tracee, memory, .. } = self.thread;
        if !address.is_multiple_of(8) {
            return memory.word(address);
        }
        let start = address - address % MIN_PAGE_SIZE;
        if self.start != Some(start) {
            self.start = memory.read(*tracee, start, self.page.as_flattened_mut()).then_some(start);
        }
        self.start.map(|start| u64::from_le_bytes(self.page[(address - start) as usize / 8]))
    }
}

/// Fills in the call stack of `out.event`. Set `at_entry` if the function has no frame yet.
pub(super) fn take(
    out: &mut Output<'_>,
    method: Unwind,
    thread: &StoppedThread<'_>,
    at_entry: bool,
) {
    let Output { stream, event, unwinder, .. } = out;
    let mut pages = Pages { thread, start: None, page: [[0; 8]; _] };
    let walk = Walk { method, frame: thread.registers.frame(), at_entry };
    walk.run(unwinder, stream, event, &mut pages);
}

/// Returns the addresses of the top `max_bytes` of the thread's own stack, with the top aligned to
/// `STACK_LINE`. The range is empty if that stack is not found.
///
/// Coroutine and signal stacks are never returned: their tops are unknown, and the program may
/// unmap them at any time.
pub(super) fn bounds(
    tracee: Tracee,
    pid: u32,
    registers: &Registers,
    max_bytes: u64,
) -> Range<u64> {
    if max_bytes == 0 {
        return 0..0;
    }
    let regions = procfs::regions(tracee.0).unwrap_or_default();
    let of_thread = thread_stack(tracee, &regions);
    // A process forked from a secondary thread runs on that thread's stack, not on the main stack.
    let is_on_it = of_thread.as_ref().is_some_and(|it| it.contains(&registers.stack_pointer()));
    let own = if tracee.0 != pid || is_on_it { of_thread } else { main_stack(tracee, &regions) };
    let Some(Range { start, end }) = own else { return 0..0 };
    let top = end.next_multiple_of(STACK_LINE as u64);
    start.max(top.saturating_sub(max_bytes))..top
}

/// The stack that the kernel made at `exec`, without the arguments and environment at its top.
fn main_stack(tracee: Tracee, regions: &[Region]) -> Option<Range<u64>> {
    let first_word = procfs::stack_start(tracee.0)?;
    let at = regions.iter().position(|it| it.contains(first_word) && it.path == *"[stack]")?;
    // The stack grows down on demand, so its lower bound is the end of the mapping below it.
    let lowest = regions[..at].last().map_or(0, |below| below.end.0);
    Some(lowest..first_word + 1)
}

/// The stack that the C library made for a thread. The thread's control block lies at its top.
fn thread_stack(tracee: Tracee, regions: &[Region]) -> Option<Range<u64>> {
    let control_block = arch::ptrace::thread_pointer(tracee.0)?;
    let region = procfs::region_at(regions, control_block)?;
    region.writable.then_some(region.start.0..control_block)
}
