//! Reads the symbol tables, to find functions to probe and the symbols that a file imports.

use std::borrow::Cow;

use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind, elf};

use super::clones::{self, Variant};
use crate::units::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Function<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: Address,
    /// The function's size in bytes, or 0 if the symbol gives none.
    pub(crate) size: u64,
    /// `name` without compiler suffixes such as `.isra.0`. `variant` says what the suffixes mean.
    pub(crate) base: &'a str,
    pub(crate) variant: Variant,
    /// Whether this is an IFUNC. If so, `address` is the resolver, which runs only at load time.
    pub(crate) indirect: bool,
}

/// Calls `visit` with each defined symbol in `.symtab` and `.dynsym`, and its unversioned name.
pub(super) fn each<'a>(data: &'a [u8], mut visit: impl FnMut(&'a str, &object::Symbol<'a, '_>)) {
    let Ok(file) = object::File::parse(data) else { return };
    let symbols = file.symbols().chain(file.dynamic_symbols());
    for symbol in symbols.filter(|symbol| symbol.section_index().is_some()) {
        if let Some(name) = symbol.name().ok().and_then(|name| name.split('@').next()) {
            visit(name, &symbol);
        }
    }
}

/// The functions in `.symtab` and `.dynsym`. A function in both tables appears twice.
pub(super) fn functions(data: &[u8]) -> Vec<Function<'_>> {
    let mut functions = Vec::new();
    each(data, |name, symbol| {
        if symbol.kind() == SymbolKind::Text && !name.is_empty() {
            let indirect = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == elf::STT_GNU_IFUNC);
            let (base, variant) = clones::split(name);
            let address = Address(symbol.address());
            functions.push(Function {
                name,
                address,
                size: symbol.size(),
                base,
                variant,
                indirect,
            });
        }
    });
    functions
}

pub(super) fn first_of<'a>(data: &[u8], names: &[&'a str]) -> Option<&'a str> {
    let file = object::File::parse(data).ok()?;
    file.dynamic_symbols().chain(file.symbols()).find_map(|symbol| {
        let name = symbol.name().ok()?.split('@').next()?;
        names.iter().copied().find(|&wanted| wanted == name)
    })
}

/// Demangles a Rust or C++ name, without hash or parameters. Other names are returned unchanged.
pub(crate) fn demangle(name: &str) -> Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    if name.starts_with("_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(cpp) = symbol.demangle_with_options(&options)
    {
        return cpp.into();
    }
    name.into()
}

/// Removes ABI tags such as `[abi:cxx11]` from a demangled name, to match the name in the source.
pub(crate) fn without_abi_tags(name: &str) -> Cow<'_, str> {
    let Some((first, rest)) = name.split_once("[abi:") else { return name.into() };
    let after_tags =
        rest.split("[abi:").map(|it| it.split_once(']').map_or(it, |(_, after)| after));
    std::iter::once(first).chain(after_tags).collect::<String>().into()
}
