//! The registers of one stack frame.

/// The address bits of a return address. Pointer authentication puts its signature above them.
pub(super) const AARCH64_ADDRESS_MASK: u64 = (1 << 48) - 1;

/// The registers that a walk needs, as they are in one frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameRegisters {
    pub(crate) pc: u64,
    pub(crate) stack_pointer: u64,
    pub(super) frame_pointer: u64,
    /// The link register. `None` on x86-64, and in every frame but the innermost.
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
