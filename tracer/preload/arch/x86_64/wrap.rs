//! The assembly code for the hooks and the function wrappers.

use core::arch::naked_asm;
use core::ffi::c_void;

use crate::wrapped;

/// Jumps to `$run`, also passing it the caller's stack pointer, return address and frame pointer.
macro_rules! enter_hook {
    ($run:path) => {
        core::arch::naked_asm!("lea rdx, [rsp + 8]", "mov rcx, [rsp]", "mov r8, rbp", "jmp {}", sym $run)
    };
}

/// Jumps to `$wrap`, with the wrapper's `$index` in a scratch register.
macro_rules! enter {
    ($index:literal, $wrap:path) => {
        core::arch::naked_asm!("mov r11d, {}", "jmp {}", const $index, sym $wrap)
    };
}
pub(in crate::arch) use {enter, enter_hook};

/// Saves the arguments, asks [`before`] for the real function with index r11, and jumps to it.
#[unsafe(naked)]
pub(in crate::arch) unsafe extern "C" fn wrap() {
    naked_asm!(
        "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        "mov rdi, r11",
        "mov rsi, rsp",
        "call {}",
        "mov r11, rax",
        "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax",
        "jmp r11",
        sym before,
    )
}

/// # Safety
/// `saved` must point to what [`wrap`] has pushed.
unsafe extern "C" fn before(index: usize, saved: *const usize) -> *mut c_void {
    // SAFETY: `saved` holds six arguments, rax, the return address, and then the stack arguments.
    unsafe { wrapped::before(index, |at| saved.add(if at < 6 { at } else { at + 2 }).read()) }
}
