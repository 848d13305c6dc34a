//! Which kinds of uprobe work correctly on the running kernel.

use crate::arch::code::LONG_NOP_OFFSET;
use crate::sys::kernel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Forms {
    /// Whether the kernel turns a probe on the 10-byte nop into a call, without missing hits. Other
    /// kernels refuse or single-step that nop, so there we probe the 1-byte nop.
    pub(super) long_nop: bool,
    /// A probe can read a global variable at an offset from the instruction pointer.
    pub(super) global: bool,
    /// The kernel raises a semaphore (`ref_ctr_offset`) when the file is mapped.
    pub(super) semaphore: bool,
}

impl Forms {
    /// Guesses from the kernel version. `canary.rs` checks, so a wrong guess only costs time.
    pub(super) fn likely() -> Self {
        let long_nop = LONG_NOP_OFFSET != 0 && kernel::version() >= [7, 2, 0];
        Self { long_nop, global: true, semaphore: true }
    }
}
