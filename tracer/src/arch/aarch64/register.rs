//! The general registers. We give `xN` the number N, and the stack pointer the number 31.

use crate::arch::operand::Register;

pub(super) const SP: Register = Register(31);

/// Parses a register name: `x0` or `sp` if `prefix` is x, and `w0` or `wsp` if it is w.
pub(super) fn parse(text: &str, prefix: char) -> Option<Register> {
    match (text, prefix) {
        ("sp", 'x') | ("wsp", 'w') => Some(SP),
        ("fp", 'x') => Some(Register(29)),
        ("lr", 'x') => Some(Register(30)),
        _ => number(text.strip_prefix(prefix)?).filter(|&it| it < SP.0).map(Register),
    }
}

pub(super) fn number(digits: &str) -> Option<u8> {
    digits.parse().ok().filter(|number: &u8| *number < 32 && number.to_string() == digits)
}
