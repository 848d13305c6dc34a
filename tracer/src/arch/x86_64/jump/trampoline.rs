//! An assembled trampoline, and how to take a stopped thread out of one.
//!
//! ```text
//! record   keep `ax` in `rsp`, and the flags in `ax`
//! check    see that `gs_base` points to a ring; save flags and registers in its frame
//! body     check for room; write a record; commit it with one store
//! done     restore flags and registers
//! exit     the copies of the moved instructions
//! back     jump back
//! full     note that the ring had no room
//! bail     restore as in `done`, with nothing committed
//! trap     int3, at which the agent takes the hit
//! no_ring  int3, with the registers as at `check`
//! displaced  the copies of the instructions that made room for a relay, and a jump back
//! ```
//!
//! Nothing is written on the stack, which may have no room. Nor can anything be written through
//! `gs_base` before the check, since a program may use that itself. So the check keeps `ax` in the
//! top 16 bits of `rsp`, which are zero unless a program asks for a stack above 256 TiB. No signal
//! handler sees that, or reuses the frame: the agent takes a thread out before a signal is delivered.
//!
//! The copies of moved instructions that came before the site run first, before `record`.

use crate::arch::operand::Register;
use crate::arch::trampoline::Position;
use crate::arch::x86_64::code::TRAP;
use crate::arch::x86_64::register::named::{AX, CX, DI, DX, SI};
use crate::arch::x86_64::registers::Registers;

/// The registers that a trampoline clobbers, in the order in which its frame saves them.
pub(super) const SCRATCH: [Register; 5] = [AX, CX, DX, SI, DI];
/// The frame offset of the flags saved by `lahf` and `seto`. Two scratch words follow.
pub(super) const FLAGS_SLOT: i32 = 8 * SCRATCH.len() as i32;

/// The addresses of a trampoline's parts.
#[derive(Debug)]
pub(crate) struct Trampoline {
    pub(super) entry: u64,
    pub(super) record: u64,
    /// From here until `ax_restored`, the low 16 bits of the byte-swapped `rsp` hold `ax`.
    pub(super) ax_saved: u64,
    /// From here until `ax_restored`, `ax` holds the program's flags.
    pub(super) check: u64,
    pub(super) ax_restored: u64,
    /// From the instruction after `record` until here, `rsp` is byte-swapped.
    pub(super) sp_restored: u64,
    pub(super) body: u64,
    pub(super) done: u64,
    pub(super) exit: u64,
    /// The address of each copied instruction, paired with the address of its original.
    pub(super) copies: Vec<(u64, u64)>,
    pub(super) back: u64,
    pub(super) resume_at: u64,
    pub(super) full: u64,
    pub(super) bail: u64,
    pub(super) trap: u64,
    pub(super) no_ring: u64,
    pub(super) displaced: u64,
    /// The offset of the register save area from `gs_base`.
    pub(super) frame: i32,
}

impl Trampoline {
    pub(crate) fn entry(&self) -> u64 {
        self.entry
    }

    pub(crate) fn record(&self) -> u64 {
        self.record
    }

    /// Where a thread resumes after it trapped and the tracer recorded the hit for it.
    pub(crate) fn resume_at(&self) -> u64 {
        if self.exit == self.back { self.resume_at } else { self.exit }
    }

    pub(crate) fn position(&self, pc: u64) -> Option<Position> {
        match self.copies.iter().find(|&&(copy, _)| copy == pc) {
            Some(&(_, original)) => Some(Position::AtCopy(original)),
            None if pc == self.back => Some(Position::AtEnd(self.resume_at)),
            None if (self.done..self.exit).contains(&pc) => Some(Position::AfterCommit),
            None if pc == self.no_ring => Some(Position::BeforeCommit),
            None if [self.trap, self.no_ring].map(|at| at + TRAP.len() as u64).contains(&pc) => {
                Some(Position::Trapped)
            }
            None => (self.record..=self.trap).contains(&pc).then_some(Position::BeforeCommit),
        }
    }

    /// Restores `registers` to their values at the probe site, except for the program counter.
    /// Returns `None` if `read` fails to read the saved registers.
    pub(crate) fn unwind(
        &self,
        registers: &mut Registers,
        read: impl Fn(u64, &mut [u8]) -> bool,
    ) -> Option<()> {
        let all = &mut registers.0;
        let has_no_ring = (self.no_ring..=self.no_ring + TRAP.len() as u64).contains(&all.rip);
        let pc = if has_no_ring { self.check } else { all.rip };
        if (self.ax_restored..self.exit).contains(&pc) || (self.full..self.trap).contains(&pc) {
            let mut frame = [[0; 8]; SCRATCH.len() + 1];
            if !read(all.gs_base.wrapping_add_signed(self.frame.into()), frame.as_flattened_mut()) {
                return None;
            }
            let [scratch @ .., flags] = frame.map(u64::from_le_bytes);
            all.eflags = with_flags(all.eflags, flags);
            if pc >= self.body {
                [all.rax, all.rcx, all.rdx, all.rsi, all.rdi] = scratch;
            }
        }
        if (self.check..self.ax_restored).contains(&pc) {
            all.eflags = with_flags(all.eflags, all.rax);
        }
        if (self.ax_saved..self.ax_restored).contains(&pc) {
            all.rax = all.rax & !0xffff | all.rsp & 0xffff;
        }
        if (self.record + 1..self.sp_restored).contains(&pc) {
            all.rsp = (all.rsp & !0xffff).swap_bytes();
        }
        Some(())
    }

    /// If the thread is writing a record, moves it to `bail`. Use this when [`Self::unwind`] fails.
    pub(crate) fn abandon_record(&self, registers: &mut Registers) {
        if (self.body..self.done).contains(&registers.pc()) {
            registers.set_pc(self.bail);
        }
    }
}

/// Merges into `eflags` the flags that `lahf` and `seto` stored in `saved`.
fn with_flags(eflags: u64, saved: u64) -> u64 {
    const LAHF_FLAGS: u64 = 0xd5;
    const OVERFLOW_BIT: u32 = 11;
    eflags & !(LAHF_FLAGS | 1 << OVERFLOW_BIT)
        | saved >> 8 & LAHF_FLAGS
        | (saved & 1) << OVERFLOW_BIT
}
