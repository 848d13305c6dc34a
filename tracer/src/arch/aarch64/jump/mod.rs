//! The aarch64 part of the jump back end, which replaces one instruction with a branch.

mod assembler;
mod builder;
pub(crate) mod key_table;
mod ring_register;
mod trampoline;
mod window;

pub(crate) use crate::arch::trampoline::{Position, RelayBytes, RingLayout};
pub(crate) use assembler::Label;
pub(crate) use builder::stack::{FRAME_WORDS, SENT_BELOW_STACK_POINTER};
pub(crate) use builder::{AsmResult, Builder};
pub(crate) use ring_register::ring_register_conflict;
pub(crate) use trampoline::Trampoline;
pub(crate) use window::{JUMP_LENGTH, Window, accepted_windows, function_windows, windows};

/// Names a CPU feature that trampolines need and this CPU lacks. On aarch64 there is never one.
pub(crate) fn missing_feature() -> Option<&'static str> {
    None
}
