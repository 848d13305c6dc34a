//! The frames of aarch64. A call leaves its return address in x30, which a leaf never saves.

use std::sync::Arc;

use framehop::Unwinder as _;
use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use gimli::{AArch64, CfaRule, RegisterRule, UnwindTableRow};

use crate::arch::frame::{FramePointer, FrameRegisters, Method, ReadWord};

/// Pointer authentication signs a return address in the bits above these.
pub(in crate::arch) const ADDRESS_MASK: u64 = (1 << 48) - 1;

pub(in crate::arch) fn classify(row: &UnwindTableRow<usize>) -> (Method, FramePointer) {
    use RegisterRule::{Offset, SameValue, Undefined};
    let saved = [AArch64::X29, AArch64::X30].map(|register| row.register(register));
    let frame_pointer = match saved {
        [None | Some(SameValue), _] => FramePointer::Untouched,
        // A frame record is the two side by side.
        [Some(Offset(at)), Some(Offset(next))] if next.checked_sub(at) == Some(8) => {
            FramePointer::Own
        }
        _ => FramePointer::Reused,
    };
    let method = match (row.cfa(), saved) {
        (_, [_, Some(Undefined)]) => Method::Outermost,
        // With any other rule, framehop takes a saved frame pointer of 0 for the end of the stack.
        (
            &CfaRule::RegisterAndOffset { register: AArch64::SP, offset },
            [Some(Offset(frame)), Some(Offset(link))],
        ) if offset % 16 == 0 && frame % 8 == 0 && link % 8 == 0 => Method::Offsets,
        _ => Method::Expressions,
    };
    (method, frame_pointer)
}

pub(in crate::arch) fn step(
    unwinder: &UnwinderAarch64<Arc<[u8]>>,
    address: u64,
    frame: FrameRegisters,
    cache: &mut CacheAarch64,
    read: &mut ReadWord<'_>,
) -> Option<FrameRegisters> {
    let mut registers = UnwindRegsAarch64::new(0, frame.stack_pointer, frame.frame_pointer);
    let address = framehop::FrameAddress::InstructionPointer(address);
    let mut read = |at: u64| read(at).ok_or(());
    let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read).ok()??;
    Some(FrameRegisters {
        pc: pc & ADDRESS_MASK,
        stack_pointer: registers.sp(),
        frame_pointer: registers.fp(),
        link: None,
    })
}
