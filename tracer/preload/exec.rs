//! Detects when an exec'd program will not load the hooks, so that the tracer can report it.
//!
//! This code may run in a child of `vfork`, where it shares the parent's memory.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use crate::{process, sys};

/// Where an exec-like function gets the new program's environment.
#[derive(Clone, Copy)]
pub(crate) enum Environment {
    /// From `environ`.
    Own,
    Argument(usize),
    /// From the argument that follows the null terminator of the argument list, as in `execle`.
    AfterList,
}

unsafe extern "C" {
    static environ: *const *mut c_char;
}

/// Runs before `exec`. If the new program will not load the hooks, adds 1 to `Arena::unhooked`.
///
/// # Safety
/// `argument(n)` must return argument `n` of the wrapped call, and the arguments must be valid.
pub(crate) unsafe fn before(source: Environment, argument: impl Fn(usize) -> usize) {
    let environment = match source {
        // SAFETY: the C library defines `environ`.
        Environment::Own => unsafe { environ },
        Environment::Argument(at) => argument(at) as *const *mut c_char,
        Environment::AfterList => {
            let end = (1..usize::MAX).find(|&at| argument(at) == 0).unwrap_or(0);
            argument(end + 1) as *const *mut c_char
        }
    };
    // SAFETY: `environment` is `environ`, or an argument that the caller guarantees is valid.
    if !unsafe { keeps_hooks(environment) }
        && let Some(arena) = process::arena()
    {
        arena.unhooked.fetch_add(1, Relaxed);
    }
}

/// Whether a program with this environment will load the hooks. If the program could not open our
/// library, as after `setuid`, we also blank its path in LD_PRELOAD to avoid a loader error.
///
/// # Safety
/// `environment` must be null, or a null-terminated list of C strings.
unsafe fn keeps_hooks(mut environment: *const *mut c_char) -> bool {
    let arena = process::arena_path();
    let Ok(arena) = CStr::from_bytes_until_nul(&arena) else { return false };
    // SAFETY: the caller guarantees that the list is valid. We write only to a string that holds
    // the hooks' path. That string was built at run time, so it is writable.
    unsafe {
        while let Some(&variable) = environment.as_ref().filter(|variable| !variable.is_null()) {
            if let Some(path) = find_hooks(CStr::from_ptr(variable).to_bytes(), arena.to_bytes()) {
                let is_accessible = sys::is_accessible(arena);
                if !is_accessible {
                    variable.add(path.start).write_bytes(b' ', path.len());
                }
                return is_accessible;
            }
            environment = environment.add(1);
        }
    }
    false
}

/// If `variable` is LD_PRELOAD, finds our library's path in it. That path is in the same
/// `/proc/PID/fd` directory as `arena`.
fn find_hooks(variable: &[u8], arena: &[u8]) -> Option<core::ops::Range<usize>> {
    let directory = arena.get(..=arena.iter().rposition(|&byte| byte == b'/')?)?;
    variable.strip_prefix(b"LD_PRELOAD=")?;
    let start = variable.windows(directory.len()).position(|part| part == directory)?;
    let rest = variable.get(start + directory.len()..)?;
    Some(start..start + directory.len() + rest.iter().take_while(|it| it.is_ascii_digit()).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hooks_are_found_only_in_ld_preload() {
        let find = |variable: &str| find_hooks(variable.as_bytes(), b"/proc/7/fd/3");
        assert_eq!(find("LD_PRELOAD=a.so:/proc/7/fd/14:b.so"), Some(16..29));
        assert_eq!(find("LD_PRELOAD=/proc/77/fd/4"), None);
        assert_eq!(find("OLD=/proc/7/fd/4"), None);
    }
}
