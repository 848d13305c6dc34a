//! Relocates an instruction: rewrites it to have the same effect at another address.

use super::code::{Emulated, first_word};
use super::instruction::{Instruction, LENGTH, decode};
use super::liveness::IP0;

pub(crate) const MAX_SIZE: u64 = 32;
/// How far a copy may be from the original instruction, so that a `b` can still branch back.
pub(crate) const REACH: u64 = 127 << 20;

/// Does nothing, since the aarch64 decoder has no tables to build.
pub(crate) fn prepare_decoder() {}

pub(super) fn branch(from: u64, to: u64) -> Option<u32> {
    let words = to.wrapping_sub(from).cast_signed() >> 2;
    (-1 << 25..1 << 25).contains(&words).then_some(0x1400_0000 | words as u32 & 0x03ff_ffff)
}

/// Relocates the first instruction of `code` from `address` to `slot`. Returns code with the same
/// effect, or `None` if the instruction cannot be relocated.
pub(crate) fn relocate(code: &[u8], address: u64, slot: u64) -> Option<Vec<u8>> {
    if Emulated::of(code).is_some() {
        return None;
    }
    let word = first_word(code)?;
    let (mut words, literal) = match decode(word, address) {
        // Refuse: a copied call would set the link register to an address in the copy.
        Instruction::CallSigned => return None,
        Instruction::LoadLiteral { address } => (load_literal(word), Some(address)),
        _ => (vec![word], None),
    };
    words.push(branch(slot + LENGTH * words.len() as u64, address + LENGTH)?);
    let mut copy: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    if let Some(address) = literal {
        copy.resize(MAX_SIZE as usize - 8, 0);
        copy.extend(address.to_le_bytes());
    }
    Some(copy)
}

/// Rewrites a literal load to take its address from the copy's last 8 bytes. A vector load clobbers
/// x16. That is safe, as we copy only at function entries and return addresses, where x16 is dead.
fn load_literal(word: u32) -> Vec<u32> {
    let target = word & 31;
    let is_vector = word >> 26 & 1 == 1;
    let load: u32 = match (is_vector, word >> 30) {
        (false, _) if target == 31 => return Vec::new(), // a load of the zero register
        (false, 0) => 0xb940_0000,                       // ldr wN
        (false, 1) => 0xf940_0000,                       // ldr xN
        (false, 2) => 0xb980_0000,                       // ldrsw
        (false, _) => return Vec::new(),                 // prfm
        (true, 0) => 0xbd40_0000,                        // ldr sN
        (true, 1) => 0xfd40_0000,                        // ldr dN
        (true, _) => 0x3dc0_0000,                        // ldr qN
    };
    let base: u32 = if is_vector { IP0 } else { target };
    let words_to_address = (MAX_SIZE as u32 - 8) / 4;
    let load_address: u32 = 0x5800_0000 | words_to_address << 5 | base;
    vec![load_address, load | base << 5 | target]
}
