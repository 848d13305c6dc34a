//! Detects code that reads the GS base, which we set to point to the thread's ring buffer.

use crate::arch::search;

/// Returns a reason to avoid jumps if `code` has a 64-bit `rdgsbase`, which would see the GS base
/// that we set. The program may safely write the base: trampolines check what it points to.
pub(crate) fn ring_register_conflict(code: &[u8], _is_static: bool) -> Option<&'static str> {
    let mut candidates = search::around(code, 3, 0xae);
    let reads = candidates.any(|it| matches!(it, (_, [0xf3, 0x48 | 0x49, 0x0f, _, 0xc8..=0xcf])));
    reads.then_some("reads the GS base, which jumps set to a value of ours")
}
