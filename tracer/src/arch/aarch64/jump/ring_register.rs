//! Detects code that sets the thread pointer, which trampolines use to find a thread's ring.

use crate::arch::aarch64::code::ALIGNMENT;
use crate::arch::search;

/// Returns a reason not to use jumps if `code` writes the thread pointer (`msr tpidr_el0`). A
/// static program is allowed one write, with which its C library sets up the first thread.
pub(crate) fn ring_register_conflict(code: &[u8], is_static: bool) -> Option<&'static str> {
    let mut writes = search::around(code, 2, 0x1b).filter(|&(offset, bytes)| {
        offset % ALIGNMENT == 0 && u32::from_le_bytes(bytes) & !31 == 0xd51b_d040
    });
    writes.nth(is_static.into())?;
    Some("sets its own thread pointer, by which jumps tell its threads apart")
}
