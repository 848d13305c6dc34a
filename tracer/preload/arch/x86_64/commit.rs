//! Publishes a record atomically with respect to signal handlers.

use core::arch::asm;

use super::cpu::RSEQ_SIGNATURE;
use crate::process::PROCESS;
use crate::ring::{Guard, Head, MAX_HOOK_WORDS, Ring};

impl Ring {
    /// Writes `words` at `place` and advances the ring's head, or returns false if interrupted.
    ///
    /// This is a restartable sequence (rseq): if a signal interrupts it, the kernel resumes at the
    /// failure exit. It also fails if a signal handler ran hooks after `guard` was built, which it
    /// detects from `guard.turns`. So a record is never half written, even if the handler records
    /// calls of its own, forks, or never returns.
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
                "lea rax, [rip + 2b]",
                "mov [{rseq} + 8], rax",
                "3: cmp [{turns}], {turn}",
                "jne 5f",
                "cmp [rip + {process}], {stamp}",
                "jne 5f",
                "mov [{place}], {first}",
                "mov [{place} + 8], {second}",
                "mov [{place} + 16], {third}",
                "mov [{slot}], {head}",
                "4:",
                ".pushsection .text.unlikely, \"ax\"",
                ".long {signature}",
                "5: jmp {failed}",
                ".popsection",
                rseq = in(reg) guard.rseq,
                turns = in(reg) guard.turns,
                turn = in(reg) guard.turn,
                process = sym PROCESS,
                stamp = in(reg) guard.stamp,
                place = in(reg) place,
                first = in(reg) words[0],
                second = in(reg) words[1],
                third = in(reg) words[2],
                slot = in(reg) &self.slot.head,
                head = in(reg) head.bits(),
                signature = const RSEQ_SIGNATURE,
                failed = label { return false },
                out("rax") _,
                options(nostack),
            );
        }
        true
    }
}
