//! Relocates an instruction: rewrites it to have the same effect at another address.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind};

pub(crate) const MAX_SIZE: u64 = 64;
/// How far an instruction may move. It leaves half of a `%rip`-relative operand's 2 GiB range for
/// the operand's own distance.
pub(crate) const REACH: u64 = 1 << 30;

/// Builds the decoder's tables now, so that doing so does not stall the target's first hit.
pub(crate) fn prepare_decoder() {
    let _ = Decoder::new(64, &[], DecoderOptions::NONE);
}

/// Encodes an absolute jump: `jmp *0(%rip)`, followed by the target address.
fn jump(to: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0], &to.to_le_bytes()[..]].concat()
}

/// Relocates the first instruction of `code` from `address` to `slot`. Returns code with the same
/// effect, or `None` if the instruction cannot be relocated.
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
            // Turn the `call` into a `push` of its target. No prefix is 0xff, so that is the
            // opcode.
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
            // If taken, the copied branch skips `back` and lands on a jump to the original target.
            let back = jump(next);
            let distance = &mut copy[parts.immediate_offset()..][..parts.immediate_size()];
            distance.fill(0);
            *distance.first_mut()? = back.len() as u8;
            [copy, back, jump(instruction.near_branch64())].concat()
        }
        _ => [copy, jump(next)].concat(),
    })
}
