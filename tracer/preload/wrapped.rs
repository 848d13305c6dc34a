//! Wraps the `exec`, `dlopen` and `clone` functions, since they can start code that our hooks miss.
//!
//! A wrapper looks at the arguments and then jumps to the real function, instead of calling it. So
//! `dlopen` still sees its original caller, and uses that caller's search path.

use core::ffi::{CStr, c_void};
use core::sync::atomic::AtomicPtr;

use crate::exec::{self, Environment};
use crate::{clone, dlopen, sys};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Exec(Environment),
    Dlopen,
    Dlmopen,
    Clone,
}

pub(crate) const FUNCTIONS: [(&CStr, Kind); 14] = [
    (c"execl", Kind::Exec(Environment::Own)),
    (c"execle", Kind::Exec(Environment::AfterList)),
    (c"execlp", Kind::Exec(Environment::Own)),
    (c"execv", Kind::Exec(Environment::Own)),
    (c"execve", Kind::Exec(Environment::Argument(2))),
    (c"execvp", Kind::Exec(Environment::Own)),
    (c"execvpe", Kind::Exec(Environment::Argument(2))),
    (c"fexecve", Kind::Exec(Environment::Argument(2))),
    (c"popen", Kind::Exec(Environment::Own)),
    (c"posix_spawn", Kind::Exec(Environment::Argument(5))),
    (c"posix_spawnp", Kind::Exec(Environment::Argument(5))),
    (c"dlopen", Kind::Dlopen),
    (c"dlmopen", Kind::Dlmopen),
    (c"clone", Kind::Clone),
];

static REAL: [AtomicPtr<c_void>; FUNCTIONS.len()] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; FUNCTIONS.len()];

/// The C library's definition of `FUNCTIONS[index]`.
fn real(index: usize) -> *mut c_void {
    sys::cached_definition(FUNCTIONS[index].0, &REAL[index])
}

/// Looks up the real functions at start-up, because `dlsym` is not safe after a fork.
pub(crate) fn resolve() {
    for index in 0..FUNCTIONS.len() {
        real(index);
    }
}

/// Warns the tracer if this call may bypass the hooks. Returns the real `FUNCTIONS[index]`.
///
/// # Safety
/// `argument(n)` must return argument `n` of the wrapped call, and the arguments must be valid.
pub(crate) unsafe fn before(index: usize, argument: impl Fn(usize) -> usize) -> *mut c_void {
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        match FUNCTIONS[index].1 {
            Kind::Exec(environment) => exec::before(environment, argument),
            Kind::Dlopen => dlopen::before(dlopen::LM_ID_BASE, argument(0) as _, argument(1)),
            Kind::Dlmopen => dlopen::before(argument(0), argument(1) as _, argument(2)),
            Kind::Clone => clone::before(argument(2)),
        }
    }
    real(index)
}
