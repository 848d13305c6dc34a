//! The hooks for programs built with `-finstrument-functions`, as a library for `LD_PRELOAD`.
//!
//! `build.rs` compiles this twice with `--cfg standalone`: once for fast mode, and once with `--cfg
//! verbose` added. It is declared as a Cargo example, so that rustfmt and `cargo test` cover it.
//!
//! A hook may run anywhere: before constructors, inside `malloc`, or in a signal handler that
//! interrupted another hook. So nothing here allocates, waits for a lock or touches `errno`.

#![cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_os = "linux"))]
#![cfg_attr(standalone, no_std)]

mod arch;
mod clone;
mod dlopen;
mod exec;
mod hook;
mod layout;
mod maps;
mod mode;
mod process;
mod ring;
mod stack;
mod sys;
mod thread;
mod timens;
mod wait;
mod wrapped;

use core::ffi::{c_int, c_void};

type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;

/// Wraps the C library's `dlclose` to invalidate our cached mappings, since another library may
/// later be loaded at the same address.
///
/// # Safety
/// The requirements are those of `dlclose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the real `dlclose` has this signature, and the caller must pass a valid handle.
    process::unloading(|| unsafe {
        let real: Option<Dlclose> = core::mem::transmute(sys::next_definition(c"dlclose"));
        real.map_or(-1, |real| real(handle))
    })
}

/// Maps the arena at load time, because a later `setuid` or `chroot` could make that impossible.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn attach() {
        sys::without_signals(process::attach);
        wrapped::resolve();
        wait::resolve();
    }
    attach
};

#[cfg(standalone)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    arch::abort()
}
