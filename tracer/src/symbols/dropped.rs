//! Hides the DWARF of functions that the linker dropped.
//!
//! Linkers leave that DWARF in place, with addresses that start at 0. In a position-independent
//! file those addresses overlap real code, so we replace them with DWARF's tombstone value, -1.

use std::ops::Range;
use std::rc::Rc;

use gimli::{Dwarf, Relocate, RelocateReader, SectionId};
use object::{Object, ObjectSection, SectionFlags};

use crate::elf::dwarf::{Section, damaged, load_section};
use crate::error::Result;

pub(super) type LiveSection = RelocateReader<Section, Tombstones>;

#[derive(Clone, Debug)]
pub(super) struct Tombstones {
    /// The lowest code address. Any address below it is replaced with `tombstone`.
    first_code: u64,
    tombstone: u64,
    /// The parts of the section, as sorted offset ranges, whose addresses are never replaced.
    kept: Rc<[Range<usize>]>,
}

impl Relocate for Tombstones {
    fn relocate_address(&self, offset: usize, address: u64) -> gimli::Result<u64> {
        let is_kept = || {
            let next = self.kept.get(self.kept.partition_point(|range| range.end <= offset));
            next.is_some_and(|range| range.contains(&offset))
        };
        Ok(if address >= self.first_code || is_kept() { address } else { self.tombstone })
    }

    fn relocate_offset(&self, _: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}

/// Loads DWARF section `id`, hiding the addresses of functions that the linker dropped.
pub(super) fn load_live(elf: &object::File<'_>, id: SectionId) -> Result<LiveSection> {
    let section = load_section(elf, id)?;
    let mut tombstones = Tombstones {
        first_code: first_code(elf),
        tombstone: if elf.is_64() { u64::MAX } else { u32::MAX.into() },
        kept: Rc::default(),
    };
    match id {
        SectionId::DebugInfo => {
            let mut dwarf: Dwarf<Section> = Dwarf::load(|id| match id {
                SectionId::DebugAbbrev => load_section(elf, id),
                _ => Ok(section.range(0..0)),
            })?;
            dwarf.debug_info = section.clone().into();
            tombstones.kept = root_entries(&dwarf).map_err(damaged)?.into();
        }
        SectionId::DebugAddr | SectionId::DebugLine | SectionId::DebugRngLists => {}
        // Leave other sections alone: in `.debug_ranges` and `.debug_aranges`, 0 ends a list.
        _ => tombstones.first_code = 0,
    }
    Ok(RelocateReader::new(section, tombstones))
}

fn first_code(elf: &object::File<'_>) -> u64 {
    let is_code = |flags| matches!(flags, SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR));
    elf.sections().filter(|it| is_code(it.flags())).map(|it| it.address()).min().unwrap_or(0)
}

/// The byte range of each unit's root DIE. A `DW_AT_low_pc` of 0 there must be kept, because it is
/// the base address for the unit's ranges.
fn root_entries(dwarf: &Dwarf<Section>) -> gimli::Result<Vec<Range<usize>>> {
    let mut roots = Vec::new();
    for header in dwarf.units() {
        let header = header?;
        let abbreviations = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        if let Some(root) = entries.read_abbreviation()? {
            entries.skip_attributes(root.attributes())?;
        }
        roots.push(header.offset().0..header.offset().0 + entries.next_offset().0);
    }
    Ok(roots)
}
