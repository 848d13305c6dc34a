//! An assembled trampoline, and how to take a stopped thread out of one.
//!
//! ```text
//! record   step over the red zone; save registers
//! saved    save the flags
//! body     check the ring; write a record; commit it with one store
//! done     restore flags, registers and the stack pointer
//! exit     the copies of the moved instructions
//! back     jump back
//! full     note that the ring had no room
//! bail     restore as in `done`, with nothing committed
//! trap     int3, at which the agent takes the hit
//! ```
//!
//! The copies of instructions from before the site come first instead.

use crate::arch::operand::Register;
use crate::arch::trampoline::Position;
use crate::arch::x86_64::abi::RED_ZONE;
use crate::arch::x86_64::code::TRAP;
use crate::arch::x86_64::register::named::{AX, CX, DI, DX, SI};
use crate::arch::x86_64::registers::Registers;

/// The registers that a trampoline uses, in their order in its frame.
pub(super) const SCRATCH: [Register; 5] = [AX, CX, DX, SI, DI];
/// The offset in the frame of what `lahf` and `seto` gave. Two words for the body follow.
pub(super) const FLAGS_SLOT: i32 = 8 * SCRATCH.len() as i32;
/// How far a trampoline lowers the stack pointer.
pub(super) const FRAME_SIZE: i32 = RED_ZONE as i32 + FLAGS_SLOT + 3 * 8;

/// The addresses of a trampoline's parts.
#[derive(Debug)]
pub(crate) struct Trampoline {
    pub(super) entry: u64,
    pub(super) record: u64,
    pub(super) saved: u64,
    pub(super) body: u64,
    pub(super) done: u64,
    pub(super) exit: u64,
    /// The address of each copy, with that of its original.
    pub(super) copies: Vec<(u64, u64)>,
    pub(super) back: u64,
    /// Where the jump back goes.
    pub(super) resume_at: u64,
    pub(super) full: u64,
    pub(super) bail: u64,
    pub(super) trap: u64,
}

impl Trampoline {
    pub(crate) fn entry(&self) -> u64 {
        self.entry
    }

    /// Where the recording of a hit starts.
    pub(crate) fn record(&self) -> u64 {
        self.record
    }

    /// Where a thread goes on, once its hit has been taken.
    pub(crate) fn resume_at(&self) -> u64 {
        if self.exit == self.back { self.resume_at } else { self.exit }
    }

    pub(crate) fn position(&self, pc: u64) -> Option<Position> {
        match self.copies.iter().find(|&&(copy, _)| copy == pc) {
            Some(&(_, original)) => Some(Position::AtCopy(original)),
            None if pc == self.back => Some(Position::AtEnd(self.resume_at)),
            None if (self.done..self.exit).contains(&pc) => Some(Position::AfterCommit),
            None if pc == self.trap + TRAP.len() as u64 => Some(Position::Trapped),
            None => (self.record..=self.trap).contains(&pc).then_some(Position::BeforeCommit),
        }
    }

    /// Gives `registers` the values that they had at the site, except for the program counter.
    /// `None` if `read` cannot give the trampoline's frame.
    pub(crate) fn unwind(
        &self,
        registers: &mut Registers,
        read: impl Fn(u64, &mut [u8]) -> bool,
    ) -> Option<()> {
        const LAHF_FLAGS: u64 = 0xd5;
        const OVERFLOW_BIT: u32 = 11;
        let pc = registers.pc();
        if !(self.record + 1..self.exit).contains(&pc) && !(self.full..self.trap).contains(&pc) {
            return Some(());
        }
        if pc >= self.saved {
            let mut frame = [[0; 8]; SCRATCH.len() + 1];
            if !read(registers.stack_pointer(), frame.as_flattened_mut()) {
                return None;
            }
            let all = &mut registers.0;
            let flags: u64;
            [all.rax, all.rcx, all.rdx, all.rsi, all.rdi, flags] = frame.map(u64::from_le_bytes);
            if pc >= self.body {
                all.eflags &= !(LAHF_FLAGS | 1 << OVERFLOW_BIT);
                all.eflags |= flags >> 8 & LAHF_FLAGS | (flags & 1) << OVERFLOW_BIT;
            }
        }
        registers.0.rsp = registers.0.rsp.wrapping_add_signed(FRAME_SIZE.into());
        Some(())
    }

    /// For a thread that cannot be unwound: makes it give up its record, and run into the trap.
    pub(crate) fn abandon_record(&self, registers: &mut Registers) {
        if (self.body..self.done).contains(&registers.pc()) {
            registers.set_pc(self.bail);
        }
    }
}
