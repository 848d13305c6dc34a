//! Registers, as the fetch arguments of a uprobe name them.

use super::register::named::name;
use crate::arch::operand::Register;

pub(crate) const PC: &str = "%ip";
/// Memory that can always be read: the word on top of the stack.
pub(crate) const STACK_TOP: &str = "+0(%sp)";
/// At a function's first instruction.
pub(crate) const RETURN_ADDRESS: &str = STACK_TOP;
/// Whether a word that reaches into a page which is not mapped can be cut short before that page.
/// Here the kernel copies all that lies before it, or nothing.
pub(crate) const CUTS_WORDS_EARLY: bool = false;

pub(crate) fn register(register: Register) -> String {
    format!("%{}", name(register))
}
