//! Assembles an aarch64 trampoline. The x86-64 builder describes the steps, which are the same.

pub(super) mod stack;

use super::assembler::Operation::{Add, And, Compare, Or, Subtract, Test, Xor};
use super::assembler::{Assembler, If, Label, SystemRegister, ZERO};
use super::key_table::{ENTRY_SIZE, HASH_BITS, HASH_FACTOR, INDEX_BITS, KEY_BITS};
use super::trampoline::{FLAGS_SLOT, SCRATCH, SLOT, Trampoline};
use super::window::Window;
use crate::arch::aarch64::code::TRAP;
use crate::arch::aarch64::instruction::{Instruction, LENGTH, decode, with_distance};
use crate::arch::aarch64::liveness::IP1;
use crate::arch::aarch64::relocate::branch;
use crate::arch::operand::{Anchor, IndexWidth, Memory, Operand, Register};
use crate::arch::trampoline::RingLayout;

/// The only assembly error: the site is too far from its trampoline for a branch.
#[derive(Debug)]
pub(crate) struct OutOfReach;

pub(crate) type AsmResult<T = ()> = Result<T, OutOfReach>;

const VALUE: u32 = 0;
const TEMPORARY: u32 = IP1;
const SOURCE: u32 = 2;
/// The `START` register points to the record's start, and `END` points to its current end.
const START: u32 = 3;
const END: u32 = 4;
/// The register that points to the header word of the argument being copied.
const FORM: u32 = 5;
const SPARE: u32 = 1;

pub(crate) struct Builder<'a> {
    asm: Assembler,
    ring: &'a RingLayout,
    bias: u64,
    window: &'a Window,
    body: Label,
    done: Label,
    exit: Label,
    back: Label,
    /// The link-time target of the moved instruction, if that is a direct branch.
    taken_to: Option<u64>,
    full: Label,
    bail: Label,
    trap: Label,
}

impl<'a> Builder<'a> {
    /// Starts a trampoline, and emits the code that saves the registers it will clobber.
    pub(crate) fn new(ring: &'a RingLayout, window: &'a Window, bias: u64) -> AsmResult<Self> {
        let mut asm = Assembler::default();
        let [body, done, exit, back, full, bail, trap] = std::array::from_fn(|_| asm.label());
        let mut builder = Self {
            asm,
            ring,
            bias,
            window,
            body,
            done,
            exit,
            back,
            taken_to: None,
            full,
            bail,
            trap,
        };
        builder.find_slot();
        builder.save();
        Ok(builder)
    }

    fn in_frame(&self, offset: u32) -> u32 {
        self.ring.frame.cast_unsigned() + offset
    }

    fn save(&mut self) {
        for first in (0..SCRATCH).step_by(2) {
            self.asm.store_pair(first, SLOT, self.in_frame(8 * first));
        }
        self.asm.read_system(TEMPORARY, SystemRegister::Flags);
        self.asm.store(TEMPORARY, SLOT, self.in_frame(FLAGS_SLOT), 8);
        self.asm.place(self.body);
    }

    fn restore(&mut self) {
        self.asm.load(TEMPORARY, SLOT, self.in_frame(FLAGS_SLOT), 8);
        self.asm.write_system(SystemRegister::Flags, TEMPORARY);
        for first in (0..SCRATCH).step_by(2) {
            self.asm.load_pair(first, SLOT, self.in_frame(8 * first));
        }
    }

    /// Looks the thread's ring up in the key table (`key_table.rs`), or traps if it is absent.
    /// Nothing is saved yet, so this changes only x16 and x17, and leaves the flags alone.
    fn find_slot(&mut self) {
        const INDEX: u32 = SLOT;
        let asm = &mut self.asm;
        let found = asm.label();
        asm.read_system(INDEX, SystemRegister::ThreadPointer);
        asm.extract(INDEX, INDEX, 0..KEY_BITS, false);
        asm.set(TEMPORARY, HASH_FACTOR);
        asm.multiply([INDEX, INDEX, TEMPORARY]);
        asm.extract(INDEX, INDEX, u64::BITS - HASH_BITS..u64::BITS, false);

        let next_entry = asm.here();
        asm.set(TEMPORARY, self.ring.key_table);
        asm.operate(Add, [TEMPORARY, TEMPORARY, INDEX], ENTRY_SIZE.ilog2());
        asm.load(TEMPORARY, TEMPORARY, 0, 8);
        asm.branch(If::IsZero(TEMPORARY), self.trap);
        // Pack the entry's key and index together, to free a register for the thread pointer.
        asm.operate(Or, [TEMPORARY, INDEX, TEMPORARY], INDEX_BITS);
        asm.read_system(INDEX, SystemRegister::ThreadPointer);
        asm.operate(Xor, [TEMPORARY, TEMPORARY, INDEX], INDEX_BITS);
        asm.extract(INDEX, TEMPORARY, 0..INDEX_BITS, false);
        asm.extract(TEMPORARY, TEMPORARY, INDEX_BITS..u64::BITS, false);
        asm.branch(If::IsZero(TEMPORARY), found);
        asm.add_constant(INDEX, INDEX, 1);
        asm.branch(If::Always, next_entry);

        asm.place(found);
        asm.set(TEMPORARY, self.ring.key_table);
        asm.operate(Add, [TEMPORARY, TEMPORARY, INDEX], ENTRY_SIZE.ilog2());
        asm.load(SLOT, TEMPORARY, 8, 8);
        // The entry's slot address is null until the thread has a ring, so trap if it is null.
        asm.branch(If::IsZero(SLOT), self.trap);
    }

    /// Starts a ring buffer record of at most `max_words`, leaving two words for its header.
    pub(crate) fn start_record(&mut self, max_words: u32) -> AsmResult {
        let Self { asm, ring, .. } = self;
        asm.load(START, SLOT, ring.head.cast_unsigned(), 4);
        asm.load(END, SLOT, ring.size.cast_unsigned(), 4);
        // Load-acquire the tail, so that we cannot overwrite words that are still being read.
        asm.add_constant(TEMPORARY, SLOT, ring.tail);
        asm.load_acquire(TEMPORARY, TEMPORARY);
        asm.add_constant(VALUE, START, max_words.cast_signed());
        asm.operate(Subtract, [VALUE, VALUE, TEMPORARY], 0);
        asm.extract(VALUE, VALUE, 0..32, false);
        asm.operate(Compare, [ZERO, VALUE, END], 0);
        asm.branch(If::Above, self.full);

        asm.add_constant(END, END, -1);
        asm.operate(And, [START, START, END], 0);
        asm.load(TEMPORARY, SLOT, ring.address.cast_unsigned(), 8);
        asm.operate(Add, [START, TEMPORARY, START], 3);
        asm.add_constant(END, START, 16);
        Ok(())
    }

    pub(crate) fn label(&mut self) -> Label {
        self.asm.label()
    }

    /// The label of the code that abandons the record and traps, so the tracer handles the hit.
    pub(crate) fn bail(&self) -> Label {
        self.bail
    }

    pub(crate) fn place(&mut self, label: &mut Label) -> AsmResult {
        self.asm.place(*label);
        Ok(())
    }

    pub(crate) fn go_to(&mut self, label: Label) -> AsmResult {
        self.asm.branch(If::Always, label);
        Ok(())
    }

    /// Copies the program's value of `register` to `to`.
    fn original(&mut self, to: u32, register: Register) {
        match u32::from(register.0) {
            number @ ..SCRATCH => self.asm.load(to, SLOT, self.in_frame(8 * number), 8),
            number => self.asm.add_constant(to, number, 0),
        }
    }

    fn offset_value(&mut self, to: u32, offset: i32) {
        self.asm.set(TEMPORARY, i64::from(offset).cast_unsigned());
        self.asm.operate(Add, [to, VALUE, TEMPORARY], 0);
    }

    pub(crate) fn load_address(&mut self, memory: &Memory) -> AsmResult {
        let anchor = if memory.anchor == Anchor::Image { self.bias } else { 0 };
        self.asm.set(VALUE, anchor.wrapping_add_signed(memory.displacement));
        if let Some(base) = memory.base {
            self.original(TEMPORARY, base);
            self.asm.operate(Add, [VALUE, VALUE, TEMPORARY], 0);
        }
        if let Some(index) = memory.index {
            self.original(TEMPORARY, index.register);
            if index.width != IndexWidth::Whole {
                self.asm.extract(TEMPORARY, TEMPORARY, 0..32, index.width == IndexWidth::Signed);
            }
            self.asm.operate(Add, [VALUE, VALUE, TEMPORARY], index.scale.ilog2());
        }
        Ok(())
    }

    pub(crate) fn load(&mut self, operand: &Operand, size: u8) -> AsmResult {
        match *operand {
            Operand::Constant(value) => self.asm.set(VALUE, value),
            Operand::Address(address) => self.asm.set(VALUE, address.0.wrapping_add(self.bias)),
            Operand::Register(register) => self.original(VALUE, register),
            Operand::Vector(number) => self.asm.copy_vector(VALUE, number.into()),
            Operand::Memory(ref memory) => {
                self.load_address(memory)?;
                self.load_member(0, size)?;
            }
            Operand::HighByte(_) | Operand::Unreadable(_) => self.go_to(self.bail)?,
        }
        Ok(())
    }

    /// Treats the value register as a pointer, and loads into it the `size` bytes at `offset`.
    pub(crate) fn load_member(&mut self, offset: i32, size: u8) -> AsmResult {
        if offset != 0 {
            self.offset_value(VALUE, offset);
        }
        self.asm.load(VALUE, VALUE, 0, if matches!(size, 1 | 2 | 4) { size.into() } else { 8 });
        Ok(())
    }

    pub(crate) fn extend(&mut self, size: u8, is_signed: bool) -> AsmResult {
        if matches!(size, 1 | 2 | 4) {
            self.asm.extract(VALUE, VALUE, 0..8 * u32::from(size), is_signed);
        }
        Ok(())
    }

    pub(crate) fn if_null(&mut self, label: Label) -> AsmResult {
        self.asm.branch(If::IsZero(VALUE), label);
        Ok(())
    }

    /// Sets the source register to the value register plus `offset`.
    pub(crate) fn set_source(&mut self, offset: i32) -> AsmResult {
        self.offset_value(SOURCE, offset);
        Ok(())
    }

    fn put(&mut self, register: u32) {
        self.asm.store(register, END, 0, 8);
        self.asm.add_constant(END, END, 8);
    }

    pub(crate) fn put_value(&mut self) -> AsmResult {
        self.put(VALUE);
        Ok(())
    }

    /// Appends `word` to the record, and leaves the value register unchanged.
    pub(crate) fn put_word(&mut self, word: u64) -> AsmResult {
        self.asm.set(TEMPORARY, word);
        self.put(TEMPORARY);
        Ok(())
    }

    pub(crate) fn put_vector(&mut self, number: u8) -> AsmResult {
        self.asm.store_vector(number.into(), END);
        self.asm.add_constant(END, END, 16);
        Ok(())
    }

    /// Appends a header word, with `form` in byte 0 and the source's misalignment in byte 1. Rounds
    /// the source down to a word boundary, so that no load strays into another page. Leaves the
    /// misalignment in `SPARE`, and the header's address in `FORM`.
    fn put_form(&mut self, form: u8) {
        let asm = &mut self.asm;
        asm.extract(SPARE, SOURCE, 0..3, false);
        asm.operate(Subtract, [SOURCE, SOURCE, SPARE], 0);
        asm.set(TEMPORARY, form.into());
        asm.operate(Or, [TEMPORARY, TEMPORARY, SPARE], 8);
        asm.add_constant(FORM, END, 0);
        self.put(TEMPORARY);
    }

    /// Appends a header word, then the source string up to the word that holds its NUL. The size in
    /// bytes goes in the header's high half. A string longer than `max_words` is truncated if
    /// `may_cut` is set. Otherwise the trampoline bails out.
    pub(crate) fn put_text(&mut self, form: u8, max_words: u32, may_cut: bool) -> AsmResult {
        self.put_form(form);
        let asm = &mut self.asm;
        let end = asm.label();
        // Set the bytes that precede the text in its first word to 0xff, so that none is a NUL.
        asm.operate(Add, [SPARE, ZERO, SPARE], 3);
        asm.set(VALUE, 1);
        asm.shift_left([VALUE, VALUE, SPARE]);
        asm.add_constant(VALUE, VALUE, -1);
        asm.set(SPARE, 0x0101_0101_0101_0101);

        let next_word = asm.here();
        asm.load(TEMPORARY, SOURCE, 0, 8);
        asm.operate(Or, [VALUE, VALUE, TEMPORARY], 0);
        self.put(VALUE);
        let asm = &mut self.asm;
        asm.operate(Subtract, [TEMPORARY, VALUE, SPARE], 0);
        asm.and_not([TEMPORARY, TEMPORARY, VALUE]);
        asm.operate(Test, [ZERO, TEMPORARY, SPARE], 7);
        asm.branch(If::NotEqual, end);
        asm.add_constant(SOURCE, SOURCE, 8);
        asm.set(VALUE, 0);
        asm.operate(Subtract, [TEMPORARY, END, FORM], 0);
        asm.extract(TEMPORARY, TEMPORARY, 3..32, false);
        asm.compare_constant(TEMPORARY, max_words + 1);
        asm.branch(If::Below, next_word);
        if !may_cut {
            asm.branch(If::Always, self.bail);
        }

        asm.place(end);
        asm.operate(Subtract, [TEMPORARY, END, FORM], 0);
        asm.add_constant(TEMPORARY, TEMPORARY, -8);
        asm.store(TEMPORARY, FORM, 4, 4);
        Ok(())
    }

    /// Appends a header word, then bytes from the source address. The value register gives the byte
    /// count, capped at `limit`. The header has the count in its high half, and 1 in byte 2 if the
    /// count was capped. The trampoline bails out if the count is negative or above `max_bytes`.
    pub(crate) fn put_counted(&mut self, form: u8, limit: u32, max_bytes: u32) -> AsmResult {
        self.put_form(form);
        let asm = &mut self.asm;
        let within_limit = asm.label();
        let test = asm.label();
        asm.set(TEMPORARY, limit.into());
        asm.operate(Compare, [ZERO, VALUE, TEMPORARY], 0);
        asm.branch(If::NotAbove, within_limit);
        asm.branch(If::Less, self.bail);
        asm.set(VALUE, limit.into());
        asm.set(TEMPORARY, 1);
        asm.store(TEMPORARY, FORM, 2, 1);

        asm.place(within_limit);
        asm.set(TEMPORARY, max_bytes.into());
        asm.operate(Compare, [ZERO, VALUE, TEMPORARY], 0);
        asm.branch(If::Above, self.bail);
        asm.store(VALUE, FORM, 4, 4);
        asm.operate(Add, [SPARE, SPARE, VALUE], 0);
        asm.branch(If::Always, test);

        let next_word = asm.here();
        asm.load(VALUE, SOURCE, 0, 8);
        self.put(VALUE);
        let asm = &mut self.asm;
        asm.add_constant(SOURCE, SOURCE, 8);
        asm.add_constant(SPARE, SPARE, -8);
        asm.place(test);
        asm.compare_constant(SPARE, 0);
        asm.branch(If::Greater, next_word);
        Ok(())
    }

    /// Fills in the record's header and publishes the record. `VALUE` must hold the timestamp.
    fn publish(&mut self, tag: u8) {
        let Self { asm, ring, .. } = self;
        asm.operate(Subtract, [END, END, START], 0);
        asm.extract(END, END, 3..32, false);
        asm.set(TEMPORARY, tag.into());
        asm.operate(Or, [VALUE, TEMPORARY, VALUE], ring.time_shift);
        asm.add_constant(TEMPORARY, END, -1);
        asm.operate(Or, [VALUE, VALUE, TEMPORARY], ring.length_shift);
        asm.store(VALUE, START, 0, 8);
        asm.add_constant(VALUE, SLOT, ring.head);
        asm.load(TEMPORARY, VALUE, 0, 4);
        asm.operate(Add, [TEMPORARY, TEMPORARY, END], 0);
        asm.store_release(TEMPORARY, VALUE);
    }

    /// Emits code that stores `id` in the record, publishes the record, and leaves the trampoline.
    pub(crate) fn commit(&mut self, tag: u8, id: u32) -> AsmResult {
        let Self { asm, ring, .. } = self;
        // Without `isb`, the CPU could read the counter early, and stamp a hit before its cause.
        asm.synchronize();
        asm.read_system(VALUE, SystemRegister::Counter);
        if ring.is_beside_hooks {
            // Wait for the counter's next tick (up to 40 ns). Otherwise the next function hook
            // could get the same timestamp, and be sorted before this hit.
            let same_tick = asm.here();
            asm.read_system(TEMPORARY, SystemRegister::Counter);
            asm.operate(Compare, [ZERO, TEMPORARY, VALUE], 0);
            asm.branch(If::Equal, same_tick);
        }
        asm.set(TEMPORARY, id.into());
        asm.store(TEMPORARY, START, 8, 8);
        self.publish(tag);
        self.asm.place(self.done);
        self.restore();
        self.asm.place(self.exit);
        if let Some(word) = self.window.moved {
            self.copy(word);
        }
        self.asm.place(self.back);
        // Placeholders for the branches that leave the trampoline. `assemble` fills them in.
        self.asm.emit(0);
        if self.taken_to.is_some() {
            self.asm.emit(0);
        }
        self.add_bail();
        Ok(())
    }

    /// Emits code with the same effect as the instruction `word` has at its original address.
    fn copy(&mut self, word: u32) {
        const PAGE: u64 = 4096;
        let address = self.window.start;
        match decode(word, address) {
            Instruction::Branch { target, .. } => {
                self.taken_to = Some(target);
                // If the copied branch is taken, it skips the branch back to the program and lands
                // on a branch to `target`.
                self.asm.emit(with_distance(word, 2));
            }
            // `adr` and `adrp` depend on the pc, so load their result as a constant instead.
            Instruction::Set { register, value }
                if decode(word, address + PAGE) != decode(word, address) =>
            {
                self.asm.set(register, value.wrapping_add(self.bias));
            }
            _ => self.asm.emit(word),
        }
    }

    fn add_bail(&mut self) {
        self.asm.place(self.full);
        self.asm.set(TEMPORARY, 1);
        self.asm.store(TEMPORARY, SLOT, self.ring.was_full.cast_unsigned(), 1);
        self.asm.place(self.bail);
        self.restore();
        self.asm.place(self.trap);
        self.asm.emit(u32::from_le_bytes(TRAP));
    }

    /// An upper bound on the assembled size. It allows for padding, and for each of the two loads
    /// of the key table's address to grow by three instructions once that address is known.
    pub(crate) fn max_size(&self) -> u64 {
        self.asm.size() + 48
    }

    pub(crate) fn assemble(&mut self, entry: u64) -> AsmResult<(Vec<u8>, Trampoline)> {
        let address = |label: Label| entry + self.asm.offset(label);
        let trampoline = Trampoline {
            entry,
            body: address(self.body),
            done: address(self.done),
            exit: address(self.exit),
            original: self.window.start.wrapping_add(self.bias),
            back: address(self.back),
            taken_to: self.taken_to.map(|target| target.wrapping_add(self.bias)),
            full: address(self.full),
            resume_at: self.window.resume_at.wrapping_add(self.bias),
            bail: address(self.bail),
            trap: address(self.trap),
            frame: self.ring.frame,
        };
        let mut words = self.asm.finish();
        let targets = [trampoline.resume_at].into_iter().chain(trampoline.taken_to);
        for (from, to) in (trampoline.back..).step_by(LENGTH as usize).zip(targets) {
            words[((from - entry) / LENGTH) as usize] = branch(from, to).ok_or(OutOfReach)?;
        }
        Ok((words.into_iter().flat_map(u32::to_le_bytes).collect(), trampoline))
    }
}
