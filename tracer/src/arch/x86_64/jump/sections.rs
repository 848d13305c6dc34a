//! The loaded sections of a file, by address.

use std::ops::Range;

use object::{Object, ObjectSection, SectionFlags, elf};

pub(super) struct Section<'a> {
    pub(super) address: u64,
    pub(super) bytes: &'a [u8],
    pub(super) is_code: bool,
    /// Whether it is for the loader or the unwinder, and so holds no table of the program's.
    pub(super) is_metadata: bool,
}

impl Section<'_> {
    pub(super) fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }
}

pub(super) struct Sections<'a> {
    pub(super) all: Vec<Section<'a>>,
    /// From the first code to the end of the last.
    pub(super) code: Range<u64>,
}

impl<'a> Sections<'a> {
    pub(super) fn new(file: &object::File<'a>) -> Self {
        let loaded = |section: object::Section<'a, '_>| {
            let SectionFlags::Elf { sh_type, sh_flags } = section.flags() else { return None };
            if !sh_flags.contains(elf::SHF_ALLOC) {
                return None;
            }
            let bytes = section.data().ok()?;
            let is_code = sh_flags.contains(elf::SHF_EXECINSTR);
            let is_metadata = sh_type != elf::SHT_PROGBITS
                || section.name().is_ok_and(|it| it.starts_with(".eh_frame"));
            (!bytes.is_empty()).then_some(Section {
                address: section.address(),
                bytes,
                is_code,
                is_metadata,
            })
        };
        let mut all: Vec<Section<'a>> = file.sections().filter_map(loaded).collect();
        all.sort_by_key(|section| section.address);
        let code = all.iter().filter(|section| section.is_code).map(Section::range);
        let code = code.reduce(|first, last| first.start..last.end).unwrap_or_default();
        Self { all, code }
    }

    /// The bytes from `address` to the end of its section; none if it is in none.
    pub(super) fn bytes_from(&self, address: u64) -> &'a [u8] {
        let above = self.all.partition_point(|section| section.address <= address);
        let section = self.all[..above].last();
        section.and_then(|it| it.bytes.get((address - it.address) as usize..)).unwrap_or_default()
    }

    /// The bytes of `range`, as far as its first section has them.
    pub(super) fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        let bytes = self.bytes_from(range.start);
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }
}
