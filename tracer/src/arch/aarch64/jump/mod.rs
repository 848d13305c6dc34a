//! Jumps in place of traps. One branch replaces a site's nop, so no instruction is moved.

mod assembler;
mod builder;
pub(crate) mod key_table;
mod ring_register;
mod trampoline;
mod window;

use super::registers::Registers;
pub(crate) use crate::arch::trampoline::{Position, RingLayout};
pub(crate) use assembler::Label;
pub(crate) use builder::stack::{FRAME_WORDS, SENT_BELOW_STACK_POINTER};
pub(crate) use builder::{AsmResult, Builder};
pub(crate) use ring_register::ring_register_conflict;
pub(crate) use trampoline::Trampoline;
pub(crate) use window::{JUMP_LENGTH, Window, accepted_windows, windows};

/// Returns `registers` unchanged, since on aarch64 no call is redirected to a trampoline.
pub(crate) fn before_call(registers: Registers) -> Registers {
    registers
}

/// Always None, because trampolines use only the base instruction set.
pub(crate) fn missing_feature() -> Option<&'static str> {
    None
}
