//! The aarch64 assembly stubs for the hooks and for the C library functions that we wrap.

use core::arch::naked_asm;
use core::ffi::c_void;

use crate::wrapped;

/// Jumps to `$run`, also passing the caller's stack pointer, return address and frame pointer.
macro_rules! enter_hook {
    ($run:path) => {
        core::arch::naked_asm!("mov x2, sp", "mov x3, x30", "mov x4, x29", "b {}", sym $run)
    };
}

/// Jumps to `$wrap`, with the wrapper's `$index` in a scratch register.
macro_rules! enter {
    ($index:literal, $wrap:path) => {
        core::arch::naked_asm!("mov x9, {}", "b {}", const $index, sym $wrap)
    };
}
pub(in crate::arch) use {enter, enter_hook};

/// Saves the arguments, asks [`before`] for the real function with index x9, and jumps to it.
#[unsafe(naked)]
pub(in crate::arch) unsafe extern "C" fn wrap() {
    naked_asm!(
        "stp x29, x30, [sp, -80]!",
        "stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]",
        "mov x0, x9",
        "add x1, sp, 16",
        "bl {}",
        // Use x16, because BTI lets `br x16` land on the `bti c` at the start of a function.
        "mov x16, x0",
        "ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]; ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]",
        "ldp x29, x30, [sp], 80",
        "br x16",
        sym before,
    )
}

/// # Safety
/// `saved` must point to the registers that [`wrap`] has stored.
unsafe extern "C" fn before(index: usize, saved: *const usize) -> *mut c_void {
    // SAFETY: `wrap` saved x0 to x7 just below the stack arguments, so they form one array.
    unsafe { wrapped::before(index, |at| saved.add(at).read()) }
}
