//! x86-64.

pub(crate) mod canary;

/// The smallest page that the processor has: no mapping starts or ends between two multiples.
pub(crate) const MIN_PAGE_SIZE: u64 = 4096;

/// `int3`, which is also what the kernel plants for a uprobe.
pub(crate) const TRAP: [u8; 1] = [0xcc];

/// The instruction pointer, in a uprobe's fetch arguments.
pub(crate) const UPROBE_PC: &str = "%ip";

/// Whether the `syscall` instruction leaves its return address in cx. With FRED it does not.
pub(crate) fn syscall_sets_cx() -> bool {
    let mut cx: u64 = 0;
    // SAFETY: `getpid` touches no memory, and every register that it may change is listed.
    unsafe {
        std::arch::asm!("syscall", inout("rax") libc::SYS_getpid => _, inout("rcx") cx, out("r11") _);
    }
    cx != 0
}
