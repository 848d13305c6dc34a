//! The call stack of a stopped thread.

use super::fetch::StoppedThread;
use super::output::Output;
use crate::arch::MIN_PAGE_SIZE;
use crate::capture::extras::Unwind;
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

/// Fills in the call stack of `out.event`. `at_entry` says that the function has no frame yet.
pub(super) fn take(
    out: &mut Output<'_>,
    method: Unwind,
    thread: &StoppedThread<'_>,
    at_entry: bool,
) {
    let Output { stream, event, unwinder, .. } = out;
    match method {
        Unwind::Tables => {
            let mut pages = Pages { thread, start: None, page: [[0; 8]; _] };
            unwinder.walk(stream, event, thread.registers.frame(), &mut pages);
        }
        Unwind::FramePointers => {
            thread.stack(at_entry, &mut event.stack);
            unwinder.check(stream, event);
        }
    }
}
