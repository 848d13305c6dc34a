//! The AAPCS64 calling convention, and the layout of stacks.

use std::ops::Range;

use super::register::SP;
use super::registers::{LINK, Registers};
use super::unwind::ADDRESS_MASK;
use crate::arch::operand::{Memory, Operand, Register};

/// How many bytes below the stack pointer we leave alone. The ABI has none, but Go uses a word.
pub(crate) const RED_ZONE: u64 = 128;

/// Hands out the place of each argument of a function in turn, or of its result.
pub(crate) struct Places {
    general: Range<u8>,
    vectors: Range<u8>,
    stack_offset: i64,
}

impl Places {
    pub(crate) fn arguments() -> Self {
        Self { general: 0..8, vectors: 0..8, stack_offset: 0 }
    }

    pub(crate) fn result() -> Self {
        Self::arguments()
    }

    pub(crate) fn take(&mut self, is_float: bool) -> Operand {
        let register = if is_float {
            self.vectors.next().map(Operand::Vector)
        } else {
            self.general.next().map(Register).map(Operand::Register)
        };
        register.unwrap_or_else(|| {
            let place = Memory::behind(SP, self.stack_offset);
            self.stack_offset += 8;
            Operand::Memory(place)
        })
    }
}

/// Whether reading an operand can fail. The stack is always there.
pub(crate) fn may_fault(memory: &Memory) -> bool {
    memory.base != Some(SP)
}

/// At a function's first instruction: the top word of its frame, by which the call is known.
pub(crate) fn return_slot(registers: &Registers) -> u64 {
    registers.stack_pointer().wrapping_sub(8)
}

/// Just after a return: what [`return_slot`] was.
pub(crate) fn popped_return_slot(registers: &Registers) -> u64 {
    return_slot(registers)
}

/// At a function's first instruction.
pub(crate) fn return_address(
    registers: &Registers,
    _word: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    Some(code_address(registers.get(LINK)))
}

/// Whether a thread got to where it is by a return, and not by a jump from a `catch`.
pub(crate) fn has_returned(registers: &Registers, _word: impl Fn(u64) -> Option<u64>) -> bool {
    code_address(registers.get(LINK)) == registers.pc()
}

/// The address in a return address, which may be signed.
pub(crate) fn code_address(saved: u64) -> u64 {
    saved & ADDRESS_MASK
}

/// At a signal handler's first instruction: a word of its frame that stays until it returns.
pub(crate) fn signal_frame_slot(registers: &Registers) -> u64 {
    registers.frame_pointer().wrapping_add(8)
}

/// At the first instruction of `longjmp`: the stack pointer that it will restore. `random_bytes`
/// gives the process's `AT_RANDOM`.
pub(crate) fn longjmp_target(
    registers: &Registers,
    word: impl Fn(u64) -> Option<u64>,
    random_bytes: impl FnOnce() -> Option<u64>,
) -> Option<u64> {
    // Word 13 of a jmp_buf is the stack pointer. musl keeps it plain. glibc mangles it with the
    // pointer guard, which is the second word of the random bytes.
    let saved = word(registers.get(Register(0)).wrapping_add(13 * 8))?;
    let is_plausible = |address: &u64| address & !ADDRESS_MASK == 0 && address.is_multiple_of(16);
    let demangled = || Some(saved ^ word(random_bytes()?.wrapping_add(8))?);
    Some(saved).filter(is_plausible).or_else(demangled).filter(is_plausible)
}
