//! Resolves a symbol name in a marker's operand to a variable's address.
//!
//! An SDT note gives only the name, and a `static` in one source file can share its name with a
//! global in another. Stripping removes the `static` but keeps an exported global, so a lookup
//! could find the wrong variable.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use gimli::UnwindSection;
use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use super::image::Image;
use super::note::Note;
use super::{debug_file, symbols};
use crate::units::Address;

pub(super) struct Variables<'a> {
    data: &'a [u8],
    image: &'a Image,
    /// Each symbol's address and size, or `None` if the name is ambiguous.
    by_name: HashMap<String, Option<(u64, u64)>>,
    /// Whether `by_name` includes local symbols, from the file or from its debug file.
    has_locals: bool,
}

fn has_locals(file: &object::File<'_>) -> bool {
    file.symbols().any(|symbol| symbol.kind() == SymbolKind::File)
}

impl<'a> Variables<'a> {
    /// Reads only the symbols that `notes` may name, as storing every symbol takes milliseconds.
    pub(super) fn read(path: &Path, data: &'a [u8], image: &'a Image, notes: &[Note<'_>]) -> Self {
        let is_separator = |c: char| " @%#+-()[],:*".contains(c);
        let words = notes.iter().flat_map(|note| note.operands.split(is_separator));
        let wanted: HashSet<&str> = words.map(|word| word.trim_start_matches('$')).collect();
        let mut variables = Self { data, image, by_name: HashMap::default(), has_locals: false };
        let Ok(file) = object::File::parse(data) else { return variables };
        variables.add(data, &wanted);
        if !variables.has_locals
            && let Some((_, debug)) = debug_file::find(path, &file, &mut Vec::new())
        {
            variables.add(&debug, &wanted);
        }
        // A library reaches its exports only through the GOT, so an operand with an exported name
        // must mean a local symbol. That one may have been stripped, so mark the name ambiguous.
        if image.interpreter.is_none() {
            let exports = file.dynamic_symbols().filter(|symbol| {
                matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other.visibility() == elf::STV_DEFAULT)
            });
            let names =
                exports.filter_map(|symbol| symbol.name().ok()).filter(|it| wanted.contains(it));
            variables.by_name.extend(names.map(|name| (name.to_owned(), None)));
        }
        variables
    }

    fn add(&mut self, data: &[u8], wanted: &HashSet<&str>) {
        self.has_locals |= object::File::parse(data).is_ok_and(|file| has_locals(&file));
        symbols::each(data, |name, symbol| {
            if !wanted.contains(name) {
                return;
            }
            let new = (symbol.address(), symbol.size());
            let known = self.by_name.entry(name.to_owned()).or_insert(Some(new));
            *known = known.filter(|&(address, _)| address == new.0);
        });
    }

    /// The address of the symbol `name` in an operand at `site`, or why it is not known.
    pub(super) fn value(&self, name: &str, site: Address) -> Result<u64, String> {
        match self.by_name.get(name) {
            Some(&Some((address, size)))
                if self.has_locals || self.is_used_near(site, address, size) =>
            {
                Ok(address)
            }
            Some(Some(_)) => Err(format!(
                "the file is stripped, so `{name}` may be a local symbol and not the exported one"
            )),
            Some(None) => Err(format!("several symbols are called `{name}`")),
            None if name.starts_with(".LANCHOR") => Err(format!(
                "`{name}` is gcc's section anchor for static variables, and has no symbol; \
                 compile with -DSTAP_SDT_ARG_CONSTRAINT=nr"
            )),
            None if name.starts_with(".L") => Err(format!(
                "`{name}` is a compiler's constant, such as a float literal, and has no symbol; \
                 copy it to a volatile variable first"
            )),
            None => Err(format!("the symbol `{name}` is not in the file; it may be stripped")),
        }
    }

    /// Whether the function that contains `site` refers to the variable at `address`. If so, no
    /// `static` of the same name shadows the variable in that function.
    fn is_used_near(&self, site: Address, address: u64, size: u64) -> bool {
        let is_used = || -> Option<bool> {
            let (start, length) = self.function_around(site)?;
            let code = self.image.code_at(self.data, Address(start))?.get(..length as usize)?;
            let variable = address..address.saturating_add(size.max(1));
            let references = self.image.isa()?.data_references(code, start);
            Some(references.iter().any(|it| variable.contains(it)))
        };
        is_used().unwrap_or(false)
    }

    /// The start and length of the function that contains `site`. It uses `.eh_frame`, which
    /// survives stripping.
    fn function_around(&self, site: Address) -> Option<(u64, u64)> {
        let file = object::File::parse(self.data).ok()?;
        let frames = file.section_by_name(".eh_frame")?;
        let index = file.section_by_name(".eh_frame_hdr")?;
        let bases = gimli::BaseAddresses::default()
            .set_eh_frame(frames.address())
            .set_eh_frame_hdr(index.address());
        let frames = gimli::EhFrame::new(frames.data().ok()?, gimli::LittleEndian);
        let index = gimli::EhFrameHdr::new(index.data().ok()?, gimli::LittleEndian);
        let index = index.parse(&bases, 8).ok()?;
        let cie = gimli::EhFrame::cie_from_offset;
        let entry = index.table()?.fde_for_address(&frames, &bases, site.0, cie).ok()?;
        Some((entry.initial_address(), entry.len()))
    }
}
