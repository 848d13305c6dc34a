//! Source lines and inlined functions, from DWARF.

use std::path::Path;
use std::rc::Rc;

use gimli::{Dwarf, EndianRcSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection};

use super::Frame;
use crate::elf::debug_file;
use crate::elf::demangle;
use crate::error::{Error, Result};
use crate::units::Address;

type Reader = EndianRcSlice<RunTimeEndian>;

/// The limit on one section once decompressed: the most that 32-bit DWARF can address.
const MAX_SECTION: u64 = 1 << 32;

pub(super) struct Lines(addr2line::Context<Reader>);

impl Lines {
    /// Reads the DWARF of `elf`, which lies at `path`.
    pub(super) fn read(path: &Path, elf: &object::File<'_>) -> Result<Self> {
        if !elf.has_debug_symbols() {
            return Err(Error::new(
                "it has no debug information; build it with -g, or install its debug file",
            ));
        }
        let mut dwarf = Dwarf::load(|id| section(elf, id))?;
        if let Some(data) = debug_file::find_shared(path, elf) {
            let shared = object::File::parse(&*data).map_err(damaged)?;
            dwarf.load_sup(|id| section(&shared, id))?;
        }
        addr2line::Context::from_dwarf(dwarf).map(Self).map_err(damaged)
    }

    /// The frames at `address`, innermost first and all marked as inlined; none if DWARF is silent
    /// or damaged there.
    pub(super) fn frames(&self, address: Address, unknown: &Frame) -> Vec<Frame> {
        let read = || -> gimli::Result<Vec<Frame>> {
            let mut found = self.0.find_frames(address.0).skip_all_loads()?;
            let mut frames = Vec::new();
            while let Some(frame) = found.next()? {
                let name = frame.function.as_ref().and_then(|name| name.raw_name().ok());
                let source = frame.location.and_then(|at| Some((at.file?.to_owned(), at.line?)));
                let function = name.map(|name| demangle(&name).into_owned());
                frames.push(Frame { function, source, inlined: true, ..unknown.clone() });
            }
            Ok(frames)
        };
        read().unwrap_or_default()
    }
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(format!("its debug information is damaged: {error}"))
}

fn section(elf: &object::File<'_>, id: SectionId) -> Result<Reader> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
    let endian = if elf.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    // These are large, and say nothing about lines.
    let unused = matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes);
    let Some(section) = elf.section_by_name(id.name()).filter(|_| !unused) else {
        return Ok(Reader::new(Rc::default(), endian));
    };
    let stored = section.compressed_data().map_err(damaged)?;
    if stored.uncompressed_size > MAX_SECTION {
        return Err(Error::new(format!("its {} section is over the limit of 4 GiB", id.name())));
    }
    Ok(Reader::new(stored.decompress().map_err(damaged)?.into(), endian))
}
