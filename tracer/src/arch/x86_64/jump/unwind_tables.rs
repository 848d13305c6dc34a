//! The functions of a file and their landing pads, from `.eh_frame`, which stripping keeps.

use std::ops::Range;

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Reader,
    UnwindContext, UnwindSection, X86_64, constants,
};
use object::{Object, ObjectSection};

/// One frame description entry (FDE).
pub(super) struct Entry {
    pub(super) code: Range<u64>,
    /// The address of its language-specific data area, which lists the landing pads.
    pub(super) lsda: Option<u64>,
    offset: EhFrameOffset,
}

pub(super) struct UnwindTables<'a> {
    frames: EhFrame<EndianSlice<'a, LittleEndian>>,
    bases: BaseAddresses,
}

impl<'a> UnwindTables<'a> {
    pub(super) fn new(file: &object::File<'a>) -> Self {
        let section = file.section_by_name(".eh_frame");
        let (address, data) =
            section.and_then(|it| Some((it.address(), it.data().ok()?))).unwrap_or_default();
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self { frames: EhFrame::new(data, LittleEndian), bases }
    }

    /// Every entry, by address. `None` if the section is damaged.
    pub(super) fn entries(&self) -> Option<Vec<Entry>> {
        let mut common = HashMap::default();
        let mut entries: Vec<Entry> = Vec::new();
        let mut all = self.frames.entries(&self.bases);
        while let Some(entry) = all.next().ok()? {
            let CieOrFde::Fde(partial) = entry else { continue };
            let parse = partial.parse(|frames, bases, offset| {
                common
                    .entry(offset.0)
                    .or_insert_with(|| frames.cie_from_offset(bases, offset))
                    .clone()
            });
            let entry = parse.ok()?;
            let lsda = entry.lsda().map(gimli::Pointer::direct).transpose().ok()?;
            entries.push(Entry {
                code: entry.initial_address()..entry.end_address(),
                lsda: lsda.filter(|&address| address != 0),
                offset: EhFrameOffset(entry.offset()),
            });
        }
        entries.sort_unstable_by_key(|entry| entry.code.start);
        Some(entries)
    }

    /// Whether the return address is on top of the stack at the first instruction of `entry`.
    pub(super) fn starts_with_empty_frame(&self, entry: &Entry) -> bool {
        let Self { frames, bases } = self;
        let mut context = UnwindContext::new();
        let fde = frames.fde_from_offset(bases, entry.offset, EhFrame::cie_from_offset);
        fde.and_then(|it| it.unwind_info_for_address(frames, bases, &mut context, entry.code.start))
            .is_ok_and(|row| {
                *row.cfa() == CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }
            })
    }
}

/// Whether the landing pads of `lsda` count from its own function, as they nearly always do.
pub(super) fn has_own_landing_pads(lsda: &[u8]) -> bool {
    lsda.first() == Some(&constants::DW_EH_PE_omit.0)
}

/// The offsets of the landing pads in `lsda`, if it [`has_own_landing_pads`] and can be read.
pub(super) fn landing_pads(lsda: &[u8]) -> Option<Vec<u64>> {
    let mut header = EndianSlice::new(lsda.get(1..)?, LittleEndian);
    let type_encoding = header.read_u8().ok()?;
    if type_encoding != constants::DW_EH_PE_omit.0 {
        header.skip_leb128().ok()?;
    }
    let encoding = constants::DwEhPe(header.read_u8().ok()?);
    let length = header.read_uleb128().ok()?;
    let mut table = header.split(usize::try_from(length).ok()?).ok()?;
    let mut pads: Vec<u64> = Vec::new();
    while !table.is_empty() {
        let mut field = || match encoding {
            constants::DW_EH_PE_uleb128 => table.read_uleb128().ok(),
            constants::DW_EH_PE_udata4 | constants::DW_EH_PE_sdata4 => {
                table.read_u32().ok().map(u64::from)
            }
            _ => None,
        };
        let [_start, _length, pad] = [field()?, field()?, field()?];
        pads.push(pad);
        // Skip the call site's action index.
        table.skip_leb128().ok()?;
    }
    Some(pads)
}
