//! The entry and exit hooks that `-finstrument-functions` calls. Each passes its arguments to
//! `hook::run`, and adds the caller's stack pointer, return address and frame pointer.

use super::native::wrap::enter_hook;
use crate::hook;

/// Called on entry to each instrumented function.
///
/// # Safety
/// `call_site` must be the instrumented function's return address, which is what compilers pass.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn __cyg_profile_func_enter(function: usize, call_site: usize) {
    enter_hook!(hook::run::<true>)
}

/// Called just before each instrumented function returns.
///
/// # Safety
/// As for [`__cyg_profile_func_enter`].
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn __cyg_profile_func_exit(function: usize, call_site: usize) {
    enter_hook!(hook::run::<false>)
}
