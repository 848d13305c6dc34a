//! The syntax for registers and stack slots in a uprobe's fetch arguments.

use super::register::SP;
use crate::arch::operand::Register;

pub(crate) const PC: &str = "%pc";
/// A fetch argument for memory that is always readable: the word at the top of the stack.
pub(crate) const STACK_TOP: &str = "+0(%sp)";
/// The fetch argument that reads the return address at a function's first instruction.
pub(crate) const RETURN_ADDRESS: &str = "%lr";
/// Whether the kernel may drop readable bytes of a word that crosses into an unmapped page. On
/// aarch64 it can, and may copy as little as the word's first byte.
pub(crate) const CUTS_WORDS_EARLY: bool = true;

pub(crate) fn register(register: Register) -> String {
    if register == SP { "%sp".to_owned() } else { format!("%x{}", register.0) }
}
