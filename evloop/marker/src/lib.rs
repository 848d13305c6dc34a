//! Typed SDT (USDT) markers for Rust programs.
//!
//! A marker is a nop in the code and a note in the ELF file that tells a tracer (perf, bpftrace,
//! gdb, `sdt-trace`) where the nop is and where to find its arguments.
//!
//! ```
//! use sdt_marker::{lazy_marker, marker};
//!
//! fn serve(id: u64, body: &[u8]) {
//!     marker!(server, request_start, id, body.len());
//!     // The sum is computed only while a tracer is attached to this marker.
//!     lazy_marker!(server, request_sum, id, body.iter().map(|&b| u64::from(b)).sum::<u64>());
//!     marker!(server, request_done, id, c"ok");
//! }
//! serve(1, b"hello");
//! ```
//!
//! Markers exist on Linux, on x86-64 and aarch64. Elsewhere, and under Miri, the macros check their
//! arguments and emit nothing.
#![no_std]

mod arg;
core::cfg_select! {
    any(miri, not(target_os = "linux"), not(target_pointer_width = "64")) => {
        mod unsupported;
    }
    target_arch = "x86_64" => {
        mod elf;
        mod x86_64;
    }
    target_arch = "aarch64" => {
        mod aarch64;
        mod elf;
    }
    _ => {
        mod unsupported;
    }
}

pub use arg::{Arg, NoteType, Registers};

/// Marks a place in the program: `marker!(provider, name, arguments…)`.
///
/// The site is only nops, with no branch. It takes up to 12 arguments, each an [`Arg`], and always
/// evaluates them, once and in order. The note records the width and sign of each.
///
/// ```
/// let (fd, bytes) = (3_i32, 512_usize);
/// sdt_marker::marker!(server, read, fd, bytes);
/// ```
///
/// A `&str` or `&[u8]` becomes two arguments, its address and its length. To read the marker below,
/// give `sdt-trace` the event `server:get(key: str[len], len)`:
///
/// ```
/// sdt_marker::marker!(server, get, "key");
/// ```
///
/// Any other type is refused:
///
/// ```compile_fail,E0277
/// sdt_marker::marker!(server, read, [1, 2]);
/// ```
///
/// So is a thirteenth argument:
///
/// ```compile_fail,E0080
/// sdt_marker::marker!(server, read, "1", "3", "5", "7", "9", "11", 13);
/// ```
///
/// ```compile_fail
/// sdt_marker::marker!(server, read, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13);
/// ```
#[macro_export]
macro_rules! marker {
    ($provider:ident, $name:ident $(, $arg:expr)* $(,)?) => {
        $crate::__name_args!([$provider $name plain] $($arg,)*)
    };
}

/// Like [`marker!`], but evaluates its arguments only while a tracer is attached.
///
/// A tracer shows that it is attached by raising a semaphore, which all sites of the marker share.
/// Untraced, a site costs a load and a branch.
///
/// ```
/// let mut evaluated = false;
/// sdt_marker::lazy_marker!(server, dump, { evaluated = true; 1_u8 });
/// assert!(!evaluated);
/// ```
#[macro_export]
macro_rules! lazy_marker {
    ($provider:ident, $name:ident $(, $arg:expr)* $(,)?) => {
        if $crate::is_traced!($provider, $name) {
            ::core::hint::cold_path();
            $crate::__name_args!([$provider $name lazy] $($arg,)*)
        }
    };
}

/// Whether a tracer is attached to the [`lazy_marker!`] of this provider and name, in this
/// executable or shared library. Use it to guard work that several arguments share.
///
/// ```
/// if sdt_marker::is_traced!(server, state) {
///     let state = format!("{:?}", std::env::args());
///     sdt_marker::lazy_marker!(server, state, state.as_str());
/// }
/// ```
#[macro_export]
macro_rules! is_traced {
    ($provider:ident, $name:ident $(,)?) => {
        $crate::__is_traced!($provider $name)
    };
}

/// Gives each argument a parameter name and a type parameter, then emits the site.
#[doc(hidden)]
#[macro_export]
macro_rules! __name_args {
    (@ [$($marker:tt)*] [$($named:tt)*] [$($unused:tt)*]) => {
        $crate::__site!($($marker)* $($named)*)
    };
    (@ $marker:tt [$($named:tt)*] [$next:tt $($unused:tt)*] $arg:expr, $($rest:expr,)*) => {
        $crate::__name_args!(@ $marker [$($named)* ($next $arg)] [$($unused)*] $($rest,)*)
    };
    (@ $marker:tt [$($named:tt)*] [] $($rest:expr,)+) => {
        ::core::compile_error!("a marker takes at most 12 arguments: pass a pointer to the rest")
    };
    ($marker:tt $($arg:expr,)*) => {
        $crate::__name_args!(@ $marker [] [
            (a A) (b B) (c C) (d D) (e E) (f F) (g G) (h H) (i I) (j J) (k K) (l L)
        ] $($arg,)*)
    };
}
