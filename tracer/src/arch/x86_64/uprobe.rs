//! The syntax for registers and stack slots in a uprobe's fetch arguments.

use super::register::NAMES;
use crate::arch::operand::Register;

pub(crate) const PC: &str = "%ip";
/// A fetch argument that is always readable: the word on top of the stack.
pub(crate) const STACK_TOP: &str = "+0(%sp)";
/// The fetch argument for the return address. It is valid only at a function's first instruction.
pub(crate) const RETURN_ADDRESS: &str = STACK_TOP;
/// Whether the kernel may drop some readable bytes of a word that crosses into an unmapped page. On
/// x86-64 it copies either all of the readable bytes or none.
pub(crate) const CUTS_WORDS_EARLY: bool = false;

pub(crate) fn register(register: Register) -> String {
    format!("%{}", NAMES[usize::from(register.0)])
}
