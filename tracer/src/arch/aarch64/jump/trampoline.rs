//! An assembled trampoline, and how to take a stopped thread out of one.
//!
//! ```text
//! entry    lower the stack pointer; save registers
//! saved    save the flags
//! body     find the ring; write a record; commit it with one store
//! done     restore flags, registers and the stack pointer
//! back     branch back
//! full     note that the ring had no room
//! bail     restore as in `done`, with nothing committed
//! trap     brk, at which the agent takes the hit
//! ```
//!
//! Registers are saved on the stack. A store needs its address in a register, and at entry the
//! stack pointer is the only register known to hold a valid address.

use crate::arch::aarch64::register::SP;
use crate::arch::aarch64::registers::Registers;
use crate::arch::trampoline::Position;

/// The number of scratch registers, from x0 up. They are saved at the start of the frame.
pub(super) const SCRATCH: u32 = 8;
/// The offset of NZCV in the frame.
pub(super) const FLAGS_SLOT: u32 = 8 * SCRATCH;
/// How far a trampoline lowers the stack pointer, which must stay a multiple of 16. The last
/// word is left alone, since Go keeps one below the stack pointer.
pub(super) const FRAME_SIZE: u32 = FLAGS_SLOT + 16;

/// The addresses of a trampoline's parts.
#[derive(Debug)]
pub(crate) struct Trampoline {
    pub(super) entry: u64,
    pub(super) saved: u64,
    pub(super) body: u64,
    pub(super) done: u64,
    pub(super) back: u64,
    pub(super) resume_at: u64,
    pub(super) bail: u64,
    pub(super) trap: u64,
}

impl Trampoline {
    pub(crate) fn entry(&self) -> u64 {
        self.entry
    }

    /// Where the recording of a hit starts.
    pub(crate) fn record(&self) -> u64 {
        self.entry
    }

    /// The address at which a thread resumes after the agent has recorded its hit.
    pub(crate) fn resume_at(&self) -> u64 {
        self.resume_at
    }

    /// Classifies `pc`. A thread stopped by `brk` is still at it, so counts as before the commit.
    pub(crate) fn position(&self, pc: u64) -> Option<Position> {
        match pc {
            _ if pc == self.back => Some(Position::AtEnd(self.resume_at)),
            _ if (self.done..self.back).contains(&pc) => Some(Position::AfterCommit),
            _ => (self.entry..=self.trap).contains(&pc).then_some(Position::BeforeCommit),
        }
    }

    /// Gives `registers` the values that they had at the site, except for the program counter.
    /// `None` if `read` cannot give the trampoline's frame.
    pub(crate) fn unwind(
        &self,
        registers: &mut Registers,
        read: impl Fn(u64, &mut [u8]) -> bool,
    ) -> Option<()> {
        const NZCV: u64 = 0xf << 28;
        let pc = registers.pc();
        if [self.entry, self.back, self.trap].contains(&pc) {
            return Some(());
        }
        if pc >= self.saved {
            let mut frame = [[0; 8]; SCRATCH as usize + 1];
            if !read(registers.stack_pointer(), frame.as_flattened_mut()) {
                return None;
            }
            let [scratch @ .., flags] = frame.map(u64::from_le_bytes);
            registers.all.general[..scratch.len()].copy_from_slice(&scratch);
            if pc >= self.body {
                registers.all.pstate = registers.all.pstate & !NZCV | flags & NZCV;
            }
        }
        registers.all.general[usize::from(SP.0)] += u64::from(FRAME_SIZE);
        Some(())
    }

    /// If the thread is writing a record, sends it to `bail`. Used when [`Self::unwind`] fails.
    pub(crate) fn abandon_record(&self, registers: &mut Registers) {
        if (self.body..self.done).contains(&registers.pc()) {
            registers.set_pc(self.bail);
        }
    }
}
