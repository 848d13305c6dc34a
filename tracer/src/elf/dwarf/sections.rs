//! Loads DWARF sections, which may be compressed.

use std::borrow::Cow;

use gimli::{EndianRcSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};

use crate::error::{Error, Result};

pub(crate) type Section = EndianRcSlice<RunTimeEndian>;

/// The limit on one section once decompressed: the most that 32-bit DWARF can address.
const MAX_SECTION: u64 = 1 << 32;

pub(crate) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(format!("its debug information is damaged: {error}"))
}

pub(crate) fn load_section(elf: &object::File<'_>, id: SectionId) -> Result<Section> {
    let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    Ok(Section::new(section_data(elf, id)?.into(), endian))
}

/// Like [`section_data_with_locations`], but leaves location lists empty, because they are large.
pub(super) fn section_data<'a>(elf: &object::File<'a>, id: SectionId) -> Result<Cow<'a, [u8]>> {
    match id {
        SectionId::DebugLoc | SectionId::DebugLocLists => Ok(Cow::default()),
        _ => section_data_with_locations(elf, id),
    }
}

/// The contents of the section `id`, which are empty if it is missing. Macros are left empty too,
/// because they are large and we never read them.
pub(super) fn section_data_with_locations<'a>(
    elf: &object::File<'a>,
    id: SectionId,
) -> Result<Cow<'a, [u8]>> {
    let unused = matches!(id, SectionId::DebugMacinfo | SectionId::DebugMacro);
    let section = if unused { None } else { elf.section_by_name(id.name()) };
    let Some(section) = section else { return Ok(Cow::default()) };
    let stored = section.compressed_data().map_err(damaged)?;
    if stored.uncompressed_size > MAX_SECTION {
        return Err(Error::new(format!("its {} section is over the limit of 4 GiB", id.name())));
    }
    stored.decompress().map_err(damaged)
}
