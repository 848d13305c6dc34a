//! Wrappers for the functions in `wrapped.rs`. Some of those are variadic, so each wrapper jumps to
//! the real function instead of calling it.

use super::native::wrap::{enter, wrap};
use crate::wrapped;

/// Defines a wrapper for each named function. Each number is an index into [`wrapped::FUNCTIONS`].
macro_rules! wrappers {
    ($($index:literal $name:ident,)*) => {$(
        const _: () = assert!(is_named(wrapped::FUNCTIONS[$index].0.to_bytes(), stringify!($name).as_bytes()));

        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            enter!($index, wrap)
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
    9 posix_spawn, 10 posix_spawnp, 11 dlopen, 12 dlmopen, 13 clone,
}
