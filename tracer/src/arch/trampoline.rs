//! What the trampolines of both processors have in common.

use std::ops::Range;

/// Where the rings' slots lie in the target, and the offset of each field within a slot.
pub(crate) struct RingLayout {
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "the table holds only slots"))]
    pub(crate) slots: Range<u64>,
    /// The address of the table in which a thread finds its slot.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "a register holds the slot"))]
    pub(crate) key_table: u64,
    /// These three are 32 bits wide, and count words.
    pub(crate) head: i32,
    pub(crate) tail: i32,
    pub(crate) size: i32,
    pub(crate) address: i32,
    pub(crate) was_full: i32,
    /// In a record's header.
    pub(crate) length_shift: u32,
    pub(crate) time_shift: u32,
}

/// Where in a trampoline a thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "no instruction is moved"))]
pub(crate) enum Position {
    /// Its hit is not recorded, so it may start again.
    BeforeCommit,
    AfterCommit,
    /// At the copy of the instruction at this address. Its registers are the program's.
    AtCopy(u64),
    /// At the jump back to this address.
    AtEnd(u64),
    /// It has run past the trap, with the program's registers.
    Trapped,
}
