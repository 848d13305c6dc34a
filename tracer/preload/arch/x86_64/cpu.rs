//! System calls, the cycle counter and processor-specific constants for x86-64.

use core::arch::asm;

/// Whether the hooks find a function's frame by following the frame pointer. That is unnecessary on
/// x86-64, where the return address already marks the top of the frame.
pub(crate) const USES_FRAME_RECORDS: bool = false;

/// The mask for a saved return address. x86-64 has no pointer authentication bits to remove.
pub(crate) const ADDRESS_MASK: usize = usize::MAX;

/// `mov rax, 15; syscall`: the `rt_sigreturn` that a signal handler returns to.
pub(crate) const SIGRETURN_CODE: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";

/// The signature that the kernel expects before an rseq abort handler. It must match glibc's.
pub(crate) const RSEQ_SIGNATURE: u32 = 0x5305_3053;

pub(crate) mod nr {
    pub(crate) const READ: usize = 0;
    pub(crate) const CLOSE: usize = 3;
    pub(crate) const LSEEK: usize = 8;
    pub(crate) const MMAP: usize = 9;
    pub(crate) const MREMAP: usize = 25;
    pub(crate) const REMAP_FILE_PAGES: usize = 216;
    pub(crate) const MUNMAP: usize = 11;
    pub(crate) const RT_SIGPROCMASK: usize = 14;
    pub(crate) const MADVISE: usize = 28;
    pub(crate) const NANOSLEEP: usize = 35;
    pub(crate) const GETPID: usize = 39;
    pub(crate) const GETCWD: usize = 79;
    pub(crate) const SIGALTSTACK: usize = 131;
    pub(crate) const MUNLOCK: usize = 150;
    pub(crate) const PRCTL: usize = 157;
    pub(crate) const GETTID: usize = 186;
    pub(crate) const CLOCK_GETTIME: usize = 228;
    pub(crate) const OPENAT: usize = 257;
    pub(crate) const FACCESSAT: usize = 269;
    pub(crate) const PRLIMIT64: usize = 302;
    pub(crate) const RSEQ: usize = 334;
}

/// Makes a system call. An error comes back as a negative `errno`.
///
/// # Safety
/// The arguments must be valid for this system call.
pub(crate) unsafe fn syscall<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let arg = |at: usize| given.get(at).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: this follows the kernel's calling convention. The caller guarantees valid arguments.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

#[inline]
pub(crate) fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The address of the calling thread's `sdt_thread`, in thread-local storage.
#[inline]
pub(crate) fn thread_state() -> *const u8 {
    let thread: *const u8;
    // SAFETY: this only computes an address. Initial-exec TLS is valid in a preloaded library.
    unsafe {
        asm!(
            "mov {0}, [rip + sdt_thread@GOTTPOFF]",
            "add {0}, fs:0",
            out(reg) thread,
            options(nostack, pure, readonly),
        );
    }
    thread
}

/// The calling thread's `struct rseq`, as glibc registered it. `None` before glibc 2.35.
pub(crate) fn libc_rseq_area() -> Option<*mut u8> {
    let offset: *const isize;
    let thread: *mut u8;
    // SAFETY: `offset` points to glibc's `__rseq_offset`, or is null if that symbol is undefined.
    unsafe {
        asm!(
            ".weak __rseq_offset",
            "mov {}, [rip + __rseq_offset@GOTPCREL]",
            "mov {}, fs:0",
            out(reg) offset, out(reg) thread,
            options(nostack, readonly),
        );
        offset.as_ref().map(|&offset| thread.wrapping_offset(offset))
    }
}

#[cfg(standalone)]
pub(crate) fn abort() -> ! {
    // SAFETY: `ud2` touches no memory. It only raises SIGILL.
    unsafe { asm!("ud2", options(noreturn)) }
}
