//! Finds code that could see that a thread's GS base points to its ring.

use crate::arch::search;

/// Says how `code` would come to harm, if it has a 64-bit `rdgsbase`. Writing the base does no harm,
/// since a trampoline checks what the base points to.
pub(crate) fn ring_register_conflict(code: &[u8], _is_static: bool) -> Option<&'static str> {
    let mut candidates = search::around(code, 3, 0xae);
    let reads = candidates.any(|it| matches!(it, (_, [0xf3, 0x48 | 0x49, 0x0f, _, 0xc8..=0xcf])));
    reads.then_some("reads the GS base, which jumps set to a value of ours")
}
