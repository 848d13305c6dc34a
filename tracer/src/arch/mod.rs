//! All that depends on the processor. Nothing outside names a register, an opcode or a page size.

mod nops;
mod operand;
mod x86_64;

pub(crate) use nops::nops;
pub(crate) use operand::{Anchor, Memory, Operand, Symbols};
pub(crate) use x86_64::{
    Registers, VectorRegisters, abi, att::parse_operand, canary, code, hwcaps, jump, relocate,
    syscall, time, unwind, uprobe,
};

/// The smallest page that the processor has: no mapping starts or ends between two multiples.
pub(crate) const MIN_PAGE_SIZE: u64 = 4096;
