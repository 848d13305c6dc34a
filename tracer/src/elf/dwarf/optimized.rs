//! Finds which of the given functions are defined, inlined or rewritten, and their signatures.
//! Only DWARF units that may mention them are parsed.

use std::borrow::Cow;
use std::path::Path;

use foldhash::HashSet;
use gimli::{Dwarf, DwarfSections, LittleEndian, Reader, Section, SectionId, UnitHeader};
use object::Object;

use super::mentions::{Leaves, References};
use super::sections::{damaged, section_data, section_data_with_locations};
use super::signatures::{Signature, Signatures};
use super::subprograms::{Definition, Optimized, Slice, Subprograms};
use crate::elf::debug_file;
use crate::error::Result;
use crate::units::Address;

struct Unit<'a> {
    dwarf: &'a Dwarf<Slice<'a>>,
    header: UnitHeader<Slice<'a>>,
    is_shared: bool,
}

/// Builds a search's result from the parsed functions. Its last argument tests if a name is wanted.
type Query<'q, T> =
    &'q dyn Fn(&Dwarf<Slice<'_>>, &Subprograms<'_>, &dyn Fn(&[u8]) -> bool) -> Vec<T>;

/// Gives the contents of a DWARF section.
type Load = for<'a> fn(&object::File<'a>, SectionId) -> Result<Cow<'a, [u8]>>;

/// Finds which of `names` were inlined or rewritten, from the DWARF in `data`, the contents of
/// `path`. `is_code` must return false for the addresses of code that the linker dropped.
pub(in crate::elf) fn optimized(
    path: &Path,
    data: &[u8],
    names: &[&str],
    is_code: &dyn Fn(Address) -> bool,
) -> Result<Vec<Optimized>> {
    search(path, data, section_data, names, is_code, &|_, found, is_wanted| {
        found.optimized(is_wanted)
    })
}

/// Like [`optimized`], but gives the functions that the source defines.
pub(in crate::elf) fn defined(path: &Path, data: &[u8], names: &[&str]) -> Result<Vec<Definition>> {
    search(path, data, section_data, names, &|_| true, &|_, found, is_wanted| {
        found.defined(is_wanted)
    })
}

/// Like [`optimized`], but gives the signatures of the functions that start at `addresses`.
pub(in crate::elf) fn signatures(
    path: &Path,
    data: &[u8],
    names: &[&str],
    addresses: &HashSet<Address>,
) -> Result<Vec<(Address, Signature)>> {
    let is_start = |address| addresses.contains(&address);
    search(path, data, section_data_with_locations, names, &is_start, &|dwarf, found, _| {
        let mut signatures = Signatures::new(dwarf);
        let mut starts: Vec<_> = found.starts().collect();
        starts.sort_unstable();
        starts.into_iter().filter_map(|(at, key)| Some((at, signatures.read(key, at)?))).collect()
    })
}

fn search<T>(
    path: &Path,
    data: &[u8],
    load: Load,
    names: &[&str],
    is_code: &dyn Fn(Address) -> bool,
    query: Query<'_, T>,
) -> Result<Vec<T>> {
    let elf = object::File::parse(data).map_err(damaged)?;
    if !elf.has_debug_symbols() || !elf.is_little_endian() {
        return Ok(Vec::new());
    }
    let own = DwarfSections::load(|id| load(&elf, id))?;
    let shared_data = debug_file::find_shared(path, &elf);
    let mut shared = None;
    if let Some(data) = &shared_data {
        let elf = object::File::parse(&**data).map_err(damaged)?;
        shared = Some(DwarfSections::load(|id| section_data(&elf, id))?);
    }
    let dwarf =
        own.borrow_with_sup(shared.as_ref(), |it: &Cow<'_, [u8]>| Slice::new(it, LittleEndian));
    read(&dwarf, names, is_code, query).map_err(damaged)
}

fn read<'a, T>(
    dwarf: &'a Dwarf<Slice<'a>>,
    names: &[&str],
    is_code: &dyn Fn(Address) -> bool,
    query: Query<'_, T>,
) -> gimli::Result<Vec<T>> {
    let mut units = Vec::new();
    let mut strings = Vec::new();
    for (dwarf, is_shared) in [(dwarf, false)].into_iter().chain(dwarf.sup().map(|it| (it, true))) {
        strings.push(dwarf.debug_str.reader().slice());
        for header in dwarf.units() {
            units.push(Unit { dwarf, header: header?, is_shared });
        }
    }
    let mut found = Subprograms::default();
    let parse = |unit: &Unit<'a>, found: &mut Subprograms<'a>| {
        found.read_unit(unit.dwarf, unit.header, unit.is_shared, is_code)
    };
    let Some(leaves) = Leaves::of(names) else {
        units.iter().try_for_each(|unit| parse(unit, &mut found))?;
        return Ok(query(dwarf, &found, &|_| true));
    };
    let offsets: Vec<usize> = strings.iter().flat_map(|it| leaves.offsets_in(it)).collect();
    let to_names = References::to(&offsets);
    let is_indexed = to_names.may_be_in(dwarf.debug_str_offsets.reader().slice());
    let mut others = Vec::new();
    for unit in units {
        let bytes = unit.bytes();
        if to_names.may_be_in(bytes)
            || !leaves.offsets_in(bytes).is_empty()
            || (is_indexed && to_names.may_be_in(unit.string_offsets()?))
        {
            parse(&unit, &mut found)?;
        } else {
            others.push(unit);
        }
    }
    // After LTO or dwz, a function's name may be in another unit, so also follow references to it.
    let is_wanted = |name: &[u8]| leaves.contains(name);
    loop {
        let to_entries = References::to(&found.offsets(is_wanted));
        let count = others.len();
        for unit in std::mem::take(&mut others) {
            if to_entries.may_be_in(unit.bytes()) && unit.refers_to_other_units()? {
                parse(&unit, &mut found)?;
            } else {
                others.push(unit);
            }
        }
        if others.len() == count {
            return Ok(query(dwarf, &found, &is_wanted));
        }
    }
}

impl<'a> Unit<'a> {
    fn bytes(&self) -> &'a [u8] {
        let rest = &self.dwarf.debug_info.reader().slice()[self.header.offset().0..];
        &rest[..self.header.length_including_self()]
    }

    /// The unit's table in `.debug_str_offsets`. clang refers to names by their index in it.
    fn string_offsets(&self) -> gimli::Result<&'a [u8]> {
        let base = self.dwarf.unit(self.header)?.str_offsets_base.0;
        // Step back over the table's header, which is a length field and four more bytes.
        let header_size = usize::from(self.header.format().initial_length_size()) + 4;
        let Some(start) = base.checked_sub(header_size) else { return Ok(&[]) };
        let mut table = *self.dwarf.debug_str_offsets.reader();
        table.skip(start)?;
        let (length, _) = table.read_initial_length()?;
        Ok(table.split(length)?.slice())
    }

    fn refers_to_other_units(&self) -> gimli::Result<bool> {
        let abbreviations = self.dwarf.abbreviations(&self.header)?;
        let all = (1..).map_while(|code| abbreviations.get(code));
        Ok(all.flat_map(|abbreviation| abbreviation.attributes()).any(|attribute| {
            matches!(attribute.name(), gimli::DW_AT_abstract_origin | gimli::DW_AT_specification)
                && matches!(
                    attribute.form(),
                    gimli::DW_FORM_ref_addr | gimli::DW_FORM_GNU_ref_alt | gimli::DW_FORM_ref_sup4
                )
        }))
    }
}
