//! Emits the code that copies a thread's stack to its ring buffer. See `capture/jump/stack.rs`.

use super::{AsmResult, Builder, END, FORM, SLOT, SOURCE, SPARE, START, TEMPORARY, VALUE};
use crate::arch::aarch64::jump::assembler::Operation::{Add, Compare, Subtract};
use crate::arch::aarch64::jump::assembler::{If, SystemRegister, ZERO};
use crate::arch::aarch64::register::SP;
use crate::arch::aarch64::registers::{FRAME_POINTER, LINK};
use crate::arch::trampoline::STACK_LINE;

pub(crate) const FRAME_WORDS: usize = 4;
/// How many bytes below the stack pointer are copied: none, since aarch64 has no red zone.
pub(crate) const SENT_BELOW_STACK_POINTER: u64 = 0;

const LINE: u32 = STACK_LINE as u32;
/// The register that points to the snapshot's copy of the stack line at `SOURCE`.
const SNAPSHOT: u32 = FORM;
/// The register with the lowest stack address that the snapshot held before this hit.
const SENT_BEFORE: u32 = SPARE;

impl Builder<'_> {
    /// Emits code that sends each 64-byte line of the stack that changed since it was last sent, in
    /// records of at most `max_words`. The code bails out if the thread is on another stack.
    pub(crate) fn send_stack(&mut self, tag: u8, max_words: u32) -> AsmResult {
        let stack = &self.ring.stack;
        let [low, top, to_snapshot, sent_from, sent_after] =
            [stack.low, stack.top, stack.to_snapshot, stack.sent_from, stack.scratch]
                .map(i32::cast_unsigned);
        let [next_record, changed, advance, compare, publish] =
            std::array::from_fn(|_| self.label());
        let offsets = || (0..LINE).step_by(8);

        self.original(SOURCE, SP);
        let asm = &mut self.asm;
        asm.load(SENT_BEFORE, SLOT, sent_from, 8);
        asm.set(VALUE, u64::MAX);
        asm.store(VALUE, SLOT, sent_from, 8);
        self.compare_state(top);
        self.asm.branch(If::NotAbove, self.bail);
        self.compare_state(low);
        let asm = &mut self.asm;
        asm.branch(If::Above, self.bail);
        asm.extract(TEMPORARY, SOURCE, 0..LINE.ilog2(), false);
        asm.operate(Subtract, [SOURCE, SOURCE, TEMPORARY], 0);
        asm.store(SOURCE, SLOT, sent_after, 8);
        asm.operate(Compare, [ZERO, SENT_BEFORE, SOURCE], 0);
        asm.branch(If::Above, next_record);
        asm.store(SENT_BEFORE, SLOT, sent_after, 8);

        asm.place(next_record);
        self.start_record(max_words)?;
        let asm = &mut self.asm;
        asm.add_constant(END, END, -8);
        asm.load(SNAPSHOT, SLOT, to_snapshot, 8);
        asm.operate(Add, [SNAPSHOT, SNAPSHOT, SOURCE], 0);
        asm.branch(If::Always, compare);

        // Each word is loaded only once, since another thread may be changing it.
        asm.place(changed);
        asm.store(SOURCE, END, 0, 8);
        for offset in offsets() {
            asm.load(VALUE, SOURCE, offset, 8);
            asm.store(VALUE, END, 8 + offset, 8);
            asm.store(VALUE, SNAPSHOT, offset, 8);
        }
        asm.add_constant(END, END, (8 + LINE).cast_signed());
        self.next_line();
        let asm = &mut self.asm;
        asm.operate(Subtract, [VALUE, END, START], 0);
        asm.set(TEMPORARY, (8 * max_words - (8 + LINE)).into());
        asm.operate(Compare, [ZERO, VALUE, TEMPORARY], 0);
        asm.branch(If::Above, publish);

        asm.place(advance);
        self.compare_state(top);
        let asm = &mut self.asm;
        asm.branch(If::NotAbove, publish);
        asm.place(compare);
        asm.operate(Compare, [ZERO, SOURCE, SENT_BEFORE], 0);
        asm.branch(If::Below, changed);
        for offset in offsets() {
            asm.load(VALUE, SOURCE, offset, 8);
            asm.load(TEMPORARY, SNAPSHOT, offset, 8);
            asm.operate(Compare, [ZERO, VALUE, TEMPORARY], 0);
            asm.branch(If::NotEqual, changed);
        }
        self.next_line();
        self.asm.branch(If::Always, advance);

        self.asm.place(publish);
        self.asm.read_system(VALUE, SystemRegister::Counter);
        self.publish(tag);
        self.compare_state(top);
        let asm = &mut self.asm;
        asm.branch(If::Above, next_record);
        asm.load(VALUE, SLOT, sent_after, 8);
        asm.store(VALUE, SLOT, sent_from, 8);
        Ok(())
    }

    fn compare_state(&mut self, offset: u32) {
        self.asm.load(TEMPORARY, SLOT, offset, 8);
        self.asm.operate(Compare, [ZERO, TEMPORARY, SOURCE], 0);
    }

    fn next_line(&mut self) {
        for register in [SOURCE, SNAPSHOT] {
            self.asm.add_constant(register, register, LINE.cast_signed());
        }
    }

    /// Appends the site's pc, sp, x29 and x30 to the record. Unwinding starts from them.
    pub(crate) fn put_frame(&mut self) -> AsmResult {
        self.put_word(self.window.site.wrapping_add(self.bias))?;
        for register in [SP, FRAME_POINTER, LINK] {
            self.original(VALUE, register);
            self.put(VALUE);
        }
        Ok(())
    }
}
