//! Copies an instruction to another address, so that it does the same there.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind};

/// The maximum size in bytes of the code that [`relocate`] returns.
pub(crate) const MAX_SIZE: u64 = 64;
/// A copy this close to its instruction can still reach its `%rip`-relative operand.
pub(crate) const REACH: u64 = 1 << 30;

/// Builds the decoder's tables, which would otherwise stall the target at its first hit.
pub(crate) fn prepare_decoder() {
    let _ = Decoder::new(64, &[], DecoderOptions::NONE);
}

/// `jmp *0(%rip)`, and the address that it reads.
fn jump(to: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0], &to.to_le_bytes()[..]].concat()
}

/// Returns code to run at `slot` with the same effect as the first instruction of `code` has at
/// `address`. Returns `None` if the instruction cannot be relocated.
pub(crate) fn relocate(code: &[u8], address: u64, slot: u64) -> Option<Vec<u8>> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let instruction = decoder.decode();
    let parts = decoder.get_constant_offsets(&instruction);
    let next = instruction.next_ip();
    if instruction.is_invalid() {
        return None;
    }
    let mut copy = code.get(..instruction.len())?.to_vec();
    if instruction.is_ip_rel_memory_operand() {
        let distance = instruction.ip_rel_memory_address().wrapping_sub(slot + copy.len() as u64);
        let distance = i32::try_from(distance.cast_signed()).ok()?;
        copy[parts.displacement_offset()..][..4].copy_from_slice(&distance.to_le_bytes());
    }
    // A copied call must push the original return address, or exceptions could not unwind.
    Some(match instruction.code() {
        Code::Call_rel32_64 => {
            // push 14(%rip): pushes the return address, which is stored after the jump.
            let push = vec![0xff, 0x35, 14, 0, 0, 0];
            [push, jump(instruction.near_branch64()), next.to_le_bytes().to_vec()].concat()
        }
        Code::Call_rm64 => {
            // Turn `call r/m` into `push r/m` by setting a ModRM bit. No prefix byte is 0xff.
            let opcode = copy.iter().position(|&byte| byte == 0xff)?;
            copy[opcode + 1] |= 0x20;
            let next = next.to_le_bytes();
            // push (%rsp); movl $LOW, 8(%rsp); movl $HIGH, 12(%rsp); ret
            let low = [0xc7, 0x44, 0x24, 8];
            let high = [0xc7, 0x44, 0x24, 12];
            [&copy, &[0xff, 0x34, 0x24][..], &low, &next[..4], &high, &next[4..], &[0xc3]].concat()
        }
        _ if instruction.mnemonic() == Mnemonic::Call => return None,
        _ if instruction.op0_kind() == OpKind::NearBranch64 => {
            // If taken, the copied branch skips the jump back and lands on a jump to its target.
            let back = jump(next);
            let distance = &mut copy[parts.immediate_offset()..][..parts.immediate_size()];
            distance.fill(0);
            *distance.first_mut()? = back.len() as u8;
            [copy, back, jump(instruction.near_branch64())].concat()
        }
        _ => [copy, jump(next)].concat(),
    })
}
