//! The x86-64 code of the preloaded hooks.

mod commit;
pub(super) mod cpu;
pub(super) mod wrap;
