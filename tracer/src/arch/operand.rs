//! Where an argument is at the moment of a hit, whatever syntax the note gave it in.

use super::x86_64::register::Register;
use crate::units::Address;

/// What a memory operand's displacement counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    /// Address 0.
    Absolute,
    /// The displacement is an address as linked, so the file's load bias must be added.
    Image,
    /// The thread pointer, `fs_base`.
    Thread,
}

/// The memory at anchor + displacement + base + index × scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub(crate) anchor: Anchor,
    pub(crate) displacement: i64,
    pub(crate) base: Option<Register>,
    pub(crate) index: Option<(Register, u8)>,
}

/// Where an argument's value is at the moment of the hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Constant(u64),
    /// The value is this address as linked, plus the file's load bias.
    Address(Address),
    Register(Register),
    /// Bits 8 to 15, as in `%ah`.
    HighByte(Register),
    /// The low bytes of `%xmmN`.
    Vector(u8),
    Memory(Memory),
    Unreadable(String),
}

/// What a file says of the symbols that its operands name.
pub(crate) struct Symbols<'a> {
    /// A symbol's value, or why that is not known.
    pub(crate) value: &'a dyn Fn(&str) -> Result<u64, String>,
    pub(crate) tls_size: Option<u64>,
    pub(crate) is_library: bool,
}
