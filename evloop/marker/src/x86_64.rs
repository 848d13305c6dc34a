//! The x86-64 parts of a marker's assembly.

/// `asm!` with AT&T syntax, because tracers expect a note's operands in that syntax.
#[doc(hidden)]
#[macro_export]
macro_rules! __asm {
    ([$($option:ident),*] $($rest:tt)*) => {
        ::core::arch::asm!($($rest)* options(att_syntax, $($option),*))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __target {
    // A site has two nops. Every tracer can arm the 1-byte nop. The 10-byte nop is for newer
    // kernels, which turn a probe on it into a call, since a call is cheaper than a trap.
    (nops) => { "nop\n.byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0" };
    (no_relocation) => { "R_X86_64_NONE" };
    (register) => { "{:r}" };
    (trap) => { "int3" };
    (max_page_size) => { "4096" };
    (load $semaphore:expr) => { ::core::concat!("movzwl ", $semaphore, "(%rip), {:e}") };
}
