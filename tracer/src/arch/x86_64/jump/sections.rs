//! Looks up a file's loaded sections by address.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::{Object, ObjectKind, ObjectSection, SectionFlags, elf};

/// The most bytes of code that we analyse. No rel32 branch reaches further, and the limit bounds
/// the size of our bitmaps.
const MAX_CODE: u64 = 2 << 30;

pub(super) struct Section<'a> {
    pub(super) address: u64,
    pub(super) bytes: &'a [u8],
    pub(super) kind: elf::SectionType,
    pub(super) is_code: bool,
    pub(super) is_writable: bool,
    /// Whether the section holds the program's data, as opposed to loader or unwinder tables.
    pub(super) is_program_data: bool,
}

impl Section<'_> {
    pub(super) fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }
}

#[derive(Default)]
pub(super) struct Sections<'a> {
    pub(super) all: Vec<Section<'a>>,
    /// The range that spans all code sections. Empty if it would be longer than [`MAX_CODE`].
    pub(super) code: Range<u64>,
    pub(super) got: Vec<Range<u64>>,
    plt: Vec<Range<u64>>,
    /// Whether the file is linked at a fixed address, so that its pointers have no relocations.
    pub(super) has_fixed_addresses: bool,
    /// Whether some relocations keep their addend in the word that they change.
    pub(super) has_packed_relocations: bool,
}

impl<'a> Sections<'a> {
    pub(super) fn new(file: &object::File<'a>) -> Self {
        let has_fixed_addresses = file.kind() == ObjectKind::Executable;
        let mut sections = Self { has_fixed_addresses, ..Self::default() };
        for section in file.sections() {
            let SectionFlags::Elf { sh_type: kind, sh_flags } = section.flags() else { continue };
            let bytes = section.data().unwrap_or_default();
            if !sh_flags.contains(elf::SHF_ALLOC) || bytes.is_empty() {
                continue;
            }
            let name = section.name().unwrap_or_default();
            let is_writable = sh_flags.contains(elf::SHF_WRITE);
            let is_for_unwinder = name.starts_with(".eh_frame") || name == ".gcc_except_table";
            let section = Section {
                address: section.address(),
                bytes,
                kind,
                is_code: sh_flags.contains(elf::SHF_EXECINSTR),
                is_writable,
                is_program_data: !is_for_unwinder
                    && kind != elf::SHT_DYNAMIC
                    && (kind == elf::SHT_PROGBITS || is_writable),
            };
            match name {
                ".got" | ".got.plt" => sections.got.push(section.range()),
                ".plt" | ".plt.got" | ".plt.sec" | ".iplt" => sections.plt.push(section.range()),
                _ => {}
            }
            sections.has_packed_relocations |= kind == elf::SHT_RELR || kind == elf::SHT_REL;
            sections.all.push(section);
        }
        sections.all.sort_by_key(|section| section.address);
        let code = sections.all.iter().filter(|section| section.is_code).map(Section::range);
        if let Some(code) = code.reduce(|all, next| all.start..all.end.max(next.end))
            && code.end - code.start <= MAX_CODE
        {
            sections.code = code;
        }
        sections
    }

    pub(super) fn is_in_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|plt| plt.contains(&address))
    }

    pub(super) fn instructions(
        &self,
        range: &Range<u64>,
    ) -> impl Iterator<Item = Instruction> + use<'a> {
        Decoder::with_ip(64, self.bytes(range), range.start, DecoderOptions::NONE).into_iter()
    }

    /// The bytes from `address` to the end of its section. Empty if no section contains it.
    pub(super) fn bytes_from(&self, address: u64) -> &'a [u8] {
        let above = self.all.partition_point(|section| section.address <= address);
        let section = self.all[..above].last();
        section.and_then(|it| it.bytes.get((address - it.address) as usize..)).unwrap_or_default()
    }

    /// The bytes of `range`, cut off at the end of the section in which it starts.
    pub(super) fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        let bytes = self.bytes_from(range.start);
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }
}
