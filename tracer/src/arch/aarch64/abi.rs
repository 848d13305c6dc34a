//! The AAPCS64 calling convention, and the layout of stacks.

use super::register::SP;
use super::registers::{LINK, Registers};
use crate::arch::frame::AARCH64_ADDRESS_MASK;
use crate::arch::operand::{Memory, Operand, Register};

/// Bytes below the stack pointer that we leave alone. The ABI has no red zone, but Go uses a word.
pub(crate) const RED_ZONE: u64 = 128;

/// The registers for a function's integer arguments, in order. The first also takes its result.
pub(crate) fn integer_registers(_is_result: bool) -> Vec<Register> {
    (0..8).map(Register).collect()
}

/// Where stack argument `index` is at a function's entry. Argument 0 is at the stack pointer.
pub(crate) fn stack_argument(index: i64) -> Operand {
    Operand::Memory(Memory::behind(SP, 8 * index))
}

/// Whether reading an operand can fault. Only the stack is assumed to be mapped.
pub(crate) fn may_fault(memory: &Memory) -> bool {
    memory.base != Some(SP)
}

/// At a function's entry: the address just below the stack pointer, which identifies the call.
pub(crate) fn return_slot(registers: &Registers) -> u64 {
    registers.stack_pointer().wrapping_sub(8)
}

/// The address that [`return_slot`] computes, expressed as a memory operand.
pub(crate) fn return_slot_place() -> Memory {
    Memory::behind(SP, -8)
}

/// Where the return address is, at a function's first instruction and at its `ret`.
pub(crate) fn return_address_place() -> Operand {
    Operand::Register(LINK)
}

/// Given the registers at a `ret`, computes those after the return to `address`.
pub(crate) fn after_return(mut registers: Registers, address: u64) -> Registers {
    registers.set_pc(address);
    registers
}

/// Given the registers just after a return, computes what [`return_slot`] gave at the entry.
pub(crate) fn popped_return_slot(registers: &Registers) -> u64 {
    return_slot(registers)
}

/// The return address, at a function's first instruction.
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

/// At a signal handler's entry: the address of a stack word that stays unchanged until the handler
/// returns.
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
    let is_plausible =
        |address: &u64| address & !AARCH64_ADDRESS_MASK == 0 && address.is_multiple_of(16);
    let demangled = || Some(saved ^ word(random_bytes()?.wrapping_add(8))?);
    Some(saved).filter(is_plausible).or_else(demangled).filter(is_plausible)
}
