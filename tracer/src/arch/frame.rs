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
    /// By offsets from the stack or frame pointer, with framehop.
    Offsets,
    /// By evaluating the row, as in a signal's frame and on a realigned stack. framehop reads no
    /// memory in an expression, and would fall back on the frame pointer without a word.
    Expressions,
}
