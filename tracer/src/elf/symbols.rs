//! The symbol tables: functions to probe, and the variables that operands name.

use std::borrow::Cow;

use foldhash::HashMap;
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use crate::units::Address;

/// A function that a file defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Function<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: Address,
    /// An IFUNC: the code there only picks an implementation, once, at load time.
    pub(crate) indirect: bool,
}

/// Calls `visit` with each defined symbol of both tables, and its name without a version.
fn each<'a>(data: &'a [u8], mut visit: impl FnMut(&'a str, &object::Symbol<'a, '_>)) {
    let Ok(file) = object::File::parse(data) else { return };
    for symbol in file
        .symbols()
        .chain(file.dynamic_symbols())
        .filter(|symbol| symbol.section_index().is_some())
    {
        if let Some(name) = symbol.name().ok().and_then(|name| name.split('@').next()) {
            visit(name, &symbol);
        }
    }
}

pub(super) fn functions(data: &[u8]) -> Vec<Function<'_>> {
    let mut functions = Vec::new();
    each(data, |name, symbol| {
        if symbol.kind() == SymbolKind::Text && !name.is_empty() {
            let indirect = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC);
            functions.push(Function { name, address: Address(symbol.address()), indirect });
        }
    });
    functions.sort_unstable();
    functions.dedup();
    functions
}

/// The value of each symbol; `None` where several with that name differ.
pub(super) fn values(data: &[u8], is_library: bool) -> HashMap<&str, Option<u64>> {
    let mut values: HashMap<&str, Option<u64>> = HashMap::default();
    each(data, |name, symbol| {
        let value = Some(symbol.address());
        values.entry(name).and_modify(|old| *old = old.filter(|_| *old == value)).or_insert(value);
    });
    // A library reaches its exports through the GOT. So an operand with an exported name means a
    // local symbol of the same name, which may have been stripped.
    if is_library && let Ok(file) = object::File::parse(data) {
        let exports = file.dynamic_symbols().filter(|symbol| {
            matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other.visibility() == elf::STV_DEFAULT)
        });
        values.extend(exports.filter_map(|symbol| Some((symbol.name().ok()?, None))));
    }
    values
}

/// A Rust or C++ name as its author wrote it, without hash or parameters.
pub(crate) fn demangle(name: &str) -> Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = name
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok());
    cpp.flatten().map_or(name.into(), Cow::Owned)
}
