//! Reports functions that share an address, since a probe there cannot tell their calls apart.

use foldhash::{HashMap, HashSet};

use super::matched::Match;
use crate::elf::{ElfFile, Function, demangle};
use crate::event::{Quality, Topic};
use crate::text;
use crate::units::Address;

/// Adds a gap for each match that was merged with another function by identical code folding. If
/// the other names at its address may be mere aliases, adds only a note.
pub(super) fn report(
    matches: &[Match<'_>],
    file: &ElfFile,
    all: &[Function<'_>],
    quality: &mut Quality,
) {
    // Shared addresses are normal here: the C runtime is full of true aliases, and Go's linker puts
    // section labels on functions.
    if file.is_c_runtime() || file.is_go() {
        return;
    }
    let shared = shared_addresses(matches, all);
    let symbols: Vec<&str> = shared.values().flatten().map(|&(_, symbol)| symbol).collect();
    let definitions = file.defined(&symbols);
    let defined: HashSet<_> =
        definitions.iter().filter_map(|it| it.name.as_deref()).map(demangle).collect();
    // Rust has no aliases, so several names on its code always come from merged functions.
    let in_rust = definitions.iter().filter(|it| it.is_rust).flat_map(|it| &it.addresses);
    let mut rust_code: HashSet<Address> = in_rust.copied().collect();
    for (&address, names) in &shared {
        if names.iter().any(|(_, symbol)| rustc_demangle::try_demangle(symbol).is_ok()) {
            rust_code.insert(address);
        }
    }
    let path = file.path().display();
    for found in matches {
        let Some(names) = shared.get(&found.address) else { continue };
        let own = demangle(found.function.base);
        let others = names.iter().filter(|(other, _)| !is_same_function(&own, other));
        // Aliases are rare in C++, so take two mangled names at one address as folding. Make an
        // exception for a glob, which would find a true alias in some library.
        let trusts_mangling = own != found.function.base && !found.is_only_globbed();
        let is_folded = |(other, symbol): &&(String, &str)| {
            rust_code.contains(&found.address)
                || (trusts_mangling && other != symbol)
                || (defined.contains(&*own) && defined.contains(other.as_str()))
        };
        let name = found.bare_name();
        if let Some((other, _)) = others.clone().take(MAX_NAMES).find(is_folded) {
            let text = format!(
                "calls of {other} count as calls of {name}, because their identical code was \
                 folded in {path}; build without folding, or use a marker"
            );
            quality.gap(Topic::Folded.says(text).listed_as(format!("{name} ({other})")));
            continue;
        }
        let others: Vec<&str> = others.take(MAX_NAMES).map(|(other, _)| other.as_str()).collect();
        if !others.is_empty() {
            let others = text::some_of(others);
            let text = format!(
                "{name} shares its address with {others} in {path}, as an alias or by code \
                 folding, so calls by each name count"
            );
            quality.note(Topic::SharedAddress.says(text).listed_as(format!("{name} ({others})")));
        }
    }
}

/// The most other names to look at for one function. Thousands of empty functions may be folded
/// into one, and comparing every pair would take too long.
const MAX_NAMES: usize = 16;

/// For each matched address that several functions share, their demangled names and symbols.
fn shared_addresses<'a>(
    matches: &[Match<'_>],
    all: &[Function<'a>],
) -> HashMap<Address, Vec<(String, &'a str)>> {
    let mut symbols: HashMap<Address, Vec<&str>> =
        matches.iter().map(|found| (found.address, Vec::new())).collect();
    for function in all {
        if let Some(symbols) = symbols.get_mut(&function.address) {
            symbols.push(function.base);
        }
    }
    let mut shared = HashMap::default();
    for (address, symbols) in symbols.into_iter().filter(|(_, symbols)| symbols.len() > 1) {
        let mut names: Vec<(String, &str)> =
            symbols.into_iter().map(|symbol| (demangle(symbol).into_owned(), symbol)).collect();
        names.sort_unstable();
        names.dedup_by(|one, other| one.0 == other.0);
        if names.len() > 1 {
            shared.insert(address, names);
        }
    }
    shared
}

/// Whether the names are equal, or one is a library's internal name for the other, as
/// `__libc_malloc` is for `malloc`.
fn is_same_function(one: &str, other: &str) -> bool {
    let is_internal = |long: &str, short: &str| {
        long.starts_with("__") && long.strip_suffix(short).is_some_and(|rest| rest.ends_with('_'))
    };
    one == other || is_internal(one, other) || is_internal(other, one)
}
