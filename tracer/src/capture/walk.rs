//! Walks a hit's stack, in a stopped thread or in the copy that a trampoline sent.

use super::extras::Unwind;
use crate::arch::abi;
use crate::arch::unwind::FrameRegisters;
use crate::event::{Event, Stream};
use crate::units::Address;
use crate::unwind::{StackMemory, Unwinder};

/// The most frames in a frame-pointer walk. It matches the kernel's default limit.
const MAX_FRAMES: usize = 127;

#[derive(Clone, Copy)]
pub(super) struct Walk {
    pub(super) method: Unwind,
    pub(super) frame: FrameRegisters,
    /// Whether the hit is at a function's entry, where the function has no frame yet.
    pub(super) at_entry: bool,
}

impl Walk {
    pub(super) fn run(
        self,
        unwinder: &mut Unwinder,
        stream: &mut Stream<'_>,
        hit: &mut Event,
        memory: &mut impl StackMemory,
    ) {
        match self.method {
            Unwind::Tables => unwinder.walk(stream, hit, self.frame, memory),
            Unwind::FramePointers => {
                self.follow_frame_pointers(memory, &mut hit.stack);
                unwinder.check(stream, hit);
            }
        }
    }

    fn follow_frame_pointers(self, memory: &mut impl StackMemory, stack: &mut Vec<Address>) {
        let code = |saved: u64| Address(abi::code_address(saved));
        stack.push(Address(self.frame.pc));
        if self.at_entry {
            stack.extend(self.frame.return_address(|at| memory.word(at)).map(code));
        }
        let mut frame = self.frame.frame_pointer();
        let mut floor = self.frame.stack_pointer;
        // The frame pointer may be garbage, so stop unless each frame lies above the previous one.
        while stack.len() < MAX_FRAMES
            && frame >= floor
            && frame.is_multiple_of(8)
            && let Some(above) = memory.word(frame)
            && let Some(caller @ 1..) = memory.word(frame.wrapping_add(8))
        {
            stack.push(code(caller));
            floor = frame.saturating_add(16);
            frame = above;
        }
    }
}
