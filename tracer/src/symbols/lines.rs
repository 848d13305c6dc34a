//! Source lines and inlined functions, from DWARF.

use std::path::Path;

use gimli::Dwarf;
use object::Object;

use super::Frame;
use super::dropped::{LiveSection, load_live};
use crate::elf::dwarf::damaged;
use crate::elf::{debug_file, demangle};
use crate::error::{Error, Result};
use crate::units::Address;

pub(super) struct Lines(addr2line::Context<LiveSection>);

impl Lines {
    pub(super) fn read(path: &Path, elf: &object::File<'_>) -> Result<Self> {
        if !elf.has_debug_symbols() {
            return Err(Error::new(
                "it has no debug information; build it with -g, or install its debug file",
            ));
        }
        let mut dwarf = Dwarf::load(|id| load_live(elf, id))?;
        if let Some(data) = debug_file::find_shared(path, elf) {
            let shared = object::File::parse(&*data).map_err(damaged)?;
            dwarf.load_sup(|id| load_live(&shared, id))?;
        }
        addr2line::Context::from_dwarf(dwarf).map(Self).map_err(damaged)
    }

    /// The frames at `address`, innermost first and all marked as inlined. The list is empty if the
    /// DWARF does not cover the address, or is damaged.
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
