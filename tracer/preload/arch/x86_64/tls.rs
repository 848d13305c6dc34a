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
                "mov {0}, [rip + sdt_thread@GOTTPOFF]",
                "add {0}, fs:0",
                out(reg) thread,
                options(nostack, pure, readonly),
            );
            &*thread
        }
    }
}
