//! The aarch64 system calls, counter and constants that the hooks need.

use core::arch::asm;

/// Whether the hooks find a function's frame by following the frame pointer. On aarch64 they must,
/// because the return address is saved at the frame's bottom, not its top.
pub(crate) const USES_FRAME_RECORDS: bool = true;

/// Masks off the pointer authentication bits of a saved return address.
pub(crate) const ADDRESS_MASK: usize = (1 << 48) - 1;

/// `mov x8, 139; svc 0`: the `rt_sigreturn` that a signal handler returns to.
pub(crate) const SIGRETURN_CODE: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";

/// The signature that the kernel expects before an rseq abort handler. It must match glibc's.
pub(crate) const RSEQ_SIGNATURE: u32 = 0xd428_bc00;

pub(crate) mod nr {
    pub(crate) const GETCWD: usize = 17;
    pub(crate) const FACCESSAT: usize = 48;
    pub(crate) const OPENAT: usize = 56;
    pub(crate) const CLOSE: usize = 57;
    pub(crate) const LSEEK: usize = 62;
    pub(crate) const READ: usize = 63;
    pub(crate) const NANOSLEEP: usize = 101;
    pub(crate) const CLOCK_GETTIME: usize = 113;
    pub(crate) const SIGALTSTACK: usize = 132;
    pub(crate) const RT_SIGPROCMASK: usize = 135;
    pub(crate) const PRCTL: usize = 167;
    pub(crate) const GETPID: usize = 172;
    pub(crate) const GETTID: usize = 178;
    pub(crate) const MUNMAP: usize = 215;
    pub(crate) const MMAP: usize = 222;
    pub(crate) const MREMAP: usize = 216;
    pub(crate) const REMAP_FILE_PAGES: usize = 234;
    pub(crate) const MADVISE: usize = 233;
    pub(crate) const MUNLOCK: usize = 229;
    pub(crate) const PRLIMIT64: usize = 261;
    pub(crate) const RSEQ: usize = 293;
}

/// Makes a system call. An error comes back as a negative `errno`.
///
/// # Safety
/// The arguments must suit the call.
pub(crate) unsafe fn syscall<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let arg = |at: usize| given.get(at).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: this follows the kernel's calling convention. The caller guarantees valid arguments.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") arg(0) => result,
            in("x1") arg(1), in("x2") arg(2), in("x3") arg(3), in("x4") arg(4), in("x5") arg(5),
            options(nostack),
        );
    }
    result
}

#[inline]
pub(crate) fn cycles() -> u64 {
    let cycles: u64;
    // SAFETY: Linux lets every process read the counter.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) cycles, options(nostack)) };
    cycles
}

#[inline]
pub(crate) fn thread_state() -> *const u8 {
    let thread: *const u8;
    // SAFETY: this only computes an address. Initial-exec TLS is valid in a preloaded library.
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
    }
    thread
}

/// The calling thread's `struct rseq`, which glibc provides from 2.35 on.
pub(crate) fn libc_rseq_area() -> Option<*mut u8> {
    let offset: *const isize;
    let thread: *mut u8;
    // SAFETY: `offset` points to glibc's `__rseq_offset`, or is null if that symbol is undefined.
    unsafe {
        asm!(
            ".weak __rseq_offset",
            "adrp {0}, :got:__rseq_offset",
            "ldr {0}, [{0}, :got_lo12:__rseq_offset]",
            "mrs {1}, tpidr_el0",
            out(reg) offset, out(reg) thread,
            options(nostack, readonly),
        );
        offset.as_ref().map(|&offset| thread.wrapping_offset(offset))
    }
}

#[cfg(standalone)]
pub(crate) fn abort() -> ! {
    // SAFETY: `udf` touches no memory. It only raises SIGILL.
    unsafe { asm!("udf 0", options(noreturn)) }
}
