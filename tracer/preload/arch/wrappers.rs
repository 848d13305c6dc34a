//! The wrappers of `exec.rs`. Some of the functions are variadic, so each is entered by a jump.

use core::arch::naked_asm;
use core::ffi::c_void;

use crate::exec;

/// Defines each function. The numbers are positions in [`exec::FUNCTIONS`].
macro_rules! wrappers {
    ($($index:literal $name:ident,)*) => {$(
        const _: () = assert!(is_named(exec::FUNCTIONS[$index].0.to_bytes(), stringify!($name).as_bytes()));

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!("mov r11d, {}", "jmp {}", const $index, sym wrap)
        }
    )*};
}

const fn is_named(one: &[u8], other: &[u8]) -> bool {
    match (one, other) {
        ([first, one @ ..], [second, other @ ..]) => *first == *second && is_named(one, other),
        _ => one.len() == other.len(),
    }
}

wrappers! {
    0 execl, 1 execle, 2 execlp, 3 execv, 4 execve, 5 execvp, 6 execvpe, 7 fexecve, 8 popen,
    9 posix_spawn, 10 posix_spawnp, 11 system,
}

/// Saves the arguments, calls [`before`] for function number r11, and jumps to what that returns.
#[unsafe(naked)]
unsafe extern "C" fn wrap() {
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
    // SAFETY: six registers come first. After rax and the return address, the stack has the rest.
    unsafe { exec::before(index, |at| saved.add(if at < 6 { at } else { at + 2 }).read()) }
}
