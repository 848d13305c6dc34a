//! Encodes the few instructions that trampolines use. Registers are numbers, and 64 bits wide.

use crate::arch::aarch64::instruction::LENGTH;

/// Register 31 reads as zero and ignores writes. But as a base register, and in
/// [`Assembler::add_constant`], it means the stack pointer.
pub(super) const ZERO: u32 = 31;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Label(usize);

/// The instructions that take two source registers. The second source can be shifted left.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    Add = 0x0b,
    Subtract = 0x4b,
    And = 0x0a,
    Or = 0x2a,
    Xor = 0x4a,
    /// A subtraction that sets the flags.
    Compare = 0x6b,
    /// An `and` that sets the flags.
    Test = 0x6a,
}

#[derive(Clone, Copy)]
pub(super) enum If {
    Always,
    Equal,
    NotEqual,
    /// `Below`, `Above` and `NotAbove` are unsigned comparisons.
    Below,
    Above,
    NotAbove,
    /// `Less` and `Greater` are signed comparisons.
    Less,
    Greater,
    IsZero(u32),
}

#[derive(Clone, Copy)]
pub(super) enum SystemRegister {
    /// The condition flags, NZCV.
    Flags = 0x4200,
    /// TPIDR_EL0.
    ThreadPointer = 0xd040,
    /// CNTVCT_EL0.
    Counter = 0xe040,
}

#[derive(Default)]
pub(super) struct Assembler {
    words: Vec<u32>,
    /// For each label, the index in `words` of the instruction that it marks.
    labels: Vec<usize>,
    /// The index in `words` of each branch, and the label that it targets.
    branches: Vec<(usize, Label)>,
}

impl Assembler {
    pub(super) fn emit(&mut self, word: u32) {
        self.words.push(word);
    }

    pub(super) fn size(&self) -> u64 {
        self.words.len() as u64 * LENGTH
    }

    pub(super) fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub(super) fn place(&mut self, label: Label) {
        self.labels[label.0] = self.words.len();
    }

    pub(super) fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label);
        label
    }

    pub(super) fn offset(&self, label: Label) -> u64 {
        self.labels[label.0] as u64 * LENGTH
    }

    pub(super) fn branch(&mut self, condition: If, label: Label) {
        const B_COND: u32 = 0x5400_0000;
        self.branches.push((self.words.len(), label));
        self.emit(match condition {
            If::Equal => B_COND,
            If::NotEqual => B_COND | 1,
            If::Below => B_COND | 3,
            If::Above => B_COND | 8,
            If::NotAbove => B_COND | 9,
            If::Less => B_COND | 11,
            If::Greater => B_COND | 12,
            If::Always => B_COND | 14,
            If::IsZero(register) => 0xb400_0000 | register,
        });
    }

    pub(super) fn finish(&self) -> Vec<u32> {
        let mut words = self.words.clone();
        for &(at, label) in &self.branches {
            words[at] |= (self.labels[label.0].wrapping_sub(at) as u32 & 0x7_ffff) << 5;
        }
        words
    }

    /// Loads a constant with `movz`, and a `movk` for each higher 16-bit part that is not zero.
    pub(super) fn set(&mut self, to: u32, value: u64) {
        let part = |at: u32| u32::from((value >> (16 * at)) as u16);
        self.emit(0xd280_0000 | part(0) << 5 | to);
        for at in (1..4).filter(|&at| part(at) != 0) {
            self.emit(0xf280_0000 | at << 21 | part(at) << 5 | to);
        }
    }

    /// Emits `to = from + constant`. `constant` must be within 4,095 of zero.
    pub(super) fn add_constant(&mut self, to: u32, from: u32, constant: i32) {
        let opcode: u32 = if constant < 0 { 0xd100_0000 } else { 0x9100_0000 };
        self.emit(opcode | constant.unsigned_abs() << 10 | from << 5 | to);
    }

    /// Emits `cmp`. `constant` must be below 4,096.
    pub(super) fn compare_constant(&mut self, register: u32, constant: u32) {
        self.emit(0xf100_0000 | constant << 10 | register << 5 | ZERO);
    }

    pub(super) fn operate(
        &mut self,
        operation: Operation,
        [to, first, second]: [u32; 3],
        shift: u32,
    ) {
        self.emit(
            1 << 31 | (operation as u32) << 24 | second << 16 | shift << 10 | first << 5 | to,
        );
    }

    /// Emits `bic`: `to = first & !second`.
    pub(super) fn and_not(&mut self, [to, first, second]: [u32; 3]) {
        self.emit(0x8a20_0000 | second << 16 | first << 5 | to);
    }

    pub(super) fn multiply(&mut self, [to, first, second]: [u32; 3]) {
        self.emit(0x9b00_7c00 | second << 16 | first << 5 | to);
    }

    pub(super) fn shift_left(&mut self, [to, value, count]: [u32; 3]) {
        self.emit(0x9ac0_2000 | count << 16 | value << 5 | to);
    }

    /// `ubfx` or `sbfx`: extracts the range `bits` of `from`, and zero- or sign-extends it.
    pub(super) fn extract(
        &mut self,
        to: u32,
        from: u32,
        bits: std::ops::Range<u32>,
        is_signed: bool,
    ) {
        let opcode: u32 = if is_signed { 0x9340_0000 } else { 0xd340_0000 };
        self.emit(opcode | bits.start << 16 | (bits.end - 1) << 10 | from << 5 | to);
    }

    /// Loads `size` bytes, zero-extended. `offset` must be a multiple of `size`.
    pub(super) fn load(&mut self, to: u32, base: u32, offset: u32, size: u32) {
        self.emit(size.ilog2() << 30 | 0x3940_0000 | (offset / size) << 10 | base << 5 | to);
    }

    pub(super) fn store(&mut self, from: u32, base: u32, offset: u32, size: u32) {
        self.emit(size.ilog2() << 30 | 0x3900_0000 | (offset / size) << 10 | base << 5 | from);
    }

    pub(super) fn load_pair(&mut self, first: u32, base: u32, offset: u32) {
        self.emit(0xa940_0000 | (offset / 8) << 15 | (first + 1) << 10 | base << 5 | first);
    }

    pub(super) fn store_pair(&mut self, first: u32, base: u32, offset: u32) {
        self.emit(0xa900_0000 | (offset / 8) << 15 | (first + 1) << 10 | base << 5 | first);
    }

    /// Emits a 32-bit `ldar`.
    pub(super) fn load_acquire(&mut self, to: u32, base: u32) {
        self.emit(0x88df_fc00 | base << 5 | to);
    }

    pub(super) fn store_release(&mut self, from: u32, base: u32) {
        self.emit(0x889f_fc00 | base << 5 | from);
    }

    pub(super) fn copy_vector(&mut self, to: u32, vector: u32) {
        self.emit(0x9e66_0000 | vector << 5 | to);
    }

    pub(super) fn store_vector(&mut self, vector: u32, base: u32) {
        self.emit(0x3d80_0000 | base << 5 | vector);
    }

    pub(super) fn read_system(&mut self, to: u32, register: SystemRegister) {
        self.emit(0xd53b_0000 | register as u32 | to);
    }

    pub(super) fn write_system(&mut self, register: SystemRegister, from: u32) {
        self.emit(0xd51b_0000 | register as u32 | from);
    }

    /// Emits `isb`, an instruction synchronization barrier.
    pub(super) fn synchronize(&mut self) {
        self.emit(0xd503_3fdf);
    }
}
