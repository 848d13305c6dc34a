//! Parses x86-64 operands in AT&T syntax, and resolves their symbols.

use super::intel;
use super::register;
use crate::arch::operand::{Anchor, Index, IndexWidth, Memory, Operand, Parsed, Symbols, sum};
use crate::units::Address;

pub(in crate::arch) fn parse(text: &str, symbols: &Symbols<'_>) -> Parsed<Operand> {
    read(&intel::to_att(text), symbols)
}

pub(in crate::arch) fn suits_stock_perf(text: &str, operand: &Operand) -> bool {
    match operand {
        // perf cannot parse Intel syntax, which has no `%`.
        _ if !text.contains('%') => false,
        Operand::Register(_) => true,
        Operand::Memory(memory) => {
            let offset = text.split('(').next().unwrap_or_default();
            let is_plain = offset.is_empty() || offset.parse::<i64>().is_ok();
            is_plain && memory.base.is_some() && memory.index.is_none()
        }
        _ => false,
    }
}

fn read(text: &str, symbols: &Symbols<'_>) -> Parsed<Operand> {
    if let Some(expression) = text.strip_prefix('$').filter(|expression| !expression.is_empty()) {
        return Ok(match sum(expression, |term| symbol(term, symbols))? {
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
        register::find(|whole| {
            whole.strip_suffix('x').is_some_and(|letter| name.strip_suffix('h') == Some(letter))
        })
    };
    let general = register::whole(text).or_else(|| register::low(name)).map(Operand::Register);
    general.or_else(|| high().map(Operand::HighByte)).or_else(vector).ok_or(None)
}

fn memory(text: &str, symbols: &Symbols<'_>) -> Parsed<Memory> {
    let split = text.strip_suffix(')').and_then(|text| text.rsplit_once('('));
    let (expression, registers) =
        split.filter(|(_, inside)| inside.contains('%')).unwrap_or((text, ""));
    if expression.is_empty() && registers.is_empty() {
        return Err(None);
    }
    let (displacement, anchor) = sum(expression, |term| symbol(term, symbols))?;
    let mut place =
        Memory { anchor, displacement: displacement.cast_signed(), base: None, index: None };
    let (base, index, scale) = match registers.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        // `symbol(%rip)` is the symbol's address. `8(%rip)` has no instruction to count from.
        ["%rip"] => return if anchor == Anchor::Image { Ok(place) } else { Err(None) },
        [base] => (base, None, "1"),
        [base, index] => (base, Some(index), "1"),
        [base, index, scale @ ("1" | "2" | "4" | "8")] => (base, Some(index), scale),
        _ => return Err(None),
    };
    if !base.is_empty() {
        place.base = Some(register::whole(base).ok_or(None)?);
    }
    if let Some(index) = index {
        let register = register::whole(index).ok_or(None)?;
        let scale = scale.parse().map_err(|_| None)?;
        place.index = Some(Index { register, width: IndexWidth::Whole, scale });
    }
    Ok(place)
}

fn symbol(text: &str, symbols: &Symbols<'_>) -> Parsed<(u64, Anchor)> {
    let (name, modifier) = text.split_once('@').unwrap_or((text, ""));
    let value = (symbols.value)(name)?;
    match (modifier.to_ascii_lowercase().as_str(), symbols.tls_size) {
        ("", _) => Ok((value, Anchor::Image)),
        ("tpoff", Some(size)) => Ok((value.wrapping_sub(size), Anchor::Absolute)),
        // Accept `@dtpoff` only in a library. In an executable the linker may relax the TLS access
        // without updating the note.
        ("dtpoff", _) if symbols.is_library => Ok((value, Anchor::Absolute)),
        _ => Err(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::operand::Register;

    const AX: Register = Register(0);
    const DX: Register = Register(3);
    const SI: Register = Register(4);
    const DI: Register = Register(5);
    const BP: Register = Register(6);
    const R9: Register = Register(9);
    const R10: Register = Register(10);

    fn operand(text: &str) -> Operand {
        let value = |name: &str| match name {
            "table" => Ok(0x4000),
            "local" => Ok(8),
            _ => Err(String::new()),
        };
        let symbols = Symbols { value: &value, tls_size: Some(32), is_library: false };
        parse(text, &symbols).unwrap_or(Operand::Unreadable(String::new()))
    }

    fn at(
        anchor: Anchor,
        displacement: i64,
        base: Option<Register>,
        index: Option<(Register, u8)>,
    ) -> Operand {
        let index =
            index.map(|(register, scale)| Index { register, width: IndexWidth::Whole, scale });
        Operand::Memory(Memory { anchor, displacement, base, index })
    }

    #[test]
    fn every_name_of_a_register_finds_it() {
        for (register, names) in [
            (AX, "rax eax ax al"),
            (SI, "rsi esi si sil"),
            (BP, "rbp ebp bp bpl"),
            (R10, "r10 r10d r10w r10b"),
        ] {
            for name in names.split(' ') {
                assert_eq!(operand(&format!("%{name}")), Operand::Register(register), "{name}");
            }
        }
        assert_eq!(operand("%dh"), Operand::HighByte(DX));
        assert_eq!(operand("%xmm15"), Operand::Vector(15));
    }

    #[test]
    fn memory_and_constant_forms_resolve() {
        assert_eq!(operand("$-1"), Operand::Constant(u64::MAX));
        assert_eq!(operand("$table+4"), Operand::Address(Address(0x4004)));
        assert_eq!(operand("-20(%rbp)"), at(Anchor::Absolute, -20, Some(BP), None));
        assert_eq!(operand("(%rax,%r9)"), at(Anchor::Absolute, 0, Some(AX), Some((R9, 1))));
        assert_eq!(operand("8+table(%rip)"), at(Anchor::Image, 0x4008, None, None));
        assert_eq!(operand("table(,%rdi,4)"), at(Anchor::Image, 0x4000, None, Some((DI, 4))));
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
