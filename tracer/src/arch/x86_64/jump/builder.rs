//! Assembles a trampoline from steps, so that the caller need not name any register.
//!
//! The steps work on a *value* (`rax`), a *source* address (`rdx`), and the record being written,
//! which runs from `rdi` to `rsi`. `gs_base` points to the state of the thread's ring.

pub(super) mod stack;

use std::ops::RangeBounds;

use iced_x86::code_asm::{
    AsmMemoryOperand, AsmRegister64, AsmRegisterXmm, CodeAssembler, CodeLabel, ah, al, ax,
    byte_ptr, cl, dword_ptr, eax, ecx, edx, esi, ptr, qword_ptr, r8, r9, r10, r11, r12, r13, r14,
    r15, rax, rbp, rbx, rcx, rdi, rdx, rsi, rsp, sp, word_ptr, xmm, xmmword_ptr,
};
use iced_x86::{BlockEncoderOptions, IcedError, Instruction};

use super::trampoline::{FLAGS_SLOT, SCRATCH, Trampoline};
use super::window::Window;
use crate::arch::operand::{Anchor, Memory, Operand, Register};
use crate::arch::trampoline::RingLayout;
use crate::arch::x86_64::code::MAX_LENGTH;
use crate::arch::x86_64::register::named::{BP, SP};

pub(crate) type AsmResult<T = ()> = Result<T, IcedError>;
pub(crate) type Label = CodeLabel;

/// The offsets of two scratch words, which hold where a string's copy starts and where it must end.
const TEXT_SLOT: i32 = FLAGS_SLOT + 8;
const LIMIT_SLOT: i32 = FLAGS_SLOT + 16;

pub(crate) struct Builder<'a> {
    asm: CodeAssembler,
    ring: &'a RingLayout,
    bias: u64,
    window: &'a Window,
    record: Label,
    ax_saved: Label,
    check: Label,
    ax_restored: Label,
    sp_restored: Label,
    body: Label,
    done: Label,
    exit: Label,
    copies: Vec<(Label, u64)>,
    back: Label,
    full: Label,
    bail: Label,
    trap: Label,
    no_ring: Label,
    displaced: Label,
    /// The labels of the constants 0x0101… and 0x8080…, used to find a NUL byte in a word.
    low_bits: Label,
    high_bits: Label,
}

fn whole(register: Register) -> AsmRegister64 {
    [rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15]
        [usize::from(register.0)]
}

fn vector(number: u8) -> AsmRegisterXmm {
    xmm::get_xmm(iced_x86::Register::XMM0 + u32::from(number)).unwrap_or(xmm::xmm0)
}

/// The word at `offset` in the thread's register save area, addressed through `gs`.
fn in_frame(ring: &RingLayout, offset: i32) -> AsmMemoryOperand {
    qword_ptr(ring.frame + offset).gs()
}

impl<'a> Builder<'a> {
    /// Starts a trampoline, and emits the code that saves the registers it will clobber.
    pub(crate) fn new(ring: &'a RingLayout, window: &'a Window, bias: u64) -> AsmResult<Self> {
        let mut asm = CodeAssembler::new(64)?;
        let mut builder = Self {
            ring,
            bias,
            window,
            record: asm.create_label(),
            ax_saved: asm.create_label(),
            check: asm.create_label(),
            ax_restored: asm.create_label(),
            sp_restored: asm.create_label(),
            body: asm.create_label(),
            done: asm.create_label(),
            exit: asm.create_label(),
            copies: Vec::new(),
            back: asm.create_label(),
            full: asm.create_label(),
            bail: asm.create_label(),
            trap: asm.create_label(),
            no_ring: asm.create_label(),
            displaced: asm.create_label(),
            low_bits: asm.create_label(),
            high_bits: asm.create_label(),
            asm,
        };
        builder.copy_instructions(..window.site)?;
        builder.save()?;
        builder.asm.set_label(&mut builder.body)?;
        Ok(builder)
    }

    fn save(&mut self) -> AsmResult {
        let Self { asm, ring, .. } = self;
        asm.set_label(&mut self.record)?;
        asm.bswap(rsp)?;
        asm.mov(sp, ax)?;
        asm.set_label(&mut self.ax_saved)?;
        asm.lahf()?;
        asm.seto(al)?;
        asm.set_label(&mut self.check)?;
        let (offset, magic) = ring.magic;
        asm.cmp(dword_ptr(offset).gs(), magic)?;
        asm.jne(self.no_ring)?;
        asm.mov(in_frame(ring, FLAGS_SLOT), rax)?;
        asm.mov(ax, sp)?;
        asm.set_label(&mut self.ax_restored)?;
        asm.xor(sp, sp)?;
        asm.bswap(rsp)?;
        asm.set_label(&mut self.sp_restored)?;
        for (register, offset) in SCRATCH.into_iter().zip((0_i32..).step_by(8)) {
            asm.mov(in_frame(ring, offset), whole(register))?;
        }
        Ok(())
    }

    fn restore(&mut self) -> AsmResult {
        let Self { asm, ring, .. } = self;
        // Adding 0x7f sets OF exactly when `seto` stored 1. `sahf` restores the other flags.
        asm.mov(rax, in_frame(ring, FLAGS_SLOT))?;
        asm.add(al, 0x7f)?;
        asm.sahf()?;
        for (register, offset) in SCRATCH.into_iter().zip((0_i32..).step_by(8)) {
            asm.mov(whole(register), in_frame(ring, offset))?;
        }
        Ok(())
    }

    /// Starts a ring buffer record of at most `max_words`, leaving two words for its header.
    pub(crate) fn start_record(&mut self, max_words: u32) -> AsmResult {
        let Self { asm, ring, .. } = self;
        asm.mov(ecx, dword_ptr(ring.head).gs())?;
        asm.mov(esi, dword_ptr(ring.size).gs())?;
        asm.lea(eax, ptr(rcx + max_words))?;
        asm.sub(eax, dword_ptr(ring.tail).gs())?;
        asm.cmp(eax, esi)?;
        asm.ja(self.full)?;

        asm.dec(esi)?;
        asm.and(ecx, esi)?;
        asm.mov(rdi, qword_ptr(ring.address).gs())?;
        asm.lea(rdi, ptr(rdi + rcx * 8))?;
        asm.lea(rsi, ptr(rdi + 16))
    }

    pub(crate) fn label(&mut self) -> Label {
        self.asm.create_label()
    }

    /// The label of the code that abandons the record and traps, so the tracer handles the hit.
    pub(crate) fn bail(&self) -> Label {
        self.bail
    }

    pub(crate) fn place(&mut self, label: &mut Label) -> AsmResult {
        self.asm.set_label(label)?;
        self.asm.zero_bytes()
    }

    pub(crate) fn go_to(&mut self, label: Label) -> AsmResult {
        self.asm.jmp(label)
    }

    fn original(&mut self, to: AsmRegister64, register: Register) -> AsmResult {
        let Window { pushed, saved_frame_pointer, .. } = *self.window;
        match (SCRATCH.iter().position(|&scratch| scratch == register), saved_frame_pointer) {
            (Some(at), _) => self.asm.mov(to, in_frame(self.ring, 8 * at as i32)),
            _ if register == SP => self.asm.lea(to, ptr(rsp + pushed)),
            (_, Some(offset)) if register == BP => {
                self.asm.mov(to, qword_ptr(rsp + (pushed + offset)))
            }
            _ => self.asm.mov(to, whole(register)),
        }
    }

    pub(crate) fn load_address(&mut self, memory: &Memory) -> AsmResult {
        let anchor = if memory.anchor == Anchor::Image { self.bias } else { 0 };
        self.asm.mov(rax, anchor.wrapping_add_signed(memory.displacement))?;
        if memory.anchor == Anchor::Thread {
            self.asm.rdfsbase(rcx)?;
            self.asm.add(rax, rcx)?;
        }
        let index = memory.index.map(|index| (index.register, index.scale));
        for (register, scale) in memory.base.map(|base| (base, 1)).into_iter().chain(index) {
            self.original(rcx, register)?;
            self.asm.lea(rax, ptr(rax + rcx * u32::from(scale)))?;
        }
        Ok(())
    }

    /// Loads `operand` into the low `size` bytes of the value register.
    pub(crate) fn load(&mut self, operand: &Operand, size: u8) -> AsmResult {
        match *operand {
            Operand::Constant(value) => self.asm.mov(rax, value),
            Operand::Address(address) => self.asm.mov(rax, address.0.wrapping_add(self.bias)),
            Operand::Register(register) => self.original(rax, register),
            Operand::HighByte(register) => {
                self.original(rax, register)?;
                self.asm.movzx(eax, ah)
            }
            Operand::Vector(number) => self.asm.movq(rax, vector(number)),
            Operand::Memory(ref memory) => {
                self.load_address(memory)?;
                self.load_member(0, size)
            }
            Operand::Unreadable(_) => self.go_to(self.bail),
        }
    }

    /// Loads `size` bytes from the address `rax + offset` into `rax`, the value register.
    pub(crate) fn load_member(&mut self, offset: i32, size: u8) -> AsmResult {
        let member: AsmMemoryOperand = rax + offset;
        match size {
            1 => self.asm.movzx(eax, byte_ptr(member)),
            2 => self.asm.movzx(eax, word_ptr(member)),
            4 => self.asm.mov(eax, dword_ptr(member)),
            _ => self.asm.mov(rax, qword_ptr(member)),
        }
    }

    pub(crate) fn extend(&mut self, size: u8, is_signed: bool) -> AsmResult {
        match (size, is_signed) {
            (1, true) => self.asm.movsx(rax, al),
            (2, true) => self.asm.movsx(rax, ax),
            (4, true) => self.asm.movsxd(rax, eax),
            (1, false) => self.asm.movzx(eax, al),
            (2, false) => self.asm.movzx(eax, ax),
            (4, false) => self.asm.mov(eax, eax),
            _ => Ok(()),
        }
    }

    pub(crate) fn if_null(&mut self, label: Label) -> AsmResult {
        self.asm.test(rax, rax)?;
        self.asm.jz(label)
    }

    pub(crate) fn set_source(&mut self, offset: i32) -> AsmResult {
        self.asm.lea(rdx, ptr(rax + offset))
    }

    pub(crate) fn put_value(&mut self) -> AsmResult {
        self.asm.mov(qword_ptr(rsi), rax)?;
        self.asm.add(rsi, 8)
    }

    /// Appends `word` to the record, and leaves the value register unchanged.
    pub(crate) fn put_word(&mut self, word: u64) -> AsmResult {
        self.asm.mov(rcx, word)?;
        self.asm.mov(qword_ptr(rsi), rcx)?;
        self.asm.add(rsi, 8)
    }

    pub(crate) fn put_vector(&mut self, number: u8) -> AsmResult {
        self.asm.movdqu(xmmword_ptr(rsi), vector(number))?;
        self.asm.add(rsi, 16)
    }

    /// Appends a header word, with `form` in byte 0 and the source's misalignment in byte 1. Leaves
    /// the misalignment in `ecx`, and aligns the source down so that no load crosses a page.
    fn put_form(&mut self, form: u8) -> AsmResult {
        let asm = &mut self.asm;
        asm.mov(ecx, edx)?;
        asm.and(ecx, 7)?;
        asm.and(rdx, -8)?;
        asm.mov(qword_ptr(rsi), i32::from(form))?;
        asm.mov(byte_ptr(rsi + 1), cl)?;
        asm.add(rsi, 8)
    }

    /// Appends a header word, then copies the source string word by word until a word holds a NUL.
    /// The header's high half is set to the number of bytes copied. A string longer than
    /// `max_words` is truncated if `may_cut`. Otherwise the trampoline bails out.
    pub(crate) fn put_text(&mut self, form: u8, max_words: u32, may_cut: bool) -> AsmResult {
        self.put_form(form)?;
        let asm = &mut self.asm;
        let mut next_word = asm.create_label();
        let mut end = asm.create_label();
        asm.mov(in_frame(self.ring, TEXT_SLOT), rsi)?;
        asm.lea(rax, ptr(rsi + 8 * max_words))?;
        asm.mov(in_frame(self.ring, LIMIT_SLOT), rax)?;
        // Set the bytes that precede the text in its first word to 0xff, so that none is a NUL.
        asm.shl(ecx, 3)?;
        asm.mov(eax, 1)?;
        asm.shl(rax, cl)?;
        asm.dec(rax)?;

        asm.set_label(&mut next_word)?;
        asm.or(rax, qword_ptr(rdx))?;
        asm.mov(qword_ptr(rsi), rax)?;
        asm.add(rsi, 8)?;
        asm.mov(rcx, rax)?;
        asm.sub(rcx, qword_ptr(self.low_bits))?;
        asm.not(rax)?;
        asm.and(rcx, rax)?;
        asm.test(qword_ptr(self.high_bits), rcx)?;
        asm.jnz(end)?;
        asm.add(rdx, 8)?;
        asm.xor(eax, eax)?;
        asm.cmp(rsi, in_frame(self.ring, LIMIT_SLOT))?;
        asm.jb(next_word)?;
        if !may_cut {
            asm.jmp(self.bail)?;
        }

        asm.set_label(&mut end)?;
        asm.mov(rcx, in_frame(self.ring, TEXT_SLOT))?;
        asm.mov(eax, esi)?;
        asm.sub(eax, ecx)?;
        asm.mov(dword_ptr(rcx - 4), eax)
    }

    /// Appends a header word, then bytes from the source pointer. The value register gives the byte
    /// count, capped at `limit`. The header has the count in its high half, and 1 in byte 2 if the
    /// count was capped. The trampoline bails out if the count is negative or above `max_bytes`.
    pub(crate) fn put_counted(&mut self, form: u8, limit: u32, max_bytes: u32) -> AsmResult {
        self.put_form(form)?;
        let asm = &mut self.asm;
        let mut within_limit = asm.create_label();
        let mut next_word = asm.create_label();
        let mut test = asm.create_label();
        asm.cmp(rax, limit.cast_signed())?;
        asm.jbe(within_limit)?;
        asm.jl(self.bail)?;
        asm.mov(eax, limit)?;
        asm.mov(byte_ptr(rsi - 6), 1)?;

        asm.set_label(&mut within_limit)?;
        asm.cmp(eax, max_bytes)?;
        asm.ja(self.bail)?;
        asm.mov(dword_ptr(rsi - 4), eax)?;
        asm.add(ecx, eax)?;
        asm.jmp(test)?;

        asm.set_label(&mut next_word)?;
        asm.mov(rax, qword_ptr(rdx))?;
        asm.mov(qword_ptr(rsi), rax)?;
        asm.add(rdx, 8)?;
        asm.add(rsi, 8)?;
        asm.sub(ecx, 8)?;
        asm.set_label(&mut test)?;
        asm.jg(next_word)
    }

    /// Fills in the record's header, with the time in `edx:eax`, and publishes the record.
    fn publish(&mut self, tag: u8) -> AsmResult {
        let Self { asm, ring, .. } = self;
        asm.shl(rdx, 32)?;
        asm.or(rax, rdx)?;
        asm.shl(rax, ring.time_shift)?;
        asm.sub(rsi, rdi)?;
        asm.shr(esi, 3)?;
        asm.lea(ecx, ptr(rsi - 1))?;
        asm.shl(ecx, ring.length_shift)?;
        asm.lea(rax, ptr(rax + rcx + u32::from(tag)))?;
        asm.mov(qword_ptr(rdi), rax)?;
        asm.add(dword_ptr(ring.head).gs(), esi)
    }

    /// Emits code that stores `id` and `TSC_AUX`, publishes the record, and leaves the trampoline.
    pub(crate) fn commit(&mut self, tag: u8, id: u32) -> AsmResult {
        // Use `rdtscp`, since `rdtsc` can execute out of order and give too early a timestamp.
        self.asm.rdtscp()?;
        self.asm.mov(dword_ptr(rdi + 8), id)?;
        self.asm.mov(dword_ptr(rdi + 12), ecx)?;
        self.publish(tag)?;
        self.asm.set_label(&mut self.done)?;
        self.restore()?;
        self.asm.set_label(&mut self.exit)?;
        self.asm.zero_bytes()?;
        self.copy_instructions(self.window.site..)?;
        self.asm.set_label(&mut self.back)?;
        self.asm.jmp(self.window.resume_at.wrapping_add(self.bias))?;
        self.add_bail()?;
        self.copy_displaced()
    }

    fn copy_instructions(&mut self, range: impl RangeBounds<u64>) -> AsmResult {
        let mut moved = self.window.moved.iter().filter(|it| range.contains(&it.ip()));
        moved.try_for_each(|instruction| self.copy(instruction))
    }

    fn copy(&mut self, instruction: &Instruction) -> AsmResult {
        self.label_copy_of(instruction.ip())?;
        let mut copy = with_bias(*instruction, self.bias);
        if self.window.redirects(instruction) {
            copy.set_near_branch64(as_target(self.record)?);
        }
        self.asm.add_instruction(copy)
    }

    /// Records that the next instruction emitted corresponds to link-time address `original`.
    fn label_copy_of(&mut self, original: u64) -> AsmResult {
        let mut label = self.asm.create_label();
        self.asm.set_label(&mut label)?;
        self.copies.push((label, original.wrapping_add(self.bias)));
        Ok(())
    }

    fn copy_displaced(&mut self) -> AsmResult {
        self.asm.set_label(&mut self.displaced)?;
        self.asm.zero_bytes()?;
        if let Some(relay) = &self.window.relay
            && !relay.displaced.is_empty()
        {
            relay.displaced.iter().try_for_each(|instruction| self.copy(instruction))?;
            self.label_copy_of(relay.code.end)?;
            self.asm.jmp(relay.code.end.wrapping_add(self.bias))?;
        }
        Ok(())
    }

    fn add_bail(&mut self) -> AsmResult {
        self.asm.set_label(&mut self.full)?;
        self.asm.mov(byte_ptr(self.ring.was_full).gs(), 1)?;
        self.asm.set_label(&mut self.bail)?;
        self.restore()?;
        let asm = &mut self.asm;
        for label in [&mut self.trap, &mut self.no_ring] {
            asm.set_label(label)?;
            asm.int3()?;
            // A trap leaves the pc here. Pad, so that this address belongs to no other code.
            asm.int3()?;
        }
        asm.set_label(&mut self.low_bits)?;
        asm.dq(&[0x0101_0101_0101_0101])?;
        asm.set_label(&mut self.high_bits)?;
        asm.dq(&[0x8080_8080_8080_8080])
    }

    pub(crate) fn max_size(&self) -> u64 {
        (self.asm.instructions().len() * MAX_LENGTH) as u64
    }

    /// Assembles the code to run at `entry`. Fails if a moved instruction's target is out of range.
    pub(crate) fn assemble(&mut self, entry: u64) -> AsmResult<(Vec<u8>, Trampoline)> {
        let code = self
            .asm
            .assemble_options(entry, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
        let copies =
            self.copies.iter().map(|(label, original)| Ok((code.label_ip(label)?, *original)));
        let trampoline = Trampoline {
            entry,
            record: code.label_ip(&self.record)?,
            ax_saved: code.label_ip(&self.ax_saved)?,
            check: code.label_ip(&self.check)?,
            ax_restored: code.label_ip(&self.ax_restored)?,
            sp_restored: code.label_ip(&self.sp_restored)?,
            body: code.label_ip(&self.body)?,
            done: code.label_ip(&self.done)?,
            copies: copies.collect::<AsmResult<_>>()?,
            exit: code.label_ip(&self.exit)?,
            back: code.label_ip(&self.back)?,
            resume_at: self.window.resume_at.wrapping_add(self.bias),
            full: code.label_ip(&self.full)?,
            bail: code.label_ip(&self.bail)?,
            trap: code.label_ip(&self.trap)?,
            no_ring: code.label_ip(&self.no_ring)?,
            displaced: code.label_ip(&self.displaced)?,
            frame: self.ring.frame,
        };
        Ok((code.inner.code_buffer, trampoline))
    }
}

/// The branch target by which iced refers to `label`. It is private, so read it from a dummy `jmp`.
fn as_target(label: Label) -> AsmResult<u64> {
    let mut asm = CodeAssembler::new(64)?;
    asm.jmp(label)?;
    Ok(asm.instructions()[0].near_branch64())
}

fn with_bias(mut instruction: Instruction, bias: u64) -> Instruction {
    if instruction.is_ip_rel_memory_operand() {
        instruction
            .set_memory_displacement64(instruction.memory_displacement64().wrapping_add(bias));
    } else if instruction.op0_kind() == iced_x86::OpKind::NearBranch64 {
        instruction.set_near_branch64(instruction.near_branch64().wrapping_add(bias));
    }
    instruction
}
