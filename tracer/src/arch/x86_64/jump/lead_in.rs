//! The first instructions of a function, which stay in place and run before its entry is recorded.

use iced_x86::{Code, Instruction, Mnemonic, Register};

use super::{call, depths};
use crate::arch::operand::Operand;
use crate::arch::x86_64::register::named::{BP, SP};

/// What the instructions so far have done to the registers.
#[derive(Clone, Copy, Default)]
pub(super) struct LeadIn {
    /// How many bytes they have put on the stack.
    pub(super) pushed: i32,
    /// Where they pushed `rbp`, as an offset from the stack pointer at the entry.
    frame_pointer_slot: Option<i32>,
    has_changed_frame_pointer: bool,
}

impl LeadIn {
    /// Adds an instruction. Returns `None` if it could branch, fault or change one of `operands`.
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
            // A stack walk needs the caller's frame pointer, so a copy of it must exist.
            self.frame_pointer_slot?;
            self.has_changed_frame_pointer = true;
        }
        let keeps_all = call::keeps(instruction, operands)
            && call::keeps(instruction, &[&Operand::Register(SP)]);
        keeps_all.then_some(self)
    }

    /// Where the `rbp` of the entry now is, if it is no longer in that register.
    pub(super) fn saved_frame_pointer(self) -> Option<i32> {
        if self.has_changed_frame_pointer { self.frame_pointer_slot } else { None }
    }
}
