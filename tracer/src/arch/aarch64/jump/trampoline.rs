//! An assembled trampoline, and how to take a stopped thread out of one.
//!
//! ```text
//! entry    find the ring, with x16 and x17; save registers and flags in its frame
//! body     check for room; write a record; commit it with one store
//! done     restore flags and registers
//! exit     do what the replaced instruction did, unless that is a nop
//! back     branch back
//! taken    branch to the target of the replaced instruction, if that is a branch
//! full     note that the ring had no room
//! bail     restore as in `done`, with nothing committed
//! trap     brk, at which the agent takes the hit
//! ```
//!
//! Nothing is written on the stack, which may have no room. x16 and x17 are not restored: a site
//! gets a jump only where `liveness.rs` shows them to be dead. No signal handler reuses the frame,
//! because the agent takes a thread out before a signal is delivered.

use crate::arch::aarch64::liveness::IP0;
use crate::arch::aarch64::registers::Registers;
use crate::arch::trampoline::Position;

/// The number of registers, from x0 up, that are saved at the start of the frame.
pub(super) const SCRATCH: u32 = 6;
pub(super) const FLAGS_SLOT: u32 = 8 * SCRATCH;
/// The register that points to the thread's ring state. It must not change after the `body` label,
/// because [`Trampoline::unwind`] uses it to find the frame.
pub(super) const SLOT: u32 = IP0;

#[derive(Debug)]
pub(crate) struct Trampoline {
    pub(super) entry: u64,
    pub(super) body: u64,
    pub(super) done: u64,
    pub(super) exit: u64,
    /// The address of the replaced instruction.
    pub(super) original: u64,
    pub(super) back: u64,
    /// The target of the replaced instruction. `None` unless that instruction is a direct branch.
    pub(super) taken_to: Option<u64>,
    pub(super) full: u64,
    pub(super) resume_at: u64,
    pub(super) bail: u64,
    pub(super) trap: u64,
    /// The offset of the register save area in the ring buffer's state.
    pub(super) frame: i32,
}

impl Trampoline {
    pub(crate) fn entry(&self) -> u64 {
        self.entry
    }

    pub(crate) fn record(&self) -> u64 {
        self.entry
    }

    /// Where a thread resumes after it trapped and the tracer recorded the hit for it.
    pub(crate) fn resume_at(&self) -> u64 {
        if self.exit == self.back { self.resume_at } else { self.exit }
    }

    /// Which part of the trampoline `pc` is in. A thread stopped at the `brk` is `BeforeCommit`.
    pub(crate) fn position(&self, pc: u64) -> Option<Position> {
        match pc {
            _ if pc == self.back => Some(Position::AtEnd(self.resume_at)),
            _ if (self.back..self.full).contains(&pc) => self.taken_to.map(Position::AtEnd),
            // Only a constant load is relocated as several instructions, so restarting is safe.
            _ if (self.exit..self.back).contains(&pc) => Some(Position::AtCopy(self.original)),
            _ if (self.done..self.exit).contains(&pc) => Some(Position::AfterCommit),
            _ => (self.entry..=self.trap).contains(&pc).then_some(Position::BeforeCommit),
        }
    }

    /// Restores `registers` to their values at the probe site, except for the program counter.
    /// Returns `None` if `read` fails to read the saved registers.
    pub(crate) fn unwind(
        &self,
        registers: &mut Registers,
        read: impl Fn(u64, &mut [u8]) -> bool,
    ) -> Option<()> {
        const NZCV: u64 = 0xf << 28;
        let pc = registers.pc();
        if !(self.body..self.trap).contains(&pc) || (self.exit..self.full).contains(&pc) {
            return Some(());
        }
        let all = &mut registers.all;
        let address = all.general[SLOT as usize].wrapping_add_signed(self.frame.into());
        let mut frame = [[0; 8]; SCRATCH as usize + 1];
        if !read(address, frame.as_flattened_mut()) {
            return None;
        }
        let [scratch @ .., flags] = frame.map(u64::from_le_bytes);
        all.general[..scratch.len()].copy_from_slice(&scratch);
        all.pstate = all.pstate & !NZCV | flags & NZCV;
        Some(())
    }

    /// If the thread is writing a record, sends it to `bail`. Used when [`Self::unwind`] fails.
    pub(crate) fn abandon_record(&self, registers: &mut Registers) {
        if (self.body..self.done).contains(&registers.pc()) {
            registers.set_pc(self.bail);
        }
    }
}
