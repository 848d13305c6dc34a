//! Trampoline types that x86-64 and aarch64 share.

/// The memory layout that trampolines rely on. Offsets are from the start of a `RingState`.
pub(crate) struct RingLayout {
    /// The address of the table in which a thread finds its ring.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "a register holds the ring"))]
    pub(crate) key_table: u64,
    /// The offset and value of the 32-bit magic number that identifies a ring's state.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "the table holds only rings"))]
    pub(crate) magic: (i32, u32),
    /// The offset of eight words of scratch space for the trampoline.
    pub(crate) frame: i32,
    /// The offsets of the fields `head`, `tail` and `size`. Each field is a 32-bit count of words.
    pub(crate) head: i32,
    pub(crate) tail: i32,
    pub(crate) size: i32,
    pub(crate) address: i32,
    pub(crate) was_full: i32,
    pub(crate) stack: StackLayout,
    /// Whether `--instrument` also records calls. Only timestamps then order its calls and our
    /// hits.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code, reason = "no two readings are equal"))]
    pub(crate) is_beside_hooks: bool,
    /// The bit positions of the length and the time in a record's header.
    pub(crate) length_shift: u32,
    pub(crate) time_shift: u32,
}

/// A trampoline compares and sends the stack in aligned lines of this many bytes.
pub(crate) const STACK_LINE: usize = 64;

/// The offsets of the `StackState` fields, which a trampoline uses to copy its thread's stack.
pub(crate) struct StackLayout {
    pub(crate) low: i32,
    pub(crate) top: i32,
    pub(crate) to_snapshot: i32,
    pub(crate) sent_from: i32,
    pub(crate) scratch: i32,
}

/// The bytes to write for a relay, at run-time addresses. A relay is a long jump placed near a site
/// that has room only for a short jump.
pub(crate) struct RelayBytes {
    pub(crate) start: u64,
    /// The address of the long jump to the trampoline. If it is above `start`, then `bytes`
    /// overwrite live instructions, and begin with a jump to a copy of those instructions.
    pub(crate) jump_at: u64,
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "a thread stays at its `brk`"))]
pub(crate) enum Position {
    /// The hit is not recorded yet, so the thread can safely restart at the site.
    BeforeCommit,
    AfterCommit,
    /// The thread is at a copy of the instruction at this address. Its registers are the program's.
    AtCopy(u64),
    /// The thread is at the trampoline's final jump, which leads to this address.
    AtEnd(u64),
    /// The thread has just executed one of the trampoline's traps.
    Trapped,
}
