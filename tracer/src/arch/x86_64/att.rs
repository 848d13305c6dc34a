//! x86-64 operands in AT&T syntax, with their symbols resolved.

use super::intel;
use super::register::Register;
use crate::arch::operand::{Anchor, Memory, Operand, Symbols};
use crate::units::Address;

pub(crate) fn parse_operand(text: &str, symbols: &Symbols<'_>) -> Operand {
    read(&intel::to_att(text), symbols).unwrap_or_else(|why| {
        Operand::Unreadable(
            why.unwrap_or_else(|| format!("the operand `{text}` has a form that cannot be read")),
        )
    })
}

/// The error is a reason, or `None` for a form that we do not know.
type Parsed<T> = Result<T, Option<String>>;

fn read(text: &str, symbols: &Symbols<'_>) -> Parsed<Operand> {
    if let Some(expression) = text.strip_prefix('$').filter(|expression| !expression.is_empty()) {
        return Ok(match sum(expression, symbols)? {
            (value, Anchor::Image) => Operand::Address(Address(value)),
            (value, _) => Operand::Constant(value),
        });
    }
    if let Some(rest) = text.strip_prefix("%fs:") {
        let place = memory(rest, symbols)
            .and_then(|place| (place.anchor == Anchor::Absolute).then_some(place).ok_or(None))?;
        return Ok(Operand::Memory(Memory { anchor: Anchor::Thread, ..place }));
    }
    let Some(name) = text.strip_prefix('%') else {
        return memory(text, symbols).map(Operand::Memory);
    };
    let vector =
        || name.strip_prefix("xmm")?.parse().ok().filter(|&n: &u8| n < 16).map(Operand::Vector);
    let high = || {
        Register::find(|whole| {
            whole.strip_suffix('x').is_some_and(|letter| name.strip_suffix('h') == Some(letter))
        })
    };
    let general = Register::whole(text).or_else(|| Register::low(name)).map(Operand::Register);
    general.or_else(|| high().map(Operand::HighByte)).or_else(vector).ok_or(None)
}

fn memory(text: &str, symbols: &Symbols<'_>) -> Parsed<Memory> {
    let split = text.strip_suffix(')').and_then(|text| text.rsplit_once('('));
    let (expression, registers) =
        split.filter(|(_, inside)| inside.contains('%')).unwrap_or((text, ""));
    if expression.is_empty() && registers.is_empty() {
        return Err(None);
    }
    let (displacement, anchor) = sum(expression, symbols)?;
    let mut place =
        Memory { anchor, displacement: displacement.cast_signed(), base: None, index: None };
    let (base, index, scale) = match registers.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        // `symbol(%rip)` means the symbol itself. A bare number has no instruction to count from.
        ["%rip"] => return if anchor == Anchor::Image { Ok(place) } else { Err(None) },
        [base] => (base, None, "1"),
        [base, index] => (base, Some(index), "1"),
        [base, index, scale @ ("1" | "2" | "4" | "8")] => (base, Some(index), scale),
        _ => return Err(None),
    };
    if !base.is_empty() {
        place.base = Some(Register::whole(base).ok_or(None)?);
    }
    if let Some(index) = index {
        place.index = Some((Register::whole(index).ok_or(None)?, scale.parse().map_err(|_| None)?));
    }
    Ok(place)
}

/// Adds up terms such as `8+table-4`, of which at most one is an address.
fn sum(expression: &str, symbols: &Symbols<'_>) -> Parsed<(u64, Anchor)> {
    let mut total: u64 = 0;
    let mut anchor: Anchor = Anchor::Absolute;
    let mut rest = expression;
    while !rest.is_empty() {
        let negative = rest.starts_with('-');
        let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest);
        let (text, tail) = unsigned.split_at(unsigned.find(['+', '-']).unwrap_or(unsigned.len()));
        let (value, term_anchor) = term(text, symbols)?;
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

fn term(text: &str, symbols: &Symbols<'_>) -> Parsed<(u64, Anchor)> {
    if text.is_empty() || text.starts_with(|c: char| c.is_ascii_digit()) {
        let (digits, radix) = match text.strip_prefix("0x") {
            Some(hex) => (hex, 16),
            None if text.starts_with('0') => (text, 8),
            None => (text, 10),
        };
        return u64::from_str_radix(digits, radix).map(|n| (n, Anchor::Absolute)).map_err(|_| None);
    }
    let (name, modifier) = text.split_once('@').unwrap_or((text, ""));
    let value = (symbols.value)(name)?;
    match (modifier.to_ascii_lowercase().as_str(), symbols.tls_size) {
        ("", _) => Ok((value, Anchor::Image)),
        ("tpoff", Some(size)) => Ok((value.wrapping_sub(size), Anchor::Absolute)),
        // In an executable, linkers may rewrite the code around `@dtpoff`, and not the note.
        ("dtpoff", _) if symbols.is_library => Ok((value, Anchor::Absolute)),
        _ => Err(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Register::*;

    fn operand(text: &str) -> Operand {
        let value = |name: &str| match name {
            "table" => Ok(0x4000),
            "local" => Ok(8),
            _ => Err(String::new()),
        };
        parse_operand(text, &Symbols { value: &value, tls_size: Some(32), is_library: false })
    }

    fn at(
        anchor: Anchor,
        displacement: i64,
        base: Option<Register>,
        index: Option<(Register, u8)>,
    ) -> Operand {
        Operand::Memory(Memory { anchor, displacement, base, index })
    }

    #[test]
    fn every_name_of_a_register_finds_it() {
        for (register, names) in [
            (Ax, "rax eax ax al"),
            (Si, "rsi esi si sil"),
            (Bp, "rbp ebp bp bpl"),
            (R10, "r10 r10d r10w r10b"),
        ] {
            for name in names.split(' ') {
                assert_eq!(operand(&format!("%{name}")), Operand::Register(register), "{name}");
            }
        }
        assert_eq!(operand("%dh"), Operand::HighByte(Dx));
        assert_eq!(operand("%xmm15"), Operand::Vector(15));
    }

    #[test]
    fn memory_and_constant_forms_resolve() {
        assert_eq!(operand("$-1"), Operand::Constant(u64::MAX));
        assert_eq!(operand("$table+4"), Operand::Address(Address(0x4004)));
        assert_eq!(operand("-20(%rbp)"), at(Anchor::Absolute, -20, Some(Bp), None));
        assert_eq!(operand("(%rax,%r9)"), at(Anchor::Absolute, 0, Some(Ax), Some((R9, 1))));
        assert_eq!(operand("8+table(%rip)"), at(Anchor::Image, 0x4008, None, None));
        assert_eq!(operand("table(,%rdi,4)"), at(Anchor::Image, 0x4000, None, Some((Di, 4))));
        assert_eq!(operand("%fs:local@tpoff+4"), at(Anchor::Thread, -20, None, None));
    }

    #[test]
    fn intel_syntax_reads_as_att_does() {
        for (intel, att) in [
            ("eax", "%eax"),
            ("xmm1", "%xmm1"),
            ("-5", "$-5"),
            ("DWORD PTR -20[rbp]", "-20(%rbp)"),
            ("qword ptr [rbp - 20]", "-20(%rbp)"),
            ("BYTE PTR [rax+r9]", "(%rax,%r9)"),
            ("DWORD PTR [rax+4*r9+8]", "8(%rax,%r9,4)"),
            ("DWORD PTR table[0+rdi*4]", "table(,%rdi,4)"),
            ("DWORD PTR table[rip+8]", "8+table(%rip)"),
            ("DWORD PTR fs:local@tpoff", "%fs:local@tpoff"),
            ("OFFSET FLAT:table", "$table"),
        ] {
            assert!(!matches!(operand(att), Operand::Unreadable(_)), "{att}");
            assert_eq!(operand(intel), operand(att), "{intel}");
        }
    }

    #[test]
    fn what_cannot_be_known_is_unreadable() {
        for text in [
            "",
            "$",
            "%st",
            "%xmm16",
            "8(%rip)",
            "(%eax)",
            "twice(%rip)",
            ".LC0(%rip)",
            "table@GOTPCREL(%rip)",
            "%gs:8",
            "local@dtpoff(%rax)",
        ] {
            assert!(matches!(operand(text), Operand::Unreadable(_)), "{text}");
        }
    }
}
