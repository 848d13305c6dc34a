//! The instructions that tracing plants, skips or looks for.

/// `int3`, which is also what the kernel plants for a uprobe.
pub(crate) const TRAP: [u8; 1] = [0xcc];
pub(crate) const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub(crate) const RETURN: [u8; 1] = [0xc3];
/// No instruction is longer.
pub(crate) const MAX_LENGTH: usize = 16;

const SHORT_NOP: [u8; 1] = [0x90];
const LONG_NOP: [u8; 10] = [0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
pub(crate) const NOPS: &[&[u8]] =
    &[&SHORT_NOP, &[0x66, 0x90], &[0x0f, 0x1f, 0x44, 0, 0], &LONG_NOP];
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// How far past its site the long nop lies, where [`has_long_nop`].
pub(crate) const LONG_NOP_OFFSET: u64 = SHORT_NOP.len() as u64;

/// Whether a site is a 1-byte nop and then a 10-byte one, as our own macro makes it.
pub(crate) fn has_long_nop(site: &[u8]) -> bool {
    site.strip_prefix(&SHORT_NOP).is_some_and(|next| next.starts_with(&LONG_NOP))
}

/// The number in `mov $NUMBER, %eax`, with which a wrapper of a system call starts, and the
/// instruction's length.
pub(crate) fn syscall_number_load(code: &[u8]) -> Option<(u32, u64)> {
    let number = code.strip_prefix(&[0xb8])?.first_chunk()?;
    Some((u32::from_le_bytes(*number), 5))
}

/// The length of the first instruction, if it does nothing and so can be skipped.
pub(crate) fn nop_length(code: &[u8]) -> Option<u64> {
    let mut skippable = NOPS.iter().copied().chain([&ENDBR64[..]]);
    skippable.find(|nop| code.starts_with(nop)).map(|nop| nop.len() as u64)
}

/// The address of the trap that a thread ran into, given where it has stopped.
pub(crate) fn trap_address(stopped_at: u64) -> u64 {
    stopped_at.wrapping_sub(TRAP.len() as u64)
}

/// Whether a function starts with `push %rbp` or `endbr64`. At a uprobe on such a function, newer
/// kernels add its caller to the stack themselves.
pub(crate) fn has_prologue(function: &[u8]) -> bool {
    function.starts_with(&[0x55]) || function.starts_with(&ENDBR64)
}

/// A direct branch with a 32-bit distance.
#[derive(Clone, Copy)]
pub(crate) enum Branch {
    Call = 0xe8,
    Jump = 0xe9,
}

/// Where each five bytes that look like `branch` would go, in `code` that lies at `address`.
pub(crate) fn branch_targets(code: &[u8], address: u64, branch: Branch) -> Vec<u64> {
    let target = |(at, &[opcode, distance @ ..]): (u64, &[u8; 5])| {
        let next = address.wrapping_add(at + 5);
        (opcode == branch as u8)
            .then(|| next.wrapping_add_signed(i32::from_le_bytes(distance).into()))
    };
    (0..).zip(code.array_windows()).filter_map(target).collect()
}
