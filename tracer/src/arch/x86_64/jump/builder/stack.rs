//! Emits the code that copies a thread's stack to its ring buffer. See `capture/jump/stack.rs`.

use iced_x86::code_asm::{ptr, qword_ptr, rax, rcx, rdi, rdx, rsi};

use super::{AsmResult, Builder};
use crate::arch::trampoline::STACK_LINE;
use crate::arch::x86_64::abi::RED_ZONE;
use crate::arch::x86_64::register::named::{BP, SP};

/// How many words [`Builder::put_frame`] writes.
pub(crate) const FRAME_WORDS: usize = 3;
/// We also send the red zone, because a leaf function may save the frame pointer there.
pub(crate) const SENT_BELOW_STACK_POINTER: u64 = RED_ZONE;

const LINE: i32 = STACK_LINE as i32;

impl Builder<'_> {
    /// Emits code that sends each 64-byte line of the stack that changed since it was last sent, in
    /// records of at most `max_words`. The code bails out if the thread is on another stack.
    pub(crate) fn send_stack(&mut self, tag: u8, max_words: u32) -> AsmResult {
        let word = |offset: i32| qword_ptr(offset).gs();
        let stack = &self.ring.stack;
        let [low, top, to_snapshot, sent_from] =
            [stack.low, stack.top, stack.to_snapshot, stack.sent_from].map(word);
        let [sent_before, sent_after, line] = [0, 8, 16].map(|at| word(stack.scratch + at));
        let [mut next_record, mut changed, mut advance, mut compare, mut publish] =
            std::array::from_fn(|_| self.label());
        let offsets = || (0..LINE).step_by(8);

        // `rdx` walks up the stack, and `rdx + rcx` is the matching address in the snapshot.
        self.original(rdx, SP)?;
        let asm = &mut self.asm;
        asm.mov(rax, sent_from)?;
        asm.mov(sent_from, -1)?;
        asm.cmp(rdx, top)?;
        asm.jae(self.bail)?;
        asm.cmp(rdx, low)?;
        asm.jb(self.bail)?;
        asm.sub(rdx, SENT_BELOW_STACK_POINTER as i32)?;
        asm.and(rdx, -LINE)?;
        asm.mov(sent_before, rax)?;
        asm.cmp(rax, rdx)?;
        asm.cmova(rax, rdx)?;
        asm.mov(sent_after, rax)?;

        asm.set_label(&mut next_record)?;
        self.start_record(max_words)?;
        let asm = &mut self.asm;
        asm.sub(rsi, 8)?;
        asm.mov(rcx, to_snapshot)?;
        asm.jmp(compare)?;

        // Each word is loaded only once, since another thread may be changing it.
        asm.set_label(&mut changed)?;
        asm.mov(qword_ptr(rsi), rdx)?;
        for offset in offsets() {
            asm.mov(rax, qword_ptr(rdx + offset))?;
            asm.mov(qword_ptr(rsi + (8 + offset)), rax)?;
            asm.mov(qword_ptr(rdx + rcx + offset), rax)?;
        }
        asm.add(rsi, 8 + LINE)?;
        asm.add(rdx, LINE)?;
        asm.lea(rax, ptr(rdi + (8 * max_words.cast_signed() - (8 + LINE))))?;
        asm.cmp(rsi, rax)?;
        asm.ja(publish)?;

        asm.set_label(&mut advance)?;
        asm.cmp(rdx, top)?;
        asm.jae(publish)?;
        asm.set_label(&mut compare)?;
        asm.cmp(rdx, sent_before)?;
        asm.jb(changed)?;
        for offset in offsets() {
            asm.mov(rax, qword_ptr(rdx + offset))?;
            asm.cmp(rax, qword_ptr(rdx + rcx + offset))?;
            asm.jne(changed)?;
        }
        asm.add(rdx, LINE)?;
        asm.jmp(advance)?;

        asm.set_label(&mut publish)?;
        asm.mov(line, rdx)?;
        // This timestamp only has to precede the hit's own, so the faster `rdtsc` will do.
        asm.rdtsc()?;
        self.publish(tag)?;
        let asm = &mut self.asm;
        asm.mov(rdx, line)?;
        asm.cmp(rdx, top)?;
        asm.jb(next_record)?;
        asm.mov(rax, sent_after)?;
        asm.mov(sent_from, rax)
    }

    /// Appends the site's `rip`, `rsp` and `rbp` to the record. Unwinding starts from them.
    pub(crate) fn put_frame(&mut self) -> AsmResult {
        self.put_word(self.window.site.wrapping_add(self.bias))?;
        for register in [SP, BP] {
            self.original(rax, register)?;
            self.put_value()?;
        }
        Ok(())
    }
}
