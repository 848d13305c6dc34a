//! Scans a file's code for nops, branches and references to data.

use super::instruction::{Condition, Instruction, LENGTH, decode};
use crate::arch::branch::{Branch, DirectBranch};

pub(in crate::arch) const NOP: [u8; 4] = 0xd503_201f_u32.to_le_bytes();

fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    (0..).zip(words).map(move |(at, word)| decode(word, address.wrapping_add(at * LENGTH)))
}

/// Finds data addresses that the code builds in two steps: `adrp`, then an offset from its result.
pub(in crate::arch) fn data_references(code: &[u8], address: u64) -> Vec<u64> {
    let mut values: [Option<u64>; 32] = [None; 32];
    let mut references: Vec<u64> = Vec::new();
    for instruction in instructions(code, address) {
        match instruction {
            Instruction::Set { register, value } => values[register as usize] = Some(value),
            Instruction::Offset { base, offset } => {
                references.extend(values[base as usize].map(|it| it.wrapping_add(offset)));
            }
            _ => {}
        }
    }
    references
}

pub(in crate::arch) fn branch_targets(code: &[u8], address: u64, is_call: bool) -> Vec<u64> {
    let targets = instructions(code, address).filter_map(|instruction| match instruction {
        Instruction::Call { target } if is_call => Some(target),
        Instruction::Branch { target, condition: Condition::Always } if !is_call => Some(target),
        _ => None,
    });
    targets.collect()
}

pub(in crate::arch) fn branches(code: &[u8], address: u64) -> Vec<DirectBranch> {
    let branches = (1..).zip(instructions(code, address)).filter_map(|(count, instruction)| {
        let (kind, target) = match instruction {
            Instruction::Call { target } => (Branch::Call, target),
            Instruction::Branch { target, condition: Condition::Always } => (Branch::Jump, target),
            Instruction::Branch { target, .. } => (Branch::Conditional, target),
            _ => return None,
        };
        Some(DirectBranch { kind, next: address.wrapping_add(count * LENGTH), target })
    });
    branches.collect()
}
