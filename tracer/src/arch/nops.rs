//! The nop encodings of each architecture, so that we can check files built for any of them.

use object::elf;

use super::{aarch64, x86_64};

/// The nop encodings that a site may hold. The list is empty for an unknown processor.
pub(crate) fn nops(machine: elf::Machine, big_endian: bool) -> &'static [&'static [u8]] {
    match (machine, big_endian) {
        (elf::EM_X86_64 | elf::EM_386, _) => x86_64::scan::NOPS,
        // On these three processors, instructions are little-endian even if data is not.
        (elf::EM_AARCH64, _) => &[&aarch64::scan::NOP],
        (elf::EM_RISCV, _) => &[&[0x13, 0, 0, 0], &[0x01, 0]],
        (elf::EM_ARM, _) => {
            &[&[0, 0xf0, 0x20, 0xe3], &[0, 0, 0xa0, 0xe1], &[0, 0xbf], &[0xc0, 0x46]]
        }
        (elf::EM_PPC | elf::EM_PPC64, true) => &[&[0x60, 0, 0, 0]],
        (elf::EM_PPC | elf::EM_PPC64, false) => &[&[0, 0, 0, 0x60]],
        (elf::EM_S390, _) => &[&[0x47, 0, 0, 0], &[0x07, 0]],
        (elf::EM_MIPS, _) => &[&[0, 0, 0, 0]],
        (elf::EM_LOONGARCH, _) => &[&[0, 0, 0x40, 0x03]],
        _ => &[],
    }
}
