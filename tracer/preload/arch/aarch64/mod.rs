//! Support for aarch64.

mod commit;
pub(super) mod cpu;
pub(super) mod wrap;
