//! The System V calling convention, and the layout of stacks.

use super::register::named::{AX, BP, CX, DI, DX, R8, R9, SI, SP};
use super::registers::Registers;
use crate::arch::operand::{Anchor, Memory, Operand, Register};

/// How many bytes below the stack pointer a function may use.
pub(crate) const RED_ZONE: u64 = 128;

/// The address for a result that is returned in memory is passed as the first integer argument.
pub(crate) const RESULT_ADDRESS_IS_ARGUMENT: bool = true;

/// A struct of over 16 bytes is copied to the stack, and takes no register.
pub(crate) const LARGE_STRUCT_IS_BY_ADDRESS: bool = false;

/// The registers for a function's integer arguments in order, or for its result if `is_result`.
pub(crate) fn integer_registers(is_result: bool) -> Vec<Register> {
    if is_result { vec![AX] } else { vec![DI, SI, DX, CX, R8, R9] }
}

/// DWARF's numbers for the registers of the integer arguments, in order.
pub(crate) const DWARF_INTEGER_ARGUMENTS: &[u16] = &[5, 4, 1, 2, 8, 9];

/// Where stack argument `index` is at a function's entry. Argument 0 is above the return address.
pub(crate) fn stack_argument(index: i64) -> Operand {
    Operand::Memory(Memory::behind(SP, 8 + 8 * index))
}

/// Whether reading an operand can fault. The stack and the file's own data are assumed mapped.
pub(crate) fn may_fault(memory: &Memory) -> bool {
    match memory.base {
        None => memory.anchor != Anchor::Image,
        Some(SP) => false,
        Some(BP) => memory.displacement >= 0,
        Some(_) => true,
    }
}

/// Where the return address is stored. The thread must be at a function's first instruction.
pub(crate) fn return_slot(registers: &Registers) -> u64 {
    registers.stack_pointer()
}

pub(crate) fn return_slot_place() -> Memory {
    Memory::behind(SP, 0)
}

/// The location of the return address, valid at a function's first instruction and at its `ret`.
pub(crate) fn return_address_place() -> Operand {
    Operand::Memory(return_slot_place())
}

pub(crate) fn after_return(mut registers: Registers, address: u64) -> Registers {
    registers.set_pc(address);
    registers.set_stack_pointer(registers.stack_pointer().wrapping_add(8));
    registers
}

/// Given the registers just after a return, computes the call's [`return_slot`] at function entry.
pub(crate) fn popped_return_slot(registers: &Registers) -> u64 {
    registers.stack_pointer().wrapping_sub(8)
}

/// Reads the return address. The thread must be at a function's first instruction.
pub(crate) fn return_address(
    registers: &Registers,
    word: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    word(return_slot(registers))
}

/// Whether the thread reached its pc by returning. After a `ret`, the word below the stack pointer
/// still equals the pc. After a jump out of a `catch`, it does not.
pub(crate) fn has_returned(registers: &Registers, word: impl Fn(u64) -> Option<u64>) -> bool {
    word(popped_return_slot(registers)) == Some(registers.pc())
}

/// Converts a saved return address to a code address. On x86-64 the two are the same.
pub(crate) fn code_address(saved: u64) -> u64 {
    saved
}

/// The address of a stack word that stays unchanged until the signal handler returns. The thread
/// must be at the handler's entry.
pub(crate) fn signal_frame_slot(registers: &Registers) -> u64 {
    return_slot(registers)
}

/// The stack pointer that `longjmp` will restore. The thread must be at `longjmp`'s entry.
pub(crate) fn longjmp_target(
    registers: &Registers,
    word: impl Fn(u64) -> Option<u64>,
    _random_bytes: impl FnOnce() -> Option<u64>,
) -> Option<u64> {
    // The seventh word of a jmp_buf is the stack pointer. musl stores it as is, but glibc mangles
    // it with the thread's pointer guard. We recognize a mangled value by its nonzero top bits.
    let saved = word(registers.0.rdi.wrapping_add(48))?;
    let guard = word(registers.0.fs_base.wrapping_add(0x30)).unwrap_or(0);
    let is_plain = saved >> 47 == 0 && saved % 8 == 0;
    Some(if is_plain { saved } else { saved.rotate_right(17) ^ guard })
}
