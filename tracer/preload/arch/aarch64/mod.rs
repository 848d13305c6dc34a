//! aarch64.

mod commit;
pub(super) mod cpu;
mod entry;
mod tls;
pub(super) mod wrap;
