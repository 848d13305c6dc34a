//! The instructions that tracing plants or skips.

use super::instruction::{Instruction, LENGTH, decode};
use super::scan::NOP;

/// The breakpoint instruction, `brk 0`.
pub(crate) const TRAP: [u8; 4] = 0xd420_0000_u32.to_le_bytes();
pub(crate) const TRAP_CODE: libc::c_int = libc::TRAP_BRKPT;
/// What the kernel plants for a uprobe: `brk 5`.
pub(crate) const UPROBE_TRAP: [u8; 4] = 0xd420_00a0_u32.to_le_bytes();
/// The system call instruction, `svc 0`.
pub(crate) const SYSCALL: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
pub(crate) const RETURN: [u8; 4] = 0xd65f_03c0_u32.to_le_bytes();
pub(crate) const MAX_LENGTH: usize = LENGTH as usize;
pub(crate) const ALIGNMENT: usize = LENGTH as usize;
/// Zero, because a marker on aarch64 is a single nop, with no longer nop after it as on x86-64.
pub(crate) const LONG_NOP_OFFSET: u64 = 0;

pub(super) fn first_word(code: &[u8]) -> Option<u32> {
    code.first_chunk().copied().map(u32::from_le_bytes)
}

/// An instruction that we emulate by editing a stopped thread's registers, because a relocated copy
/// might not reach its target. It is a branch, or it sets a register to a constant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Emulated(pub(super) u32);

impl Emulated {
    pub(crate) fn of(code: &[u8]) -> Option<Self> {
        use Instruction::{Branch, Call, CallRegister, Set};
        let word = first_word(code)?;
        matches!(decode(word, 0), Branch { .. } | Call { .. } | CallRegister { .. } | Set { .. })
            .then_some(Self(word))
    }
}

/// The length of the first instruction, if it is a no-op that can be skipped.
pub(crate) fn nop_length(code: &[u8]) -> Option<u64> {
    let is_bti = first_word(code)? & !0xc0 == 0xd503_241f;
    (is_bti || code.starts_with(&NOP)).then_some(LENGTH)
}

/// Whether the first instruction is a PC-relative literal load, which a uprobe would break. The
/// kernel runs a vector literal load out of line, where it reads the wrong address. Before Linux
/// 6.12, other literal loads can crash the kernel itself.
pub(crate) fn is_broken_by_uprobe(code: &[u8]) -> bool {
    first_word(code).is_some_and(|word| matches!(decode(word, 0), Instruction::LoadLiteral { .. }))
}

/// Whether a uprobe on `code` is emulated by the kernel instead of single-stepped. The kernel
/// emulates the instructions that depend on their own address.
pub(crate) fn is_emulated_by_uprobe(code: &[u8]) -> bool {
    Emulated::of(code).is_some()
}

/// The address of the trap that a thread hit, given its program counter at the stop.
pub(crate) fn trap_address(stopped_at: u64) -> u64 {
    stopped_at
}

/// Always false. On x86-64, a prologue makes newer kernels add the caller to a uprobe's stack
/// sample, but on aarch64 they never do.
pub(crate) fn has_prologue(_function: &[u8]) -> bool {
    false
}
