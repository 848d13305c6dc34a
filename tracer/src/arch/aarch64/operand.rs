//! Parses aarch64 operands, and resolves the symbols in them.

use super::register::{self, SP};
use crate::arch::operand::{Anchor, Index, IndexWidth, Memory, Operand, Parsed, Symbols, sum};
use crate::units::Address;

pub(in crate::arch) fn parse(text: &str, symbols: &Symbols<'_>) -> Parsed<Operand> {
    if let Some(inside) = text.strip_prefix('[') {
        return memory(inside.strip_suffix(']').ok_or(None)?, symbols).map(Operand::Memory);
    }
    if let Some(general) = register::parse(text, 'x').or_else(|| register::parse(text, 'w')) {
        return Ok(Operand::Register(general));
    }
    if let Some(number) =
        text.strip_prefix(['v', 'q', 'd', 's', 'h', 'b']).and_then(register::number)
    {
        return Ok(Operand::Vector(number));
    }
    Ok(match text {
        "xzr" | "wzr" => Operand::Constant(0),
        _ => match expression(text, symbols)? {
            (address, Anchor::Image) => Operand::Address(Address(address)),
            (value, _) => Operand::Constant(value),
        },
    })
}

/// Whether `perf probe` can read the operand. It knows only `xN`, `[sp]` and `[sp, N]`.
pub(in crate::arch) fn suits_stock_perf(text: &str, operand: &Operand) -> bool {
    let is_offset = |offset: &str| offset.trim_end_matches(']').parse::<u32>().is_ok();
    match operand {
        Operand::Register(_) => text.starts_with('x'),
        _ => text == "[sp]" || text.strip_prefix("[sp, ").is_some_and(is_offset),
    }
}

/// Evaluates a sum of numbers and symbols, with or without a leading `#`.
fn expression(text: &str, symbols: &Symbols<'_>) -> Parsed<(u64, Anchor)> {
    let text = Some(text.strip_prefix('#').unwrap_or(text)).filter(|it| !it.is_empty());
    sum(text.ok_or(None)?, |name| match name {
        _ if name.contains([':', '@', ' ', ',']) => Err(None),
        _ => Ok(((symbols.value)(name)?, Anchor::Image)),
    })
}

/// Parses the text between a memory operand's brackets.
fn memory(text: &str, symbols: &Symbols<'_>) -> Parsed<Memory> {
    let parts: Vec<&str> = text.split(',').map(str::trim).collect();
    let mut place = Memory::behind(register::parse(parts[0], 'x').ok_or(None)?, 0);
    match parts[1..] {
        [] => {}
        [index] if register::parse(index, 'x').is_some() => {
            place.index = Some(scaled(index, "lsl").ok_or(None)?);
        }
        [offset] => place.displacement = displacement(offset, symbols)?.cast_signed(),
        [index, modifier] => place.index = Some(scaled(index, modifier).ok_or(None)?),
        _ => return Err(None),
    }
    Ok(place)
}

fn displacement(text: &str, symbols: &Symbols<'_>) -> Parsed<u64> {
    // With `:lo12:`, the base register holds the symbol's page, so only the low 12 bits are added.
    if let Some(symbol) = text.trim_start_matches('#').strip_prefix(":lo12:") {
        return Ok(expression(symbol, symbols)?.0 & 0xfff);
    }
    match expression(text, symbols)? {
        (offset, Anchor::Absolute) => Ok(offset),
        _ => Err(None),
    }
}

fn scaled(index: &str, modifier: &str) -> Option<Index> {
    let (extension, shift) = modifier.split_once(' ').unwrap_or((modifier, "0"));
    let shift: u8 = shift.trim_start_matches([' ', '#']).parse().ok().filter(|&it| it <= 4)?;
    let (prefix, width) = match extension {
        "lsl" | "sxtx" => ('x', IndexWidth::Whole),
        "sxtw" => ('w', IndexWidth::Signed),
        "uxtw" => ('w', IndexWidth::Unsigned),
        _ => return None,
    };
    let register = register::parse(index, prefix).filter(|&it| it != SP)?;
    Some(Index { register, width, scale: 1 << shift })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::operand::Register;

    fn operand(text: &str) -> Option<Operand> {
        let value = |name: &str| (name == "table").then_some(0x4_1ff8).ok_or(String::new());
        parse(text, &Symbols { value: &value, tls_size: None, is_library: false }).ok()
    }

    /// The address of a memory operand, when x1 is 0x1000, w2 is -2 and sp is 0x8000.
    fn address(text: &str) -> u64 {
        let Some(Operand::Memory(memory)) = operand(text) else { panic!("{text} is not memory") };
        memory.address(0, |register| match register.0 {
            1 => 0x1000,
            2 => 0x1_ffff_fffe,
            31 => 0x8000,
            other => panic!("{text} reads x{other}"),
        })
    }

    #[test]
    fn registers_and_constants_resolve() {
        for (text, number) in [("x0", 0), ("w30", 30), ("lr", 30), ("fp", 29), ("sp", 31)] {
            assert_eq!(operand(text), Some(Operand::Register(Register(number))), "{text}");
        }
        for text in ["v31", "q31", "d31", "s31"] {
            assert_eq!(operand(text), Some(Operand::Vector(31)), "{text}");
        }
        for (text, value) in [("xzr", 0), ("-5", -5_i64), ("#0x10", 16), ("7", 7)] {
            assert_eq!(operand(text), Some(Operand::Constant(value.cast_unsigned())), "{text}");
        }
        assert_eq!(operand("table+8"), Some(Operand::Address(Address(0x4_2000))));
    }

    #[test]
    fn each_addressing_mode_gives_its_address() {
        for (text, expected) in [
            ("[sp]", 0x8000),
            ("[sp, 12]", 0x800c),
            ("[x1, #-16]", 0xff0),
            ("[x1, x2]", 0x2_0000_0ffe),
            ("[x1, x2, lsl 3]", 0x10_0000_0ff0),
            ("[x1, w2, sxtw]", 0xffe),
            ("[x1, w2, sxtw #2]", 0xff8),
            ("[x1, w2, uxtw 1]", 0x2_0000_0ffc),
            ("[x1, #:lo12:table]", 0x1ff8),
            ("[x1, :lo12:table+16]", 0x1008),
        ] {
            assert_eq!(address(text), expected, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_known_is_unreadable() {
        let forms = "|#|x31|v32|[]|[w1]|[x1, w2]|[x1, sp]|[x1, 8]!|[x1], 8|[x1, table]|[x1, x2, lsl 9]\
            |[x1, #:lo12:.LANCHOR0]|[x1, #:got_lo12:table]|[x1, #:tprel_lo12_nc:table]|1.5e+0";
        for text in forms.split('|') {
            assert_eq!(operand(text), None, "{text}");
        }
    }
}
