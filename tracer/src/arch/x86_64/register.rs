//! The general registers, and their names. A name such as `%eax` means a register's low bytes.

use crate::arch::operand::Register;

/// Each register's name as uprobes spell it, indexed by our number for it.
pub(super) const NAMES: [&str; 16] = [
    "ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15",
];

#[cfg(all(traceable, target_arch = "x86_64"))]
pub(super) mod named {
    use super::Register;

    pub(in crate::arch) const AX: Register = Register(0);
    pub(in crate::arch) const CX: Register = Register(2);
    pub(in crate::arch) const DX: Register = Register(3);
    pub(in crate::arch) const SI: Register = Register(4);
    pub(in crate::arch) const DI: Register = Register(5);
    pub(in crate::arch) const BP: Register = Register(6);
    pub(in crate::arch) const SP: Register = Register(7);
    pub(in crate::arch) const R8: Register = Register(8);
    pub(in crate::arch) const R9: Register = Register(9);
}

pub(super) fn find(is_it: impl Fn(&str) -> bool) -> Option<Register> {
    (0..).zip(NAMES).find(|(_, name)| is_it(name)).map(|(number, _)| Register(number))
}

/// Parses a 64-bit register such as `%rax`. We accept no narrower register in an address.
pub(super) fn whole(text: &str) -> Option<Register> {
    let text = text.trim().strip_prefix('%')?;
    find(
        |name| {
            if name.starts_with('r') { text == name } else { text.strip_prefix('r') == Some(name) }
        },
    )
}

/// Parses a name for a register's low 32, 16 or 8 bits, such as `eax`.
pub(super) fn low(text: &str) -> Option<Register> {
    find(|name| match name.strip_suffix('x') {
        _ if name.starts_with('r') => {
            matches!(text.strip_prefix(name), Some("d" | "w" | "b" | "l"))
        }
        _ if text == name || text.strip_prefix('e') == Some(name) => true,
        letter => text.strip_suffix('l') == Some(letter.unwrap_or(name)),
    })
}
