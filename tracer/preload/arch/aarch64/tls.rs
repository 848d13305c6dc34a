//! Finds the calling thread's [`Thread`], in thread-local storage.

use core::arch::asm;

use crate::thread::Thread;

impl Thread {
    #[inline]
    pub(crate) fn current() -> &'static Self {
        let thread: *const Self;
        // SAFETY: the initial-exec model, which suits a library that is loaded at start. The
        // reference cannot leave the thread, because `Thread` is not `Sync`.
        unsafe {
            asm!(
                "adrp {0}, :gottprel:sdt_thread",
                "ldr {0}, [{0}, :gottprel_lo12:sdt_thread]",
                "mrs {1}, tpidr_el0",
                "add {0}, {0}, {1}",
                out(reg) thread,
                out(reg) _,
                options(nostack, pure, readonly),
            );
            &*thread
        }
    }
}
