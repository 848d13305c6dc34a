//! The registers of one stack frame.

/// The mask that strips the pointer authentication signature from a return address.
pub(super) const AARCH64_ADDRESS_MASK: u64 = (1 << 48) - 1;

/// The registers of one stack frame that unwinding needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameRegisters {
    pub(crate) pc: u64,
    pub(crate) stack_pointer: u64,
    pub(super) frame_pointer: u64,
    /// The link register. `None` on x86-64, and in every frame but the innermost.
    pub(super) link: Option<u64>,
}

#[cfg(traceable)]
impl FrameRegisters {
    /// Consumes the registers that a trampoline's `put_frame` wrote at the start of `words`.
    #[inline]
    pub(crate) fn read(words: &mut &[u64]) -> Option<Self> {
        let mut next = || words.split_off_first().copied();
        let [pc, stack_pointer, frame_pointer] = [next()?, next()?, next()?];
        let link = if cfg!(target_arch = "aarch64") { Some(next()?) } else { None };
        Some(Self { pc, stack_pointer, frame_pointer, link })
    }

    pub(crate) fn frame_pointer(&self) -> u64 {
        self.frame_pointer
    }

    /// Given the registers at a return instruction, computes those after the return to `address`.
    pub(crate) fn after_return(self, address: u64) -> Self {
        let popped = if self.link.is_some() { 0 } else { 8 };
        Self { pc: address, stack_pointer: self.stack_pointer.wrapping_add(popped), ..self }
    }

    /// The raw return address. This is valid only for the frame at a function's first instruction.
    pub(crate) fn return_address(&self, word: impl FnOnce(u64) -> Option<u64>) -> Option<u64> {
        self.link.or_else(|| word(self.stack_pointer))
    }
}

impl FrameRegisters {
    /// Whether `caller` lies further up the stack, as a real caller must. The stack pointers may be
    /// equal if there is a link register, since a leaf function may then use no stack.
    #[inline]
    pub(crate) fn is_below(&self, caller: &Self) -> bool {
        caller.stack_pointer > self.stack_pointer
            || (caller.stack_pointer == self.stack_pointer && self.link.is_some())
    }
}
