//! One executable or library, together with its debug file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::{Object, SymbolKind};

use super::Frame;
use super::lines::Lines;
use super::segments::CodeSegments;
use super::table::SymbolTable;
use crate::elf::{debug_file, demangle, mini_debug};
use crate::error::{Error, Result};
use crate::event::{MappedFile, Remark, Topic};
use crate::units::Address;

pub(super) struct Binary {
    pub(super) code: CodeSegments,
    functions: SymbolTable,
    variables: SymbolTable,
    lines: Option<Lines>,
}

fn lack(topic: Topic, what: &str, path: &Path, error: &Error) -> Remark {
    let path = path.display();
    let why = error.cause();
    topic.says(format!("{path} gives no {what}: {why}")).listed_as(format!("{path} ({why})"))
}

impl Binary {
    /// Loads the file's symbols. Returns `None` for anonymous memory or a non-ELF file. If the file
    /// is unreadable or has changed, it adds a note and returns `None`.
    pub(super) fn load(file: &MappedFile, srcline: bool, notes: &mut Vec<Remark>) -> Option<Self> {
        if is_anonymous(&file.path) {
            return None;
        }
        Self::read(file, srcline, notes).unwrap_or_else(|error| {
            notes.push(lack(Topic::NoNames, "names", &file.path, &error));
            None
        })
    }

    fn read(file: &MappedFile, srcline: bool, notes: &mut Vec<Remark>) -> Result<Option<Self>> {
        let path = &file.path;
        let data = crate::sys::file::map(&file.path)?;
        if !data.starts_with(&object::elf::ELFMAG) {
            return Ok(None);
        }
        let elf = object::File::parse(&*data).map_err(Error::new)?;
        let build_id = debug_file::build_id(&elf);
        if file.build_id.is_empty() && !build_id.is_empty() {
            let path = path.display();
            let text = format!(
                "the input has no build id for {path}, so its names are wrong if it has changed"
            );
            notes.push(Topic::NoBuildId.says(text).listed_as(path));
        } else if !debug_file::is_same_build(&file.build_id, build_id) {
            return Err(Error::new("it has changed since it was traced (its build id differs)"));
        }
        let code = CodeSegments::read(&elf);

        let is_whole = elf.symbol_table().is_some() && (!srcline || elf.has_debug_symbols());
        let mut refusals = Vec::new();
        let debug = if is_whole { None } else { debug_file::find(path, &elf, &mut refusals) };
        notes.extend(refusals.into_iter().map(|text| Topic::UnusedDebugFile.says(text)));
        let mini_debug = mini_debug::read(&elf).unwrap_or_else(|error| {
            notes.push(lack(Topic::NoNames, "names", path, &error));
            Vec::new()
        });
        let mut files = vec![elf];
        files.extend(debug.iter().filter_map(|(_, data)| object::File::parse(&**data).ok()));
        let holder = debug.as_ref().map_or(path, |(path, _)| path);
        let mut lines = None;
        if srcline && let Some(elf) = files.last() {
            match Lines::read(holder, elf) {
                Ok(read) => lines = Some(read),
                Err(error) => notes.push(lack(Topic::NoSourceLines, "source lines", path, &error)),
            }
        }
        files.extend(object::File::parse(&*mini_debug));
        Ok(Some(Self {
            code,
            functions: SymbolTable::read(&files, SymbolKind::Text),
            variables: SymbolTable::read(&files, SymbolKind::Data),
            lines,
        }))
    }

    /// The frames at `address`, with inlined functions first. `unknown` is a nameless frame for the
    /// same address, from which each frame copies its file and offset.
    pub(super) fn frames(&self, address: Address, unknown: Frame) -> Vec<Frame> {
        let mut frames =
            self.lines.as_ref().map_or_else(Vec::new, |lines| lines.frames(address, &unknown));
        let mut outermost = frames.pop().unwrap_or(unknown);
        outermost.inlined = false;
        // Prefer the symbol table's name to DWARF's, so that source lines do not change the name.
        if let Some((name, _)) = self.functions.find(address) {
            outermost.function = Some(demangle(name).into_owned());
        }
        frames.push(outermost);
        frames
    }

    pub(super) fn variable(&self, address: Address) -> Option<String> {
        Some(match self.variables.find(address)? {
            (name, 0) => demangle(name).into_owned(),
            (name, offset) => format!("{}+{offset:#x}", demangle(name)),
        })
    }
}

/// Whether this is the kernel's or perf's name for memory with no file behind it.
pub(crate) fn is_anonymous(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    let prefixes = ["[", "//anon", "/anon_hugepage", "/memfd:", "/dev/", "/SYSV"];
    path.is_empty()
        || (prefixes.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
            && !path.starts_with(b"/dev/shm/"))
}
