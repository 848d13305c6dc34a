//! Decodes PC-relative aarch64 instructions, and the few others that we need to recognize.

/// The length of every instruction in bytes. Instructions are always little-endian.
pub(super) const LENGTH: u64 = 4;

/// The condition under which a branch is taken. Register number 31 is the zero register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Always,
    /// `b.cond`, with its 4-bit condition code.
    Flags(u32),
    /// `cbz`, `cbnz`, `tbz` or `tbnz`, which test whether the `mask` bits of `register` are zero.
    Bits {
        register: u32,
        mask: u64,
        if_zero: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    Branch {
        target: u64,
        condition: Condition,
    },
    Call {
        target: u64,
    },
    /// `blr`.
    CallRegister {
        register: u32,
    },
    /// `blraa` and its variants, which check a signed pointer.
    CallSigned,
    /// `adr`, `adrp` or `movz`, each of which sets a register to a known value.
    Set {
        register: u32,
        value: u64,
    },
    LoadLiteral {
        address: u64,
    },
    /// An `add`, a load or a store with an immediate offset.
    Offset {
        base: u32,
        offset: u64,
    },
    Other,
}

pub(super) fn field(word: u32, first: u32, count: u32) -> u32 {
    word >> first & ((1 << count) - 1)
}

pub(super) fn signed_field(word: u32, first: u32, count: u32) -> i64 {
    ((word << (32 - first - count)).cast_signed() >> (32 - count)).into()
}

pub(super) fn decode(word: u32, address: u64) -> Instruction {
    let is = |mask: u32, value: u32| word & mask == value;
    let target =
        |first: u32, count: u32| address.wrapping_add_signed(4 * signed_field(word, first, count));
    let register = field(word, 0, 5);
    let base = field(word, 5, 5);
    let is_64_bit = word >> 31 == 1;
    let bits = |mask: u64| Condition::Bits { register, mask, if_zero: field(word, 24, 1) == 0 };
    if is(0xfc00_0000, 0x1400_0000) {
        Instruction::Branch { target: target(0, 26), condition: Condition::Always }
    } else if is(0xfc00_0000, 0x9400_0000) {
        Instruction::Call { target: target(0, 26) }
    } else if is(0xff00_0000, 0x5400_0000) {
        Instruction::Branch {
            target: target(5, 19),
            condition: Condition::Flags(field(word, 0, 4)),
        }
    } else if is(0x7e00_0000, 0x3400_0000) {
        let mask = if is_64_bit { u64::MAX } else { u32::MAX.into() };
        Instruction::Branch { target: target(5, 19), condition: bits(mask) }
    } else if is(0x7e00_0000, 0x3600_0000) {
        let bit = field(word, 31, 1) << 5 | field(word, 19, 5);
        Instruction::Branch { target: target(5, 14), condition: bits(1 << bit) }
    } else if is(0xffff_fc1f, 0xd63f_0000) {
        Instruction::CallRegister { register: base }
    } else if is(0xfeff_f800, 0xd63f_0800) {
        Instruction::CallSigned
    } else if is(0x1f00_0000, 0x1000_0000) {
        let distance = signed_field(word, 5, 19) << 2 | i64::from(field(word, 29, 2));
        let is_page = word >> 31 == 1;
        let value = if is_page {
            (address & !0xfff).wrapping_add_signed(distance << 12)
        } else {
            address.wrapping_add_signed(distance)
        };
        Instruction::Set { register, value }
    } else if is(0x7f80_0000, 0x5280_0000) && (is_64_bit || field(word, 22, 1) == 0) {
        let value = u64::from(field(word, 5, 16)) << (16 * field(word, 21, 2));
        Instruction::Set { register, value }
    } else if is(0x3b00_0000, 0x1800_0000) {
        Instruction::LoadLiteral { address: target(5, 19) }
    } else if is(0xffc0_0000, 0x9100_0000) {
        Instruction::Offset { base, offset: field(word, 10, 12).into() }
    } else if is(0x3b00_0000, 0x3900_0000) {
        let is_128_bit = is(0x0480_0000, 0x0480_0000);
        let shift = if is_128_bit { 4 } else { field(word, 30, 2) };
        Instruction::Offset { base, offset: u64::from(field(word, 10, 12)) << shift }
    } else {
        Instruction::Other
    }
}

/// Returns the direct branch `word`, retargeted to `count` instructions ahead.
#[cfg(any(test, all(traceable, target_arch = "aarch64")))]
pub(super) fn with_distance(word: u32, count: u32) -> u32 {
    let (first, width) = if word & 0xfc00_0000 == 0x1400_0000 {
        (0, 26)
    } else if word & 0x7e00_0000 == 0x3600_0000 {
        (5, 14)
    } else {
        (5, 19)
    };
    word & !(((1 << width) - 1) << first) | count << first
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    /// The expected encodings were produced by the GNU assembler.
    #[test]
    fn each_kind_decodes() {
        let branch = |target, condition| Branch { target, condition };
        let bits = |register, mask, if_zero| Condition::Bits { register, mask, if_zero };
        for (text, word, expected) in [
            ("b .-8", 0x17ff_fffe, branch(0x5000, Condition::Always)),
            ("bl .+16", 0x9400_0004, Call { target: 0x5018 }),
            ("b.le .-4", 0x54ff_ffed, branch(0x5004, Condition::Flags(13))),
            ("cbz w3, .+8", 0x3400_0043, branch(0x5010, bits(3, 0xffff_ffff, true))),
            ("cbnz x3, .+8", 0xb500_0043, branch(0x5010, bits(3, u64::MAX, false))),
            ("tbnz x1, 63, .-8", 0xb7ff_ffc1, branch(0x5000, bits(1, 1 << 63, false))),
            ("blr x7", 0xd63f_00e0, CallRegister { register: 7 }),
            ("blraa x7, x1", 0xd73f_08e1, CallSigned),
            ("adr x2, .-3", 0x30ff_ffe2, Set { register: 2, value: 0x5005 }),
            ("adrp x2, .+0x3000", 0xf000_0002, Set { register: 2, value: 0x8000 }),
            ("mov x8, 221", 0xd280_1ba8, Set { register: 8, value: 221 }),
            ("ldr q0, .+8", 0x9c00_0040, LoadLiteral { address: 0x5010 }),
            ("add x0, x1, 24", 0x9100_6020, Offset { base: 1, offset: 24 }),
            ("ldr w0, [x1, 24]", 0xb940_1820, Offset { base: 1, offset: 24 }),
            ("ldr q0, [x1, 32]", 0x3dc0_0820, Offset { base: 1, offset: 32 }),
            ("ret", 0xd65f_03c0, Other),
        ] {
            assert_eq!(decode(word, 0x5008), expected, "{text}");
            if let Branch { condition, .. } = expected {
                assert_eq!(decode(with_distance(word, 2), 0), branch(8, condition), "{text}");
            }
        }
    }
}
