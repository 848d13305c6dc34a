//! The syntax for registers and stack slots in a uprobe's fetch arguments.

use super::register::NAMES;
use crate::arch::operand::Register;

pub(crate) const PC: &str = "%ip";
/// Memory that can always be read: the word on top of the stack.
pub(crate) const STACK_TOP: &str = "+0(%sp)";
/// The return address, at a function's first instruction.
pub(crate) const RETURN_ADDRESS: &str = STACK_TOP;
/// Whether the kernel may drop readable bytes of a word that crosses into an unmapped page. On
/// x86-64 it copies either all the readable bytes or none.
pub(crate) const CUTS_WORDS_EARLY: bool = false;

pub(crate) fn register(register: Register) -> String {
    format!("%{}", NAMES[usize::from(register.0)])
}
