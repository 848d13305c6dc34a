//! Jumps in place of traps. One branch replaces a site's nop, so no instruction is moved.

mod assembler;
mod builder;
pub(crate) mod key_table;
mod trampoline;
mod window;

use super::registers::Registers;
pub(crate) use crate::arch::trampoline::{Position, RingLayout};
pub(crate) use assembler::Label;
pub(crate) use builder::{AsmResult, Builder};
pub(crate) use trampoline::Trampoline;
pub(crate) use window::{JUMP_LENGTH, Window, accepted_windows, windows};

/// No call is pointed at a trampoline here, and none changes the stack pointer.
pub(crate) fn before_call(registers: Registers) -> Registers {
    registers
}

/// What trampolines need and this machine lacks. They use only the base instruction set.
pub(crate) fn missing_feature() -> Option<&'static str> {
    None
}
