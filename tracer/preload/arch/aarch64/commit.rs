//! Publishes a record atomically with respect to signal handlers.

use core::arch::asm;

use super::cpu::RSEQ_SIGNATURE;
use crate::process::PROCESS;
use crate::ring::{Guard, Head, MAX_HOOK_WORDS, Ring};

impl Ring {
    /// Writes `words` at `place` and advances the ring's head, or returns false if interrupted.
    /// This is a restartable sequence (rseq). The x86-64 version explains how it works.
    ///
    /// # Safety
    /// `place` must have room for [`MAX_HOOK_WORDS`] words, unless the guard is out of date.
    #[inline]
    pub(crate) unsafe fn commit(
        &self,
        guard: Guard<'_>,
        place: *mut u64,
        words: [u64; MAX_HOOK_WORDS],
        head: Head,
    ) -> bool {
        // SAFETY: `guard.rseq` is this thread's rseq area, and the caller ensures `place` has room.
        unsafe {
            asm!(
                ".pushsection .data.rel.ro, \"aw\"",
                ".balign 32",
                "2: .quad 0, 3f, 4f - 3f, 5f",
                ".popsection",
                "adrp x16, 2b",
                "add x16, x16, :lo12:2b",
                "str x16, [{rseq}, 8]",
                "3: ldr x16, [{turns}]",
                "cmp x16, {turn}",
                "b.ne 5f",
                "ldr x16, [{process}]",
                "cmp x16, {stamp}",
                "b.ne 5f",
                "stp {first}, {second}, [{place}]",
                "str {third}, [{place}, 16]",
                "stlr {head}, [{slot}]",
                "4: b 6f",
                ".inst {signature}",
                "5: b {failed}",
                "6:",
                rseq = in(reg) guard.rseq,
                turns = in(reg) guard.turns,
                turn = in(reg) guard.turn,
                process = in(reg) &PROCESS.stamp,
                stamp = in(reg) guard.stamp,
                place = in(reg) place,
                first = in(reg) words[0],
                second = in(reg) words[1],
                third = in(reg) words[2],
                slot = in(reg) &self.slot.head,
                head = in(reg) head.bits(),
                signature = const RSEQ_SIGNATURE,
                failed = label { return false },
                out("x16") _,
                options(nostack),
            );
        }
        true
    }
}
