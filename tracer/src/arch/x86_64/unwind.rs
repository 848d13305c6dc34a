//! The frames of x86-64.

use std::sync::Arc;

use framehop::Unwinder as _;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use gimli::{CfaRule, RegisterRule, UnwindTableRow, X86_64};

use crate::arch::frame::{FramePointer, FrameRegisters, Method, ReadWord};

pub(in crate::arch) fn classify(row: &UnwindTableRow<usize>) -> (Method, FramePointer) {
    let saved = row.register(X86_64::RBP);
    let is_untouched = matches!(saved, None | Some(RegisterRule::SameValue));
    let (is_plain, frame_pointer) = match (row.cfa(), &saved) {
        (CfaRule::RegisterAndOffset { register: X86_64::RBP, offset }, _) => {
            (*offset == 16 && saved == Some(RegisterRule::Offset(-16)), FramePointer::Own)
        }
        (CfaRule::RegisterAndOffset { register: X86_64::RSP, offset }, _) => {
            // framehop counts in words.
            let is_in_words = |offset: i64| offset % 8 == 0;
            let is_saved = matches!(saved, Some(RegisterRule::Offset(at)) if is_in_words(at));
            let state = if is_untouched { FramePointer::Untouched } else { FramePointer::Reused };
            (is_in_words(*offset) && (is_untouched || is_saved), state)
        }
        _ if is_untouched => (false, FramePointer::Untouched),
        // GCC realigns the stack under a frame pointer, and copies the return address above it.
        _ => (false, FramePointer::Own),
    };
    let method = match row.register(X86_64::RA) {
        None | Some(RegisterRule::Undefined) => Method::Outermost,
        Some(RegisterRule::Offset(-8)) if is_plain => Method::Offsets,
        Some(_) => Method::Expressions,
    };
    (method, frame_pointer)
}

pub(in crate::arch) fn step(
    unwinder: &UnwinderX86_64<Arc<[u8]>>,
    address: u64,
    frame: FrameRegisters,
    cache: &mut CacheX86_64,
    read: &mut ReadWord<'_>,
) -> Option<FrameRegisters> {
    let mut registers = UnwindRegsX86_64::new(frame.pc, frame.stack_pointer, frame.frame_pointer);
    let address = framehop::FrameAddress::InstructionPointer(address);
    let mut read = |at: u64| read(at).ok_or(());
    let pc = unwinder.unwind_frame(address, &mut registers, cache, &mut read).ok()??;
    Some(FrameRegisters {
        pc,
        stack_pointer: registers.sp(),
        frame_pointer: registers.bp(),
        link: None,
    })
}
