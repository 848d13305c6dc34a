//! Reads function bounds, stack depths and landing pads from `.eh_frame`, which `strip` keeps.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::HashMap;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Reader,
    Register, UnwindContext, UnwindSection, Vendor, constants,
};
use object::{Architecture, Object, ObjectSection};

/// One frame description entry (FDE).
pub(super) struct Entry {
    pub(super) code: Range<u64>,
    /// The address of the FDE's language-specific data area, which lists the landing pads.
    pub(super) lsda: Option<u64>,
    offset: EhFrameOffset,
}

/// How deep the stack is at an instruction: the rule for its canonical frame address (CFA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Depth {
    /// The CFA is the register plus the offset.
    Register(Register, i64),
    Expression,
}

/// The addresses in one FDE at which the stack depth changes, with each new depth. Never empty.
pub(super) struct Depths(Vec<(u64, Depth)>);

impl Depths {
    /// Returns the address and new depth of the last depth change at or before `address`.
    pub(super) fn last_change(&self, address: u64) -> (u64, Depth) {
        self.0[self.0.partition_point(|it| it.0 <= address).saturating_sub(1)]
    }

    pub(super) fn at(&self, address: u64) -> Depth {
        self.last_change(address).1
    }
}

pub(super) struct UnwindTables<'a> {
    frames: EhFrame<EndianSlice<'a, LittleEndian>>,
    bases: BaseAddresses,
    context: RefCell<UnwindContext<usize>>,
}

impl<'a> UnwindTables<'a> {
    pub(super) fn new(file: &object::File<'a>) -> Self {
        let section = file.section_by_name(".eh_frame");
        let (address, data) =
            section.and_then(|it| Some((it.address(), it.data().ok()?))).unwrap_or_default();
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut frames = EhFrame::new(data, LittleEndian);
        if file.architecture() == Architecture::Aarch64 {
            frames.set_vendor(Vendor::AArch64);
        }
        Self { frames, bases, context: RefCell::default() }
    }

    /// All FDEs, sorted by address. Returns `None` if `.eh_frame` is damaged.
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

    /// The stack depths throughout `entry`'s code. Returns `None` if its table is damaged.
    pub(super) fn depths(&self, entry: &Entry) -> Option<Depths> {
        self.depths_before(entry, entry.code.end)
    }

    pub(super) fn first_depth(&self, entry: &Entry) -> Option<Depth> {
        let start = entry.code.start;
        Some(self.depths_before(entry, start + 1)?.at(start))
    }

    fn depths_before(&self, entry: &Entry, end: u64) -> Option<Depths> {
        let Self { frames, bases, context } = self;
        let mut context = context.borrow_mut();
        let fde = frames.fde_from_offset(bases, entry.offset, EhFrame::cie_from_offset).ok()?;
        let mut rows = fde.rows(frames, bases, &mut context).ok()?;
        let mut changes: Vec<(u64, Depth)> = Vec::new();
        while let Some(row) = rows.next_row().ok()? {
            let depth = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Depth::Register(register, offset)
                }
                CfaRule::Expression(_) => Depth::Expression,
            };
            if changes.last().is_none_or(|last| last.1 != depth) {
                changes.push((row.start_address(), depth));
            }
            if row.end_address() >= end {
                return Some(Depths(changes));
            }
        }
        None
    }
}

/// Whether `lsda` gives landing pads as offsets from its function's start, as nearly all do.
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
