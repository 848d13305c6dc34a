//! The forms of uprobe that the running kernel gets right.

use crate::arch::code::LONG_NOP_OFFSET;
use crate::sys::kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Forms {
    /// A probe on the 10-byte nop gives every hit, and the kernel turns it into a call. Elsewhere
    /// the kernel refuses or single-steps that nop, so the 1-byte one is better.
    pub(super) long_nop: bool,
    /// A variable can be read at a distance from the instruction pointer.
    pub(super) global: bool,
    /// The kernel raises a semaphore (`ref_ctr_offset`) when the file is mapped.
    pub(super) semaphore: bool,
}

impl Forms {
    /// A guess, which the canary then checks. A wrong one costs only time.
    pub(super) fn likely() -> Self {
        let long_nop = LONG_NOP_OFFSET != 0 && kernel::version() >= [7, 2, 0];
        Self { long_nop, global: true, semaphore: true }
    }
}
