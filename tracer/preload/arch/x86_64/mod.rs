//! x86-64.

mod commit;
pub(super) mod cpu;
pub(super) mod wrap;
