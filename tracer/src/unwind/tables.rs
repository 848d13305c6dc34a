//! The unwind tables of one file: its `.eh_frame`.

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, FrameDescriptionEntry, LittleEndian, UnwindContext,
    UnwindSection,
};
use object::{Object, ObjectSection};

use crate::arch::Isa;
use crate::arch::unwind::{self, FramePointer, FrameRegisters, Method, ReadWord, Slice};
use crate::elf::debug_file;
use crate::error::{Error, Result};
use crate::event::MappedFile;
use crate::symbols::CodeSegments;
use crate::units::FileOffset;

/// How many bytes from the ELF entry point count as the outermost frame. We need this because the
/// dynamic loader's entry code has no FDE.
const ENTRY_CODE: u64 = 128;

/// How to find the caller's frame when the thread is at one particular instruction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    /// The instruction's link-time address.
    pub(super) address: u64,
    pub(super) function: u64,
    pub(super) method: Method,
    pub(super) frame_pointer: FramePointer,
    pub(super) is_signal_frame: bool,
}

/// A copy of a section, so that later changes to the file cannot affect it.
struct Section {
    address: u64,
    data: Box<[u8]>,
}

impl Section {
    fn read(elf: &object::File<'_>, name: &str) -> Option<Self> {
        let section = elf.section_by_name(name)?;
        Some(Self { address: section.address(), data: section.data().ok()?.into() })
    }
}

pub(super) struct Tables {
    code: CodeSegments,
    entry: u64,
    frames: Section,
    /// `.eh_frame_hdr`, the sorted index of `frames`. Static binaries often lack it.
    index: Option<Section>,
    isa: Isa,
}

impl Tables {
    pub(super) fn load(file: &MappedFile) -> Result<Self> {
        let data = crate::sys::file::map(&file.path)?;
        let elf = object::File::parse(&*data).map_err(|_| Error::new("it is not an ELF file"))?;
        if !file.build_id.is_empty()
            && !debug_file::is_same_build(&file.build_id, debug_file::build_id(&elf))
        {
            return Err(Error::new("it has changed since it was traced (its build id differs)"));
        }
        let isa = match elf.architecture() {
            object::Architecture::X86_64 => Some(Isa::X86_64),
            object::Architecture::Aarch64 if elf.is_little_endian() => Some(Isa::Aarch64),
            _ => None,
        };
        let (isa, frames) = isa
            .zip(Section::read(&elf, ".eh_frame"))
            .ok_or_else(|| Error::new("it has no 64-bit unwind tables (.eh_frame)"))?;
        let index = Section::read(&elf, ".eh_frame_hdr");
        Ok(Self { code: CodeSegments::read(&elf), entry: elf.entry(), frames, index, isa })
    }

    /// Returns the unwind rule at `offset`, or `None` if no FDE covers it. Code at the ELF entry
    /// point needs no FDE, and counts as the outermost frame.
    pub(super) fn rule(&self, offset: FileOffset) -> Option<Rule> {
        let address = self.code.address(offset)?.0;
        let Some(entry) = self.entry_for(address) else {
            let is_entry_code = self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_CODE;
            return is_entry_code.then_some(Rule {
                address,
                function: self.entry,
                method: Method::Outermost,
                frame_pointer: FramePointer::Reused,
                is_signal_frame: false,
            });
        };
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&self.section(), &self.bases(), &mut context, address);
        let row = row.ok()?;
        Some(Rule {
            address,
            function: entry.initial_address(),
            method: unwind::method(self.isa, row),
            frame_pointer: unwind::frame_pointer(self.isa, row),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    /// Computes the caller's registers where the rule at `address` is more than fixed offsets.
    pub(super) fn evaluate(
        &self,
        address: u64,
        frame: FrameRegisters,
        read: &mut ReadWord<'_>,
    ) -> Option<FrameRegisters> {
        let entry = self.entry_for(address)?;
        let section = self.section();
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&section, &self.bases(), &mut context, address);
        unwind::evaluate(self.isa, &section, row.ok()?, entry.cie().encoding(), frame, read)
    }

    fn section(&self) -> EhFrame<Slice<'_>> {
        unwind::section(self.isa, &self.frames.data)
    }

    fn bases(&self) -> BaseAddresses {
        let index = self.index.as_ref().map_or(0, |index| index.address);
        BaseAddresses::default().set_eh_frame(self.frames.address).set_eh_frame_hdr(index)
    }

    fn entry_for(&self, address: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let section = self.section();
        let bases = self.bases();
        let header = self
            .index
            .as_ref()
            .and_then(|index| EhFrameHdr::new(&index.data, LittleEndian).parse(&bases, 8).ok());
        // The search table in `.eh_frame_hdr` is optional, and some linkers leave it out.
        match header.as_ref().and_then(|header| header.table()) {
            Some(table) => {
                table.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()
            }
            None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset).ok(),
        }
    }
}
