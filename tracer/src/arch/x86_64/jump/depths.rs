//! Checks a function's unwind table against its code, so that its stack depths can be relied on.

use gimli::X86_64;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::arch::unwind_tables::{Depth, Depths};

/// The stack depth when only the return address is on the stack.
pub(super) const EMPTY: Depth = Depth::Register(X86_64::RSP, 8);

/// Whether the unwind table's `depths` match every change of `rsp` in `code`. They do not if the
/// function switches stacks or pops its return address, or if the table omits the epilogue.
pub(super) fn are_exact(depths: &Depths, code: impl Iterator<Item = Instruction>) -> bool {
    // A function with a frame pointer may set `rsp` freely, if it later restores it from `rbp`.
    let (mut sets_freely, mut recovers) = (false, false);
    for instruction in code {
        let (before, after) = (depths.at(instruction.ip()), depths.at(instruction.next_ip()));
        let is_exact = match (instruction.flow_control(), before) {
            (FlowControl::Return, _) => before == EMPTY && instruction.op_count() == 0,
            (FlowControl::Next, Depth::Register(X86_64::RSP, depth)) => growth(&instruction)
                .is_some_and(|growth| {
                    let expected = Depth::Register(X86_64::RSP, depth.saturating_add(growth));
                    depth >= 8 && (growth == 0 || after == expected)
                }),
            (FlowControl::Next, Depth::Register(X86_64::RBP, _)) => {
                let is_leave = instruction.mnemonic() == Mnemonic::Leave;
                if growth(&instruction).is_none() {
                    let sources = [instruction.op1_register(), instruction.memory_base()];
                    let is_load = instruction.mnemonic() == Mnemonic::Mov
                        && instruction.op1_kind() == OpKind::Memory;
                    sets_freely = true;
                    recovers |= is_leave || (sources.contains(&Register::RBP) && !is_load);
                }
                let loads_frame_pointer = instruction.op0_register() == Register::RBP
                    && matches!(instruction.mnemonic(), Mnemonic::Pop | Mnemonic::Mov);
                after != before || !(is_leave || loads_frame_pointer)
            }
            // We cannot check other CFA rules. Reject only a `mov` to `rsp`: it may switch stacks.
            _ => instruction.mnemonic() != Mnemonic::Mov || growth(&instruction).is_some(),
        };
        if !is_exact {
            return false;
        }
    }
    recovers || !sets_freely
}

/// How many bytes a non-branch instruction adds to the stack. `None` if that is not constant.
pub(super) fn growth(instruction: &Instruction) -> Option<i64> {
    let is_stack_pointer = |operand: u32| {
        instruction.op_kind(operand) == OpKind::Register
            && instruction.op_register(operand).full_register() == Register::RSP
    };
    let constant = || instruction.try_immediate(1).ok().map(u64::cast_signed);
    match instruction.mnemonic() {
        Mnemonic::Leave | Mnemonic::Enter => None,
        Mnemonic::Xchg if is_stack_pointer(1) => None,
        Mnemonic::Cmp | Mnemonic::Test => Some(0),
        _ if instruction.mnemonic() == Mnemonic::Push || !is_stack_pointer(0) => {
            Some(-i64::from(instruction.stack_pointer_increment()))
        }
        _ if instruction.op0_register() != Register::RSP => None,
        Mnemonic::Sub => constant(),
        Mnemonic::Add => constant().map(i64::wrapping_neg),
        Mnemonic::Lea
            if instruction.memory_base() == Register::RSP
                && instruction.memory_index() == Register::None =>
        {
            Some(instruction.memory_displacement64().cast_signed().wrapping_neg())
        }
        _ => None,
    }
}
