//! Each thread's [`Thread`], in thread-local storage.

use core::arch::{asm, global_asm};

use crate::thread::Thread;

// Stable Rust has no thread-local storage without `std`, whose form of it may allocate.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign {align}",
    ".globl sdt_thread",
    ".hidden sdt_thread",
    "sdt_thread: .zero {size}",
    ".popsection",
    align = const align_of::<Thread>(),
    size = const size_of::<Thread>(),
);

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
