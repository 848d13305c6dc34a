//! Finds an ELF file's functions in its symbol tables, its MiniDebugInfo and its debug file.

use std::path::Path;

use foldhash::{HashMap, HashSet};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::clones::Variant;
use super::dwarf::{self, Definition, Optimized, Signature};
use super::file::ElfFile;
use super::symbols::{self, Function};
use super::{debug_file, mini_debug};
use crate::error::{Error, Result};
use crate::units::Address;

impl ElfFile {
    pub(crate) fn functions(&self) -> Vec<Function<'_>> {
        let mut functions = symbols::functions(self.data());
        if let Ok(data) = self.mini_debug() {
            functions.extend(symbols::functions(data));
        }
        if let Some((_, data)) = self.debug_file() {
            functions.extend(symbols::functions(data));
        }
        functions.sort_unstable();
        functions.dedup_by_key(|function| (function.name, function.address));
        fit_sizes(&mut functions);
        if self.is_go() {
            restore_go_names(&mut functions);
        }
        functions
    }

    /// Explains why the file's local functions have no names. `None` if it has a symbol table.
    pub(crate) fn why_nameless(&self) -> Option<String> {
        let has_symtab =
            |data: &[u8]| object::File::parse(data).is_ok_and(|elf| elf.symbol_table().is_some());
        if has_symtab(self.data()) || self.debug_file().is_some_and(|(_, data)| has_symtab(data)) {
            return None;
        }
        match self.mini_debug() {
            Ok(data) if has_symtab(data) => None,
            Ok(_) => Some("is stripped, so only the functions that it exports have names".into()),
            Err(error) => Some(format!("is stripped, and {}", error.cause())),
        }
    }

    /// Reads from the DWARF how the optimizer changed the functions in `names`, which may be
    /// mangled. The result may include other functions too. It is empty if the file has no DWARF.
    pub(crate) fn optimized(&self, names: &[&str]) -> Result<Vec<Optimized>> {
        // Skip the C runtime: the calls that it inlines internally are not calls by the program.
        if self.is_c_runtime() || names.is_empty() {
            return Ok(Vec::new());
        }
        let (path, data) = self.debug_file().unwrap_or((self.path(), self.data()));
        let is_code = |address: Address| self.image.code_section_start(address).is_some();
        dwarf::optimized(path, data, names, &is_code)
    }

    /// The signatures that DWARF gives for `functions`, by address. It is empty if there is no
    /// readable DWARF.
    pub(crate) fn signatures(&self, functions: &[Function<'_>]) -> HashMap<Address, Signature> {
        if self.is_c_runtime() || functions.is_empty() {
            return HashMap::default();
        }
        let (path, data) = self.debug_file().unwrap_or((self.path(), self.data()));
        let addresses: HashSet<Address> = functions.iter().map(|it| it.address).collect();
        // DWARF omits aliases, so search for every symbol at those addresses to hit the real name.
        let namesakes = self.functions().into_iter().filter(|it| addresses.contains(&it.address));
        let names: Vec<&str> = namesakes.map(|it| it.base).collect();
        dwarf::signatures(path, data, &names, &addresses).into_iter().flatten().collect()
    }

    /// The definitions that DWARF shows for `names`, and maybe for others. An alias has no
    /// definition. It is empty if there is no readable DWARF.
    pub(crate) fn defined(&self, names: &[&str]) -> Vec<Definition> {
        if names.is_empty() {
            return Vec::new();
        }
        let (path, data) = self.debug_file().unwrap_or((self.path(), self.data()));
        dwarf::defined(path, data, names).unwrap_or_default()
    }

    /// The addresses of the file's own symbols that have a GOT slot. Calls to such a symbol may go
    /// through the PLT or the GOT, so [`Self::callers`] can miss them.
    pub(crate) fn in_got(&self) -> HashSet<Address> {
        let Ok(elf) = object::File::parse(self.data()) else { return HashSet::default() };
        let tables = [".got", ".got.plt"].into_iter().filter_map(|name| elf.section_by_name(name));
        let tables: Vec<_> =
            tables.map(|it| it.address()..it.address().saturating_add(it.size())).collect();
        let mut found = HashSet::default();
        for (slot, relocation) in elf.dynamic_relocations().into_iter().flatten() {
            if tables.iter().any(|table| table.contains(&slot))
                && let RelocationTarget::Symbol(index) = relocation.target()
                && let Some(symbols) = elf.dynamic_symbol_table()
                && let Ok(symbol) = symbols.symbol_by_index(index)
            {
                found.insert(Address(symbol.address()));
            }
        }
        found
    }

    fn mini_debug(&self) -> &Result<Vec<u8>> {
        let read = || mini_debug::read(&object::File::parse(self.data()).map_err(Error::new)?);
        self.mini_debug.get_or_init(read)
    }

    /// The separate debug file, if this file has no DWARF of its own. It is `None` for the C
    /// runtime, so that `fn:*` does not probe libc's internals when debug symbols are installed.
    fn debug_file(&self) -> Option<(&Path, &[u8])> {
        let found = self.debug_file.get_or_init(|| {
            let elf = object::File::parse(self.data()).ok()?;
            if self.is_c_runtime() || elf.has_debug_symbols() {
                return None;
            }
            debug_file::find(self.path(), &elf, &mut Vec::new())
        });
        found.as_ref().map(|(path, data)| (path.as_path(), &**data))
    }
}

/// Makes a function end where the next one starts, if its symbol has no size or overlaps the next.
fn fit_sizes(functions: &mut [Function<'_>]) {
    let mut starts: Vec<Address> = functions.iter().map(|function| function.address).collect();
    starts.sort_unstable();
    for function in functions {
        let next = starts.get(starts.partition_point(|&start| start <= function.address));
        let Some(room) = next.map(|next| next.0 - function.address.0) else { continue };
        if function.size == 0 || function.size > room {
            function.size = room;
        }
    }
}

/// Restores the full names of Go functions such as `main.init.0` and `cache.cold`. They seem to
/// have clone suffixes, but Go makes no clones. Linked-in C functions are left as they are.
fn restore_go_names(functions: &mut [Function<'_>]) {
    let called = functions.iter().filter(|function| function.variant != Variant::Outlined);
    let bases: HashSet<&str> = called.map(|function| function.base).collect();
    for function in functions {
        let is_orphan = function.variant == Variant::Outlined && !bases.contains(function.base);
        if function.base.contains('.') || is_orphan {
            function.base = function.name;
            function.variant = Variant::Whole;
        }
    }
}
