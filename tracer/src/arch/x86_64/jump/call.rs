//! Finds a call that comes just after a marker and can be redirected to the trampoline.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess,
    Register as Named,
};

use crate::arch::operand::{Operand, Register};
use crate::arch::x86_64::register::named::SP;

/// The length of a `call rel32` with no prefix.
const LENGTH: usize = 5;

/// Finds a direct call that starts within the first 5 bytes of `code`, which lies at `address`.
/// Returns it only if the marker's `operands` are still intact on entry to the callee.
pub(super) fn find(code: &[u8], address: u64, operands: &[&Operand]) -> Option<Instruction> {
    // Refuse an operand in the red zone, since the call's return address could overwrite it.
    let is_in_red_zone = |operand: &&Operand| matches!(operand, Operand::Memory(it) if it.base == Some(SP) && it.displacement < 0);
    if operands.iter().any(is_in_red_zone) {
        return None;
    }
    let all = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    // Look only 5 bytes ahead. If the call is further away, a jump fits before it.
    let mut near = all.take_while(|it| it.ip() < address + LENGTH as u64);
    let call = near.find(|it| !keeps(it, operands))?;
    can_redirect(&call).then_some(call)
}

pub(super) fn can_redirect(instruction: &Instruction) -> bool {
    instruction.code() == Code::Call_rel32_64 && instruction.len() == LENGTH
}

pub(super) const PUSHED: i32 = 8;

/// Whether the instruction is certain to fall through and to leave all `operands` unchanged.
pub(super) fn keeps(instruction: &Instruction, operands: &[&Operand]) -> bool {
    use iced_x86::Mnemonic::*;
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    // Allow only instructions that typically set up or test arguments.
    let is_plain = instruction.flow_control() == FlowControl::Next
        && matches!(
            instruction.mnemonic(),
            Nop | Mov
                | Movzx
                | Movsx
                | Movsxd
                | Lea
                | Xor
                | Add
                | Sub
                | Inc
                | Dec
                | And
                | Or
                | Shl
                | Shr
                | Sar
                | Imul
                | Cmp
                | Test
                | Pxor
                | Movaps
                | Movapd
        );
    let only_reads_stack = info
        .used_memory()
        .iter()
        .all(|it| it.base() == Named::RSP && it.access() == OpAccess::Read);
    let mut written = info.used_registers().iter().filter(|it| it.access() != OpAccess::Read);
    is_plain
        && only_reads_stack
        && !written.any(|it| operands.iter().any(|operand| reads(operand, it.register())))
}

fn reads(operand: &Operand, written: Named) -> bool {
    use Named::*;
    const BY_NUMBER: [Named; 16] =
        [RAX, RBX, RCX, RDX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
    let is_it = |register: Register| BY_NUMBER[usize::from(register.0)] == written.full_register();
    match *operand {
        Operand::Register(register) | Operand::HighByte(register) => is_it(register),
        Operand::Vector(number) => {
            written.is_vector_register() && written.number() == usize::from(number)
        }
        Operand::Memory(ref memory) => {
            memory.base.is_some_and(is_it) || memory.index.is_some_and(|it| is_it(it.register))
        }
        Operand::Constant(_) | Operand::Address(_) | Operand::Unreadable(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::register::named::{AX, DI};

    #[test]
    fn a_call_is_taken_only_if_nothing_before_it_changes_an_argument_or_can_fault() {
        let call_after = |code: &[u8], register| {
            let code = [code, &[0xe8, 0, 0, 0, 0]].concat();
            find(&code, 100, &[&Operand::Register(register)]).map(|it| it.ip())
        };
        assert_eq!(call_after(&[], DI), Some(100));
        // mov %eax, %edi
        assert_eq!(call_after(&[0x89, 0xc7], AX), Some(102));
        assert_eq!(call_after(&[0x89, 0xc7], DI), None);
        // mov (%rbx), %edi
        assert_eq!(call_after(&[0x8b, 0x3b], AX), None);
        // jne
        assert_eq!(call_after(&[0x75, 0x10], AX), None);
    }
}
