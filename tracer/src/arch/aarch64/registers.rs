//! The registers of a stopped thread, with accessors named for their roles.

use super::code::Emulated;
use super::instruction::{Condition, Instruction, LENGTH, decode};
use crate::arch::frame::FrameRegisters;
use crate::arch::operand::{Anchor, Memory, Register};

pub(super) const FRAME_POINTER: Register = Register(29);
pub(super) const LINK: Register = Register(30);
/// x8 holds the number of a system call.
const CALL_NUMBER: usize = 8;

/// The kernel's `user_pt_regs`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct UserRegisters {
    /// x0 to x30, and the stack pointer.
    pub(super) general: [u64; 32],
    pub(super) pc: u64,
    pub(super) pstate: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub(super) all: UserRegisters,
    /// Whether the thread runs 32-bit code, in which case only its system calls can be traced.
    pub(super) is_compat: bool,
}

impl Registers {
    pub(crate) fn pc(&self) -> u64 {
        self.all.pc
    }

    pub(crate) fn set_pc(&mut self, address: u64) {
        // An indirect branch sets BTYPE to require a `bti`. Clear it, as the new pc may have none.
        const BTYPE: u64 = 0b11 << 10;
        if address != self.all.pc {
            self.all.pstate &= !BTYPE;
        }
        self.all.pc = address;
    }

    pub(crate) fn stack_pointer(&self) -> u64 {
        self.get(super::register::SP)
    }

    pub(crate) fn frame_pointer(&self) -> u64 {
        self.get(FRAME_POINTER)
    }

    pub(crate) fn set_stack_pointer(&mut self, value: u64) {
        self.all.general[usize::from(super::register::SP.0)] = value;
    }

    pub(crate) fn set_frame_pointer(&mut self, value: u64) {
        self.all.general[usize::from(FRAME_POINTER.0)] = value;
    }

    /// Clears `bits` in the third argument. The thread must be at a function's first instruction.
    pub(crate) fn clear_in_third_argument(&mut self, bits: u64) {
        self.all.general[2] &= !bits;
    }

    pub(crate) fn frame(&self) -> FrameRegisters {
        FrameRegisters {
            pc: self.pc(),
            stack_pointer: self.stack_pointer(),
            frame_pointer: self.frame_pointer(),
            link: Some(self.get(LINK)),
        }
    }

    pub(crate) fn get(&self, register: Register) -> u64 {
        self.all.general[usize::from(register.0)]
    }

    /// The address of a memory operand. `bias` is the load bias of the file that the operand is in.
    pub(crate) fn address_of(&self, memory: &Memory, bias: u64) -> u64 {
        let anchor = if memory.anchor == Anchor::Image { bias } else { 0 };
        memory.address(anchor, |register| self.get(register))
    }

    /// The system call number. It is meaningful only while the thread is in a system call.
    pub(crate) fn syscall_number(&self) -> i64 {
        const COMPAT_CALL_NUMBER: usize = 7;
        let register = if self.is_compat { COMPAT_CALL_NUMBER } else { CALL_NUMBER };
        self.all.general[register].cast_signed()
    }

    /// The result of the system call that just returned. It overwrites the first argument, in x0.
    pub(crate) fn syscall_result(&self) -> i64 {
        self.all.general[0].cast_signed()
    }

    pub(crate) fn for_syscall(&self, address: u64, number: i64, arguments: [u64; 6]) -> Self {
        let mut call = *self;
        call.all.general[..arguments.len()].copy_from_slice(&arguments);
        call.all.general[CALL_NUMBER] = number.cast_unsigned();
        call.set_pc(address);
        call
    }

    pub(crate) fn emulate(&mut self, Emulated(word): Emulated) {
        let next = self.pc().wrapping_add(LENGTH);
        let (target, written) = match decode(word, self.pc()) {
            Instruction::Branch { target, condition } if self.meets(condition) => (target, None),
            Instruction::Call { target } => (target, Some((LINK.0.into(), next))),
            Instruction::CallRegister { register } => {
                (self.or_zero(register), Some((LINK.0.into(), next)))
            }
            Instruction::Set { register, value } => (next, Some((register, value))),
            _ => (next, None),
        };
        if let Some((register @ ..31, value)) = written {
            self.all.general[register as usize] = value;
        }
        self.set_pc(target);
    }

    fn or_zero(&self, register: u32) -> u64 {
        if register == 31 { 0 } else { self.all.general[register as usize] }
    }

    fn meets(&self, condition: Condition) -> bool {
        let code = match condition {
            Condition::Always => return true,
            Condition::Bits { register, mask, if_zero } => {
                return (self.or_zero(register) & mask == 0) == if_zero;
            }
            Condition::Flags(code) => code,
        };
        let [negative, zero, carry, overflow] =
            [31, 30, 29, 28].map(|bit| self.all.pstate >> bit & 1 == 1);
        let holds = match code >> 1 {
            0 => zero,
            1 => carry,
            2 => negative,
            3 => overflow,
            4 => carry && !zero,
            5 => negative == overflow,
            6 => negative == overflow && !zero,
            _ => return true,
        };
        holds != (code & 1 == 1)
    }
}
