//! All that depends on the processor. Nothing outside names a register, an opcode or a page size.

mod x86_64;

pub(crate) use x86_64::*;
