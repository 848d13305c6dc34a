//! What the trampolines of both processors have in common.

/// How a thread finds the state of its ring, and the offset of each field in that.
pub(crate) struct RingLayout {
    /// The address of the table in which a thread finds its ring.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "a register holds the ring"))]
    pub(crate) key_table: u64,
    /// The offset and value of the 32 bits that mark a ring.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "the table holds only rings"))]
    pub(crate) magic: (i32, u32),
    /// Eight words for the trampoline.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "its frame is on the stack"))]
    pub(crate) frame: i32,
    /// These three are 32 bits wide, and count words.
    pub(crate) head: i32,
    pub(crate) tail: i32,
    pub(crate) size: i32,
    pub(crate) address: i32,
    pub(crate) was_full: i32,
    /// Whether hooks record calls too. Only its time then orders a hit among those.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "no two readings are equal"))]
    pub(crate) is_beside_hooks: bool,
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
    /// It has run past a trap.
    Trapped,
}
