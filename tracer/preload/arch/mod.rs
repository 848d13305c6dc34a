//! All that the library knows of x86-64.

mod commit;
mod cpu;
mod entry;
mod tls;

pub(crate) use cpu::*;
