//! The AAPCS64 calling convention, and the layout of stacks.

use super::register::SP;
use super::registers::{LINK, Registers};
use crate::arch::frame::AARCH64_ADDRESS_MASK;
use crate::arch::operand::{Memory, Operand, Register};

/// Bytes left untouched below the stack pointer. The ABI has no red zone, but Go uses a word there.
pub(crate) const RED_ZONE: u64 = 128;

/// False, because the address for a result returned in memory goes in x8, not an argument register.
pub(crate) const RESULT_ADDRESS_IS_ARGUMENT: bool = false;

/// A struct of over 16 bytes is passed as the address of a copy, unless it holds only floats.
pub(crate) const LARGE_STRUCT_IS_BY_ADDRESS: bool = true;

/// The registers for a function's integer arguments, in order. The result goes in the first.
pub(crate) fn integer_registers(_is_result: bool) -> Vec<Register> {
    (0..8).map(Register).collect()
}

/// DWARF's numbers for the registers of the integer arguments, in order.
pub(crate) const DWARF_INTEGER_ARGUMENTS: &[u16] = &[0, 1, 2, 3, 4, 5, 6, 7];

/// Where stack argument `index` is at a function's entry. Argument 0 is at the stack pointer.
pub(crate) fn stack_argument(index: i64) -> Operand {
    Operand::Memory(Memory::behind(SP, 8 * index))
}

/// Whether reading an operand can fault. Only the stack is assumed to be mapped.
pub(crate) fn may_fault(memory: &Memory) -> bool {
    memory.base != Some(SP)
}

/// The address just below the stack pointer at a function's entry. It identifies the call.
pub(crate) fn return_slot(registers: &Registers) -> u64 {
    registers.stack_pointer().wrapping_sub(8)
}

/// The address that [`return_slot`] computes, expressed as a memory operand.
pub(crate) fn return_slot_place() -> Memory {
    Memory::behind(SP, -8)
}

/// The location of the return address, both at a function's entry and at its `ret`.
pub(crate) fn return_address_place() -> Operand {
    Operand::Register(LINK)
}

/// Given the registers at a `ret`, computes the registers after it returns to `address`.
pub(crate) fn after_return(mut registers: Registers, address: u64) -> Registers {
    registers.set_pc(address);
    registers
}

/// Computes the [`return_slot`] that a call had at entry, from the registers just after it returns.
pub(crate) fn popped_return_slot(registers: &Registers) -> u64 {
    return_slot(registers)
}

/// Reads the return address. The thread must be at a function's first instruction.
pub(crate) fn return_address(
    registers: &Registers,
    _word: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    Some(code_address(registers.get(LINK)))
}

/// Whether the thread reached its pc by returning, and not by a jump out of a `catch`.
pub(crate) fn has_returned(registers: &Registers, _word: impl Fn(u64) -> Option<u64>) -> bool {
    code_address(registers.get(LINK)) == registers.pc()
}

/// The code address in a saved return address, without its pointer authentication bits.
pub(crate) fn code_address(saved: u64) -> u64 {
    saved & AARCH64_ADDRESS_MASK
}

/// The address of a stack word that stays unchanged until a signal handler returns. `registers`
/// must be from the handler's entry.
pub(crate) fn signal_frame_slot(registers: &Registers) -> u64 {
    registers.frame_pointer().wrapping_add(8)
}

/// The stack pointer that `longjmp` will restore. The thread must be at the first instruction of
/// `longjmp`. `random_bytes` gives the process's `AT_RANDOM`.
pub(crate) fn longjmp_target(
    registers: &Registers,
    word: impl Fn(u64) -> Option<u64>,
    random_bytes: impl FnOnce() -> Option<u64>,
) -> Option<u64> {
    // Word 13 of a `jmp_buf` is the stack pointer. musl stores it as it is. glibc XORs it with the
    // pointer guard, which is the second word of the `AT_RANDOM` bytes.
    let saved = word(registers.get(Register(0)).wrapping_add(13 * 8))?;
    let is_plausible =
        |address: &u64| address & !AARCH64_ADDRESS_MASK == 0 && address.is_multiple_of(16);
    let demangled = || Some(saved ^ word(random_bytes()?.wrapping_add(8))?);
    Some(saved).filter(is_plausible).or_else(demangled).filter(is_plausible)
}
