//! All that the library knows of x86-64.

mod commit;
mod cpu;
mod entry;
mod tls;
mod wrappers;

pub(crate) use cpu::*;
