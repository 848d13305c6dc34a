//! The instructions that tracing plants or skips.

use super::scan::{NOPS, SHORT_NOP};

pub(crate) const TRAP: [u8; 1] = [0xcc];
/// The `si_code` of the SIGTRAP that [`TRAP`] raises.
pub(crate) const TRAP_CODE: libc::c_int = libc::SI_KERNEL;
/// What the kernel plants for a uprobe.
pub(crate) const UPROBE_TRAP: [u8; 1] = TRAP;
pub(crate) const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub(crate) const RETURN: [u8; 1] = [0xc3];
pub(crate) const MAX_LENGTH: usize = 16;
pub(crate) const ALIGNMENT: usize = 1;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// The offset of the long nop within a site, for the sites that have one.
pub(crate) const LONG_NOP_OFFSET: u64 = SHORT_NOP.len() as u64;

/// An instruction that we emulate by setting a stopped thread's registers. The only one is the `mov
/// $NUMBER, %eax` that starts a system call wrapper.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Emulated {
    pub(super) number: u32,
}

impl Emulated {
    pub(super) const LENGTH: u64 = 5;

    pub(crate) fn of(code: &[u8]) -> Option<Self> {
        let number = code.strip_prefix(&[0xb8])?.first_chunk()?;
        Some(Self { number: u32::from_le_bytes(*number) })
    }
}

/// The length of the first instruction, if it does nothing and so can be skipped.
pub(crate) fn nop_length(code: &[u8]) -> Option<u64> {
    let mut skippable = NOPS.iter().copied().chain([&ENDBR64[..]]);
    skippable.find(|nop| code.starts_with(nop)).map(|nop| nop.len() as u64)
}

/// The address of the trap that a thread hit, given its instruction pointer at the stop.
pub(crate) fn trap_address(stopped_at: u64) -> u64 {
    stopped_at.wrapping_sub(TRAP.len() as u64)
}

/// Whether a uprobe would break the first instruction. On x86-64 it never does, because the kernel
/// refuses to probe an instruction that it cannot handle.
pub(crate) fn is_broken_by_uprobe(_code: &[u8]) -> bool {
    false
}

/// Whether the kernel emulates the instruction at the start of `code` under a uprobe, instead of
/// single-stepping it. It does so for a nop, a `push` of a register, and a relative jump or call.
pub(crate) fn is_emulated_by_uprobe(code: &[u8]) -> bool {
    matches!(
        code,
        [0x90 | 0x50..=0x57 | 0x70..=0x7f | 0xe8 | 0xe9 | 0xeb, ..]
            | [0x41, 0x50..=0x57, ..]
            | [0x0f, 0x80..=0x8f, ..]
    )
}

/// Whether a function starts with `push %rbp` or `endbr64`. At a uprobe on such a function, newer
/// kernels add the function's caller to the stack trace themselves.
pub(crate) fn has_prologue(function: &[u8]) -> bool {
    function.starts_with(&[0x55]) || function.starts_with(&ENDBR64)
}
