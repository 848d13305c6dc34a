//! The hooks for programs built with `-finstrument-functions`, as a library for `LD_PRELOAD`.
//!
//! `build.rs` compiles this twice with `--cfg standalone`: as it is for fast mode, and with
//! `--cfg verbose`. Cargo knows it as an example, so that rustfmt and `cargo test` reach it.
//!
//! A hook may run anywhere: before constructors, inside `malloc`, in a signal handler that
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

/// Wraps the C library's `dlclose`, because another library may be loaded where this one was.
///
/// # Safety
/// As for the function that it wraps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the next `dlclose` has this signature, and the caller vouches for the handle.
    process::unloading(|| unsafe {
        let real: Option<Dlclose> = core::mem::transmute(sys::next_definition(c"dlclose"));
        real.map_or(-1, |real| real(handle))
    })
}

/// Maps the arena while the process still can: it may change its user or its root later.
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
