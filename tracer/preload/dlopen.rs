//! Notices each library that is loaded with RTLD_DEEPBIND, or into another namespace by `dlmopen`.
//!
//! The loader binds such a library to libc's empty hooks instead of ours, so its calls are missed.
//! We pass the library's path to the tracer, which checks whether the library is instrumented.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use crate::layout::ISOLATED_PATH;
use crate::{process, sys};

pub(crate) const LM_ID_BASE: usize = 0;
const RTLD_NOLOAD: usize = 4;
const RTLD_DEEPBIND: usize = 8;

/// # Safety
/// `name` must be null or a C string.
pub(crate) unsafe fn before(namespace: usize, name: *const c_char, flags: usize) {
    let is_isolated = namespace != LM_ID_BASE || flags & RTLD_DEEPBIND != 0;
    if !is_isolated || flags & RTLD_NOLOAD != 0 || name.is_null() {
        return;
    }
    // SAFETY: `name` is not null, and the caller guarantees that it is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    // Only a plain path can be checked: the loader searches for bare names and expands `$ORIGIN`.
    let is_path = name.to_bytes().contains(&b'/') && !name.to_bytes().contains(&b'$');
    if is_path && !sys::is_accessible(name) {
        return;
    }
    let Some(arena) = sys::without_signals(process::attach) else { return };
    let mut path = [0; ISOLATED_PATH];
    let mut start: usize = 0;
    if is_path
        && !name.to_bytes().starts_with(b"/")
        && let Some(length) = sys::working_directory(&mut path)
    {
        path[length] = b'/';
        start = length + 1;
    }
    for (to, &byte) in path.iter_mut().skip(start).zip(name.to_bytes()) {
        *to = byte;
    }
    if arena.isolated.iter().any(|known| known.iter().map(|byte| byte.load(Relaxed)).eq(path)) {
        return;
    }
    if let Some(free) = arena.isolated.get(arena.isolated_count.fetch_add(1, Relaxed) as usize) {
        for (to, byte) in free.iter().zip(path) {
            to.store(byte, Relaxed);
        }
    }
}
