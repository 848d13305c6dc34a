//! Loads the DWARF of one file, and looks up struct fields in it.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use gimli::Dwarf;
use object::Object;

use super::error::FieldError;
use super::graph::Graph;
use super::lookup::{self, Found};
use super::read;
use super::sections::{damaged, load_section};
use crate::elf::debug_file;
use crate::error::{Error, Result};
use crate::spec::Step;
use crate::units::Address;

const GET_DWARF: &str = "build it with -g (in Cargo, `debug = true`), or install its debug package; \
                         SDT_DEBUG_DIRS names more folders with debug files";

/// A struct's name, and the path to one of its fields.
type Query = (String, Vec<Step>);

pub(in crate::elf) struct Structs {
    graph: Graph,
    /// Cached lookups, because many sites ask for the same field and a lookup visits every unit.
    answers: Mutex<HashMap<Query, Result<Found, FieldError>>>,
}

impl Structs {
    /// Reads the DWARF in `data`, the contents of `path`, or failing that in its debug file.
    pub(in crate::elf) fn read(path: &Path, data: &[u8]) -> Result<Self> {
        let elf = object::File::parse(data).map_err(damaged)?;
        if elf.has_debug_symbols() {
            return Self::read_from(path, &elf);
        }
        let mut notes = vec!["it has no DWARF".to_owned()];
        if let Some((path, data)) = debug_file::find(path, &elf, &mut notes) {
            let debug = object::File::parse(&*data).map_err(damaged)?;
            if debug.has_debug_symbols() {
                return Self::read_from(&path, &debug);
            }
        }
        Err(Error::new(notes.join("; ")).with_remedy(GET_DWARF))
    }

    fn read_from(path: &Path, elf: &object::File<'_>) -> Result<Self> {
        if elf.section_by_name(".debug_sup").is_some() {
            return Err(Error::new("its DWARF is shared through .debug_sup, which is not read")
                .with_remedy("run dwz without --dwarf-5"));
        }
        let mut dwarf = Dwarf::load(|id| load_section(elf, id))?;
        if let Some((name, _)) = elf.gnu_debugaltlink().map_err(damaged)? {
            let data = debug_file::find_shared(path, elf).ok_or_else(|| {
                let name = String::from_utf8_lossy(name);
                Error::new(format!("dwz moved a part of its DWARF to {name}, which was not found"))
                    .with_remedy("install the debug package that holds that file")
            })?;
            let shared = object::File::parse(&*data).map_err(damaged)?;
            dwarf.load_sup(|id| load_section(&shared, id))?;
        }
        let graph = read::graph(&dwarf, if elf.is_64() { 8 } else { 4 }).map_err(damaged)?;
        Ok(Self { graph, answers: Mutex::default() })
    }

    /// Fails unless the compilation unit at `site` has type information. Otherwise we could pick a
    /// different struct of the same name from another source file.
    pub(in crate::elf) fn require_described(&self, site: Address) -> Result<()> {
        let code = &self.graph.described_code;
        let around = code.get(code.partition_point(|range| range.end <= site.0));
        if around.is_some_and(|range| range.contains(&site.0)) {
            return Ok(());
        }
        if self.graph.is_split {
            return Err(Error::new("its types are in split DWARF (.dwo, .dwp), which is not read")
                .with_remedy("build it without -gsplit-dwarf"));
        }
        Err(Error::new(format!("its DWARF has no types for the code at {site}"))
            .with_remedy("build that source file with -g (in Cargo, `debug = true`)"))
    }

    /// Follows the field accesses in `steps`, starting from a pointer to the struct `name`.
    pub(in crate::elf) fn follow(&self, name: &str, steps: &[Step]) -> Result<Found, FieldError> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = answers.entry((name.to_owned(), steps.to_vec()));
        answer.or_insert_with(|| lookup::follow(&self.graph, name, steps)).clone()
    }
}
