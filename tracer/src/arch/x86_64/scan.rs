//! Scans a file's code for nops, branches and references to data.

use iced_x86::{Decoder, DecoderOptions, FlowControl, OpKind};

use crate::arch::branch::{Branch, DirectBranch};

pub(super) const SHORT_NOP: [u8; 1] = [0x90];
const LONG_NOP: [u8; 10] = [0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
pub(in crate::arch) const NOPS: &[&[u8]] =
    &[&SHORT_NOP, &[0x66, 0x90], &[0x0f, 0x1f, 0x44, 0, 0], &LONG_NOP];

pub(in crate::arch) fn has_long_nop(site: &[u8]) -> bool {
    site.strip_prefix(&SHORT_NOP).is_some_and(|next| next.starts_with(&LONG_NOP))
}

pub(in crate::arch) fn next_boundary(code: &[u8], address: u64, wanted: u64) -> u64 {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    while decoder.ip() < wanted && decoder.can_decode() {
        let _ = decoder.decode();
    }
    decoder.ip()
}

pub(in crate::arch) fn data_references(code: &[u8], address: u64) -> Vec<u64> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let references = decoder.into_iter().flat_map(|instruction| {
        let immediate = instruction.try_immediate(1).ok();
        immediate.into_iter().chain([instruction.memory_displacement64()])
    });
    references.collect()
}

/// Whether `code` stores `rsp` and takes an address inside itself, as `__builtin_setjmp` does.
#[cfg(traceable)]
pub(in crate::arch) fn has_builtin_setjmp(code: &[u8], address: u64) -> bool {
    use iced_x86::{Code, Instruction, Register};

    let instructions = || Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    let stores_stack_pointer = |it: Instruction| {
        it.code() == Code::Mov_rm64_r64
            && it.op0_kind() == OpKind::Memory
            && it.op1_register() == Register::RSP
    };
    let takes_label = |it: Instruction| {
        let value = match it.code() {
            Code::Lea_r64_m if it.is_ip_rel_memory_operand() => it.ip_rel_memory_address(),
            Code::Mov_rm64_imm32 | Code::Mov_r32_imm32 => it.immediate(1),
            _ => return false,
        };
        (1..code.len() as u64).contains(&value.wrapping_sub(address))
    };
    instructions().any(stores_stack_pointer) && instructions().any(takes_label)
}

/// The target of each apparent `call rel32`, or of each apparent `jmp rel32` if not `is_call`.
pub(in crate::arch) fn branch_targets(code: &[u8], address: u64, is_call: bool) -> Vec<u64> {
    let wanted: u8 = if is_call { 0xe8 } else { 0xe9 };
    let target = |(at, &[opcode, distance @ ..]): (u64, &[u8; 5])| {
        let next = address.wrapping_add(at + 5);
        (opcode == wanted).then(|| next.wrapping_add_signed(i32::from_le_bytes(distance).into()))
    };
    (0..).zip(code.array_windows()).filter_map(target).collect()
}

pub(in crate::arch) fn branches(code: &[u8], address: u64) -> Vec<DirectBranch> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let direct = decoder.into_iter().filter(|it| it.op0_kind() == OpKind::NearBranch64);
    let branches = direct.map(|instruction| {
        let kind = match instruction.flow_control() {
            FlowControl::Call => Branch::Call,
            FlowControl::UnconditionalBranch => Branch::Jump,
            _ => Branch::Conditional,
        };
        DirectBranch { kind, next: instruction.next_ip(), target: instruction.near_branch_target() }
    });
    branches.collect()
}
