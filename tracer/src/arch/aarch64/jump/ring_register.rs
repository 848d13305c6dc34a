//! Finds code that could give a thread the thread pointer, and so the ring, of another.

use crate::arch::aarch64::code::ALIGNMENT;
use crate::arch::search;

/// Says how `code` would come to harm, if it has an `msr tpidr_el0`. A static program may have one,
/// with which its C library sets up the first thread.
pub(crate) fn ring_register_conflict(code: &[u8], is_static: bool) -> Option<&'static str> {
    let mut writes = search::around(code, 2, 0x1b).filter(|&(offset, bytes)| {
        offset % ALIGNMENT == 0 && u32::from_le_bytes(bytes) & !31 == 0xd51b_d040
    });
    writes.nth(is_static.into())?;
    Some("sets its own thread pointer, by which jumps tell its threads apart")
}
