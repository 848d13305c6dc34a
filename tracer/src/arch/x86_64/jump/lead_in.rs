//! A function's lead-in: its first instructions, which run in place before the entry is recorded.

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::{call, depths};
use crate::arch::operand::Operand;
use crate::arch::x86_64::register::named::{BP, SP};

/// The effect on `rsp` and `rbp` of the instructions that run before an entry is recorded.
#[derive(Clone, Copy, Default)]
pub(super) struct LeadIn {
    /// How many bytes the stack has grown since the function's entry.
    pub(super) pushed: i32,
    /// Where `rbp` was pushed, as an offset from `rsp` at entry. `None` if it was not pushed.
    frame_pointer_slot: Option<i32>,
    has_changed_frame_pointer: bool,
}

impl LeadIn {
    /// Appends `instruction`. Returns `None` if it could branch, fault or modify any of `operands`.
    pub(super) fn then(mut self, instruction: &Instruction, operands: &[&Operand]) -> Option<Self> {
        let growth = i32::try_from(depths::growth(instruction)?).ok()?;
        self.pushed = self.pushed.checked_add(growth)?;
        if instruction.code() == Code::Push_r64 {
            if instruction.op0_register() == Register::RBP && !self.has_changed_frame_pointer {
                self.frame_pointer_slot = Some(-self.pushed);
            }
            return Some(self);
        }
        if instruction.mnemonic() == Mnemonic::Endbr64
            || (growth > 0 && matches!(instruction.mnemonic(), Mnemonic::Sub | Mnemonic::Add))
        {
            return Some(self);
        }
        if !call::keeps(instruction, &[&Operand::Register(BP)]) {
            // Unwinding needs the caller's `rbp`, so allow `rbp` to change only once it is pushed.
            self.frame_pointer_slot?;
            self.has_changed_frame_pointer = true;
        }
        let keeps_all = call::keeps(instruction, operands)
            && call::keeps(instruction, &[&Operand::Register(SP)]);
        keeps_all.then_some(self)
    }

    /// The stack offset at which the caller's `rbp` is saved. `None` if `rbp` has not changed.
    pub(super) fn saved_frame_pointer(self) -> Option<i32> {
        if self.has_changed_frame_pointer { self.frame_pointer_slot } else { None }
    }
}
