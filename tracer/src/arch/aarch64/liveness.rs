//! Proves that x16 and x17 are dead at an address, so that a trampoline may use them.
//!
//! A store needs its address in a register, so a trampoline with no free register could save
//! registers only on the program's stack. The procedure call standard (AAPCS64) lets a linker's
//! veneer overwrite x16 and x17 at any call. So both are dead at a `bl`, a `ret` or a branch to
//! another section. They are also dead wherever every path reaches such an instruction without
//! using them. That is the usual case, because compilers allocate these two registers last.

use foldhash::HashSet;

use super::instruction::{Condition, Instruction, LENGTH, decode};

/// The intra-procedure-call scratch registers, x16 and x17.
pub(super) const IP0: u32 = 16;
pub(super) const IP1: u32 = 17;

pub(super) const IN_USE: &str = "x16 or x17, which a trampoline needs, may be in use there";
const INDIRECT: &str = "an indirect branch follows, so x16 or x17 may be in use there";
/// The most instructions to follow from one address. This bounds the analysis time per site.
const MAX_INSTRUCTIONS: usize = 4096;

/// The bit positions of an instruction's register fields.
const RD: u32 = 0;
const RN: u32 = 5;
const RA: u32 = 10;
const RM: u32 = 16;
const EVERY_FIELD: &[u32] = &[RD, RN, RA, RM];

/// For each class of instruction: a mask, the value under that mask, and the fields that can name a
/// general register. The first match wins. If none matches, we assume that every field names one.
const CLASSES: [(u32, u32, &[u32]); 20] = [
    (0x1f00_0000, 0x1000_0000, &[RD]),         // adr, adrp
    (0x1f80_0000, 0x1280_0000, &[RD]),         // movz, movn, movk
    (0x1f80_0000, 0x1380_0000, &[RD, RN, RM]), // extr
    (0x1c00_0000, 0x1000_0000, &[RD, RN]),     // other arithmetic with an immediate
    (0x7c00_0000, 0x1400_0000, &[]),           // b, bl
    (0xff00_0000, 0x5400_0000, &[]),           // b.cond
    (0x7c00_0000, 0x3400_0000, &[RD]),         // cbz, tbz
    (0xff00_0000, 0xd400_0000, &[]),           // svc, brk
    (0xffc0_0000, 0xd500_0000, &[RD]),         // hints, barriers, mrs, msr
    (0x3f00_0000, 0x1c00_0000, &[]),           // a vector load of a literal
    (0x3f00_0000, 0x1800_0000, &[RD]),         // a load of a literal
    (0x3f00_0000, 0x3d00_0000, &[RN]),         // a vector load or store with an unsigned offset
    (0x3f00_0000, 0x3900_0000, &[RD, RN]),     // a load or store with an unsigned offset
    (0x3f20_0000, 0x3c00_0000, &[RN]),         // a vector load or store with a signed offset
    (0x3f20_0000, 0x3800_0000, &[RD, RN]),     // a load or store with a signed offset
    (0x3e00_0000, 0x2c00_0000, &[RN]),         // a vector ldp or stp
    (0x3e00_0000, 0x2800_0000, &[RD, RN, RA]), // ldp, stp
    (0x1f00_0000, 0x1b00_0000, EVERY_FIELD),   // madd, msub
    (0x0e00_0000, 0x0a00_0000, &[RD, RN, RM]), // other arithmetic on registers
    (0x0e00_0000, 0x0e00_0000, &[RD, RN]),     // floating point and SIMD
];

/// The masks and values of instructions that can use x16 or x17 without naming it.
const IMPLICIT: [(u32, u32); 5] = [
    (0xffff_ff3f, 0xd503_211f), // pacia1716, autia1716, and those with key B
    (0xffff_cbff, 0xdac1_8bfe), // pacia171615, autia171615, and those with key B
    (0xffff_ffff, 0xd503_251f), // chkfeat
    (0xffff_bc00, 0xf83f_9000), // ld64b and st64b, which take eight registers in a row
    (0xffe0_ec00, 0xf820_a000), // st64bv, st64bv0
];

/// Whether the instruction may read or write x16 or x17. If unsure, it returns true.
pub(super) fn may_use(word: u32) -> bool {
    let class = CLASSES.iter().find(|&&(mask, value, _)| word & mask == value);
    let fields = class.map_or(EVERY_FIELD, |&(_, _, fields)| fields);
    fields.iter().any(|first| matches!(word >> first & 31, IP0 | IP1))
        || IMPLICIT.iter().any(|&(mask, value)| word & mask == value)
}

/// Whether the instruction is `ret`, `retaa` or `retab`.
fn is_return(word: u32) -> bool {
    word & 0xffff_fc1f == 0xd65f_0000 || word & 0xffff_fbff == 0xd65f_0bff
}

/// Whether `word` is a branch. This excludes system instructions, which share the encoding group.
fn is_branch(word: u32) -> bool {
    word & 0x1c00_0000 == 0x1400_0000 && word & 0xfe00_0000 != 0xd400_0000
}

/// Checks that x16 and x17 are dead just before the instruction at `pc`. `section` is the
/// surrounding code, which begins at `start`. The error says why the registers may be live.
pub(super) fn check(section: &[u8], start: u64, pc: u64) -> Result<(), &'static str> {
    let word_at = |address: u64| {
        let rest = section.get(usize::try_from(address.checked_sub(start)?).ok()?..)?;
        rest.first_chunk().copied().map(u32::from_le_bytes)
    };
    let mut seen: HashSet<u64> = HashSet::default();
    let mut to_visit: Vec<u64> = vec![pc];
    while let Some(address) = to_visit.pop() {
        if !seen.insert(address) {
            continue;
        }
        let word = word_at(address).ok_or(IN_USE)?;
        if may_use(word) || seen.len() > MAX_INSTRUCTIONS {
            return Err(IN_USE);
        }
        let next = address.wrapping_add(LENGTH);
        match decode(word, address) {
            Instruction::Call { .. } => {}
            Instruction::Branch { target, condition: Condition::Always } => {
                if word_at(target).is_some() {
                    to_visit.push(target);
                }
            }
            Instruction::Branch { target, .. } => to_visit.extend([target, next]),
            // A `blr` may be a TLS descriptor call, which preserves x16 and x17, so look past it.
            Instruction::CallRegister { .. } | Instruction::CallSigned => to_visit.push(next),
            _ if is_return(word) => {}
            _ if is_branch(word) => return Err(INDIRECT),
            _ => to_visit.push(next),
        }
    }
    Ok(())
}

/// The expected encodings were produced by the GNU assembler.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_use_is_found() {
        for (text, word) in [
            ("movk x16, 1", 0xf280_0030),
            ("add x0, x17, 1", 0x9100_0620),
            ("extr x0, x1, x16, 3", 0x93d0_0c20),
            ("cbz w17, .", 0x3400_0011),
            ("msr tpidr_el0, x16", 0xd51b_d050),
            ("ldr q0, [x16]", 0x3dc0_0200),
            ("ldr x0, [x1, x17]", 0xf871_6820),
            ("stp x0, x16, [sp]", 0xa900_43e0),
            ("stxr w17, x0, [x1]", 0xc811_7c20),
            ("madd x0, x1, x2, x16", 0x9b02_4020),
            ("fmov d0, x17", 0x9e67_0220),
            ("whilelo p0.b, x0, x16", 0x2530_1c00),
            ("blr x16", 0xd63f_0200),
            ("autib1716", 0xd503_21df),
            ("st64b x10, [x0]", 0xf83f_900a),
        ] {
            assert!(may_use(word), "{text}");
        }
    }

    #[test]
    fn an_immediate_or_a_vector_register_is_no_use() {
        for (text, word) in [
            ("mov x0, 16", 0xd280_0200),
            ("add x0, x0, 16", 0x9100_4000),
            ("ldr x0, [sp, 128]", 0xf940_43e0),
            ("stp q16, q17, [sp]", 0xad00_47f0),
            ("b .+64", 0x1400_0010),
            ("lsl x0, x0, 48", 0xd350_3c00),
            ("paciasp", 0xd503_233f),
        ] {
            assert!(!may_use(word), "{text}");
        }
    }

    #[test]
    fn every_path_is_followed_to_a_call_or_a_return() {
        const USE: u32 = 0xaa10_03e0; // mov x0, x16
        const RET: u32 = 0xd65f_03c0;
        const NOP: u32 = 0xd503_201f;
        const SKIP_IF_ZERO: u32 = 0xb400_0040; // cbz x0, .+8
        for (text, words, expected) in [
            ("a return", &[NOP, RET, USE][..], Ok(())),
            ("a signed return", &[0xd65f_0bff, USE], Ok(())),
            ("a call", &[0x9400_0001, USE], Ok(())),
            ("a tail call to the PLT", &[0x17ff_ff00, USE], Ok(())),
            ("an endless loop", &[NOP, 0x17ff_ffff, USE], Ok(())),
            ("a taken branch", &[SKIP_IF_ZERO, RET, USE, RET], Err(IN_USE)),
            ("a branch that is not taken", &[SKIP_IF_ZERO, USE, RET], Err(IN_USE)),
            ("a call through a register", &[0xd63f_0020, USE, RET], Err(IN_USE)),
            ("a system call", &[0xd400_0001, USE, RET], Err(IN_USE)),
            ("the section's end", &[NOP], Err(IN_USE)),
            ("a jump table", &[0xd61f_0020, RET], Err(INDIRECT)),
        ] {
            let code: Vec<u8> = words.iter().copied().flat_map(u32::to_le_bytes).collect();
            assert_eq!(check(&code, 0x5000, 0x5000), expected, "{text}");
        }
    }
}
