//! One frame of a stack, and what unwind tables say of it.

/// Reads a word of the stack.
pub(crate) type ReadWord<'a> = dyn FnMut(u64) -> Option<u64> + 'a;

/// The registers that a walk needs, as they are in one frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameRegisters {
    pub(crate) pc: u64,
    pub(crate) stack_pointer: u64,
    pub(super) frame_pointer: u64,
    /// The register that a call puts its return address in. Only the innermost frame has it.
    pub(super) link: Option<u64>,
}

impl FrameRegisters {
    /// Whether `caller` lies further up the stack, as a true caller does. A function that keeps its
    /// return address in a register may use no stack at all.
    pub(crate) fn is_below(&self, caller: &Self) -> bool {
        caller.stack_pointer > self.stack_pointer
            || (caller.stack_pointer == self.stack_pointer && self.link.is_some())
    }
}

/// What a function has done with the frame pointer, at one of its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FramePointer {
    /// It points to the function's own frame.
    Own,
    /// It is still the caller's, so a walk by frame pointers skips that caller.
    Untouched,
    /// It may hold anything.
    Reused,
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// There is no caller: the thread starts here.
    Outermost,
    Offsets(Offsets),
    /// By evaluating the row, as in a signal's frame and on a realigned stack.
    Expressions,
}

/// A row that has only offsets, as nearly all do. It can be kept, and applied with no table at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offsets {
    /// Whether `cfa` counts from the frame pointer, and not from the stack pointer.
    pub(super) is_from_frame_pointer: bool,
    pub(super) cfa: i64,
    /// Each is where the register is saved, counted from the CFA.
    pub(super) frame_pointer: Option<i64>,
    pub(super) return_address: i64,
}
