//! The location of an argument at a hit, independent of the assembly syntax in the ELF note.

use crate::units::Address;

/// A full-width general register, numbered as in its processor's `register.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Register(pub(super) u8);

/// Which bits of an index register are used, and how they are extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IndexWidth {
    Whole,
    /// The low 32 bits, sign-extended. `Unsigned` zero-extends them.
    Signed,
    Unsigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Index {
    pub(super) register: Register,
    pub(super) width: IndexWidth,
    pub(super) scale: u8,
}

impl Index {
    /// The offset that this index adds to an address, when its register holds `bits`.
    pub(super) fn offset(self, bits: u64) -> u64 {
        let index = match self.width {
            IndexWidth::Whole => bits,
            IndexWidth::Signed => i64::from(bits as i32).cast_unsigned(),
            IndexWidth::Unsigned => u64::from(bits as u32),
        };
        index.wrapping_mul(self.scale.into())
    }
}

/// A parse result. The error says why the operand is unreadable, or is `None` for unknown syntax.
pub(super) type Parsed<T> = Result<T, Option<String>>;

fn parse_number(text: &str) -> Parsed<u64> {
    let (digits, radix) = match text.strip_prefix("0x") {
        Some(hex) => (hex, 16),
        None if text.starts_with('0') => (text, 8),
        None => (text, 10),
    };
    u64::from_str_radix(digits, radix).map_err(|_| None)
}

/// Evaluates a sum such as `8+table-4`, in which at most one term may be an address. `symbol` gives
/// the value of each term that is not a number.
pub(super) fn sum(
    expression: &str,
    symbol: impl Fn(&str) -> Parsed<(u64, Anchor)>,
) -> Parsed<(u64, Anchor)> {
    let mut total: u64 = 0;
    let mut anchor: Anchor = Anchor::Absolute;
    let mut rest = expression;
    while !rest.is_empty() {
        let negative = rest.starts_with('-');
        let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest);
        let (text, tail) = unsigned.split_at(unsigned.find(['+', '-']).unwrap_or(unsigned.len()));
        let (value, term_anchor) = if text.starts_with(|c: char| !c.is_ascii_digit()) {
            symbol(text)?
        } else {
            (parse_number(text)?, Anchor::Absolute)
        };
        if term_anchor == Anchor::Image {
            if negative || anchor == Anchor::Image {
                return Err(None);
            }
            anchor = Anchor::Image;
        }
        total = if negative { total.wrapping_sub(value) } else { total.wrapping_add(value) };
        rest = tail;
    }
    Ok((total, anchor))
}

/// What a memory operand's displacement counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    Absolute,
    /// The displacement is an address as linked, so the file's load bias must be added.
    Image,
    /// The displacement counts from the thread pointer, `fs_base`.
    Thread,
}

/// The memory at anchor + displacement + base + index × scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub(crate) anchor: Anchor,
    pub(crate) displacement: i64,
    pub(crate) base: Option<Register>,
    pub(crate) index: Option<Index>,
}

impl Memory {
    pub(super) fn behind(base: Register, displacement: i64) -> Self {
        Self { anchor: Anchor::Absolute, displacement, base: Some(base), index: None }
    }

    /// Computes the address, given the anchor's address and a function that reads registers.
    pub(super) fn address(&self, anchor: u64, get: impl Fn(Register) -> u64) -> u64 {
        let base = self.base.map_or(0, &get);
        let index = self.index.map_or(0, |index| index.offset(get(index.register)));
        anchor.wrapping_add_signed(self.displacement).wrapping_add(base).wrapping_add(index)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Constant(u64),
    /// The value is this address as linked, plus the file's load bias.
    Address(Address),
    Register(Register),
    /// Bits 8 to 15, as in `%ah`.
    HighByte(Register),
    /// The low bytes of a vector register: `%xmmN` on x86-64, or `vN` on aarch64.
    Vector(u8),
    Memory(Memory),
    Unreadable(String),
}

/// The facts about an ELF file that are needed to resolve the symbols in its operands.
pub(crate) struct Symbols<'a> {
    /// A symbol's value, or why that is not known.
    pub(crate) value: &'a dyn Fn(&str) -> Result<u64, String>,
    pub(crate) tls_size: Option<u64>,
    pub(crate) is_library: bool,
}
