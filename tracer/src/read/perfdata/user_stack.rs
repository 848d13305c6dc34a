//! The registers and the copy of the stack in a sample of `perf record --call-graph dwarf`.

use super::bytes::{Bytes, u64_at};
use crate::arch::Isa;
use crate::arch::syscall::PERF_REGISTER_MASK;
use crate::arch::unwind::{FrameRegisters, frame_of_sample};
use crate::unwind::StackMemory;

const ABI_NONE: u64 = 0;
const ABI_64: u64 = 2;

pub(super) struct UserStack<'a> {
    isa: Option<Isa>,
    abi: u64,
    /// The `sample_regs_user` mask. `registers` has 8 bytes for each bit that is set.
    mask: u64,
    registers: &'a [u8],
    /// The stack pointer, which is the address of the first byte of `copy`.
    start: u64,
    copy: &'a [u8],
    /// Whether the copy filled all the space that the sample reserved for it.
    is_full: bool,
}

impl<'a> UserStack<'a> {
    /// Parses the registers and stack copy in `bytes`, the part of a sample after its raw data.
    pub(super) fn parse(
        isa: Option<Isa>,
        mask: u64,
        has_copy: bool,
        bytes: &'a [u8],
    ) -> Option<Self> {
        let mut bytes = Bytes(bytes);
        let abi = bytes.u64()?;
        let words = if abi == ABI_NONE { 0 } else { mask.count_ones() };
        let registers = bytes.take(8 * u64::from(words))?;
        let room = if has_copy { bytes.sized()? } else { &[] };
        let length = if room.is_empty() { 0 } else { bytes.u64()? };
        let copy = Bytes(room).take(length)?;
        let mut stack =
            Self { isa, abi, mask, registers, start: 0, copy, is_full: copy.len() == room.len() };
        stack.start = stack.frame().map_or(0, |frame| frame.stack_pointer);
        Some(stack)
    }

    /// The registers to start unwinding from. `None` if the sample lacks them, as in a kernel
    /// thread, or if we do not know its architecture.
    pub(super) fn frame(&self) -> Option<FrameRegisters> {
        frame_of_sample(self.isa?, |bit| self.register(bit))
    }

    pub(super) fn is_64_bit(&self) -> bool {
        self.abi == ABI_64
    }

    /// Writes the ABI and the [`PERF_REGISTER_MASK`] registers to `out`, in a sample's layout.
    pub(super) fn write_syscall_registers(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend(self.abi.to_le_bytes());
        for bit in (0..u64::BITS).filter(|bit| PERF_REGISTER_MASK >> bit & 1 == 1) {
            out.extend(self.register(bit).unwrap_or(0).to_le_bytes());
        }
    }

    fn register(&self, bit: u32) -> Option<u64> {
        let position = (self.mask & ((1 << bit) - 1)).count_ones() as usize;
        if self.mask >> bit & 1 == 1 { u64_at(self.registers, 8 * position) } else { None }
    }
}

impl StackMemory for UserStack<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        u64_at(self.copy, usize::try_from(address.checked_sub(self.start)?).ok()?)
    }

    fn is_full_copy(&self) -> Option<bool> {
        Some(self.is_full)
    }
}
