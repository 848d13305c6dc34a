//! Finds the code in one file that `fn:` and `ret:` specs name. It also reports the calls that the
//! probes will miss or count twice.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::aliases::Aliases;
use super::matched::Match;
use super::{convention, folded, structors};
use crate::elf::{
    ElfFile, Entry, Function, MID_MEMALIGN, TailCalls, Variant, demangle, without_abi_tags,
};
use crate::event::{Quality, Topic};
use crate::spec::{Class, Spec};
use crate::text;
use crate::units::Address;

pub(super) fn find<'a>(
    specs: &'a [Spec],
    file: &'a ElfFile,
    quality: &mut Quality,
) -> Vec<Match<'a>> {
    let specs: Vec<&Spec> =
        specs.iter().filter(|spec| matches!(spec.class, Class::Entry | Class::Return)).collect();
    if specs.is_empty() {
        return Vec::new();
    }
    let all = file.functions();
    let mut matches = by_name(&specs, file, &all);
    drop_indirect(&mut matches, file, quality);
    report_unknown_suffixes(&matches, &all, quality);
    let aliases = Aliases::of(&matches, file, &all);
    aliases.add_clones(&mut matches, file, &all);
    drop_called_parts(&mut matches, file, &all, quality);
    check_dwarf(&mut matches, &specs, &aliases, file, quality);
    structors::drop_wrappers(&mut matches, file, quality);
    folded::report(&matches, file, &all, quality);
    let mut entries: HashMap<Address, Entry> = HashMap::default();
    let mut tail_calls = None;
    for found in &mut matches {
        let function = &found.function;
        let entry = *entries.entry(function.address).or_insert_with(|| file.entry(function, &all));
        found.address = entry.address;
        if found.specs[0].class == Class::Return {
            let tail_calls = tail_calls.get_or_insert_with(|| TailCalls::new(file, &all));
            found.is_in_cycle = tail_calls.is_in_cycle(function.address);
        }
        if entry.is_loop_head {
            let name = found.bare_name();
            let text = format!(
                "{name} jumps back to its first instruction, so each turn of that loop counts as a \
                 call; build it with -fpatchable-function-entry=1, or use a marker"
            );
            quality.gap(Topic::LoopAtEntry.says(text).listed_as(name));
        }
    }
    matches
}

/// Pairs the specs with the functions that they name. The result is sorted by name and address.
fn by_name<'a>(specs: &[&'a Spec], file: &ElfFile, all: &[Function<'a>]) -> Vec<Match<'a>> {
    let wants_hidden = specs.iter().any(|spec| spec.bare_pattern() == MID_MEMALIGN);
    let hidden = if wants_hidden { file.mid_memalign() } else { None };
    // If we located glibc's `_mid_memalign` ourselves, skip its symbols. They may look like clones,
    // whose results we would refuse to read.
    let functions = all.iter().filter(|it| hidden.is_none() || it.base != MID_MEMALIGN);
    let mut exact: HashMap<&str, Vec<usize>> = HashMap::default();
    let mut globs: Vec<usize> = Vec::new();
    for (at, spec) in specs.iter().enumerate() {
        if spec.is_glob() {
            globs.push(at);
        } else {
            exact.entry(spec.bare_pattern()).or_default().push(at);
        }
    }
    let mut found: BTreeMap<(String, Address), Match<'a>> = BTreeMap::new();
    for &function in functions.chain(&hidden) {
        let plain = demangle(function.base);
        let untagged = without_abi_tags(&plain);
        // If a spec omits the ABI tags, globs do too, or one call would give a hit under each name.
        let names = if exact.contains_key(&*untagged) {
            [&*untagged, &*plain, function.base, function.name]
        } else {
            [&*plain, &*untagged, function.base, function.name]
        };
        // Outlined code is no function, so select it only if a spec gives its exact symbol name.
        let (names, globs) = if function.variant == Variant::Outlined {
            (&names[3..], &[][..])
        } else {
            (&names[..], &globs[..])
        };
        // Without ABI tags the first two names are equal, so match only one of them.
        let names = if names.len() > 1 && names[0] == names[1] { &names[1..] } else { names };
        let named = names.iter().filter_map(|name| exact.get(name)).flatten();
        let candidates: BTreeSet<usize> = named.chain(globs).copied().collect();
        for spec in candidates.into_iter().map(|at| specs[at]) {
            let prefix = if spec.class == Class::Entry { "fn" } else { "ret" };
            let mut events = names.iter().map(|&bare| (bare, format!("{prefix}:{bare}")));
            let Some((bare, name)) = events.find(|(_, name)| spec.matches(name)) else { continue };
            let entry = found.entry((name.clone(), function.address)).or_insert_with(|| Match {
                name,
                address: function.address,
                specs: Vec::new(),
                unreadable: convention::why_unreadable(&function, spec.class, file, all),
                is_in_cycle: false,
                function,
                is_source_name: bare == plain || bare == untagged || bare == function.base,
            });
            entry.specs.push(spec);
        }
    }
    found.into_values().collect()
}

fn drop_indirect(matches: &mut Vec<Match<'_>>, file: &ElfFile, quality: &mut Quality) {
    let indirect: BTreeSet<String> =
        matches.extract_if(.., |it| it.function.indirect).map(|it| it.name).collect();
    if !indirect.is_empty() {
        quality.gap(format!(
            "not armed in {}, because the loader picks the code (IFUNC): {}",
            file.path().display(),
            text::some_of(indirect.iter().map(String::as_str))
        ));
    }
}

/// Reports C++ symbols that matched only because demangling drops a suffix that we do not know.
/// Such a symbol may be a clone of the function, or only a piece of it.
fn report_unknown_suffixes(matches: &[Match<'_>], all: &[Function<'_>], quality: &mut Quality) {
    let mut symbols = BTreeSet::new();
    for found in matches {
        let Function { base, name, variant, .. } = found.function;
        let Some((stem, _)) = base.split_once('.') else { continue };
        // A function with a resolver has one version for each processor, and each takes real calls.
        let resolver = format!("{stem}.resolver");
        if variant != Variant::Outlined
            && ![base, name].contains(&found.bare_name())
            && demangle(stem) == demangle(base)
            && all.binary_search_by_key(&&*resolver, |it| it.name).is_err()
        {
            symbols.insert(name);
        }
    }
    if !symbols.is_empty() {
        quality.gap(format!(
            "hits may not be calls, because a symbol has an unknown suffix: {}; give the mangled \
             symbol that you mean",
            text::some_of(symbols.into_iter())
        ));
    }
}

/// Drops each GCC `.part` clone that its parent function calls, so that no call counts twice. The
/// price is that we miss callers that inlined the parent's start and call the clone directly.
fn drop_called_parts(
    matches: &mut Vec<Match<'_>>,
    file: &ElfFile,
    all: &[Function<'_>],
    quality: &mut Quality,
) {
    let is_part = |it: &Match<'_>| it.is_source_name && it.function.variant == Variant::Part;
    let parts: HashSet<Address> =
        matches.iter().filter(|it| is_part(it)).map(|it| it.address).collect();
    if parts.is_empty() {
        return;
    }
    let callers = file.callers(&parts, all);
    let heads = all.iter().filter(|function| !function.name.contains(".part."));
    let heads: HashSet<(&str, Address)> = heads.map(|it| (it.base, it.address)).collect();
    matches.retain(|found| {
        if !is_part(found) {
            return true;
        }
        let Function { base, name: part, address, .. } = found.function;
        let callers = callers.get(&address).into_iter().flatten();
        let (own, others): (Vec<Address>, Vec<Address>) =
            callers.partition(|&&caller| heads.contains(&(base, caller)));
        if !others.is_empty() {
            let how = format!("its start was split from {part} and inlined");
            report_inlined(found.bare_name(), &how, found.is_only_globbed(), file, quality);
        }
        own.is_empty()
    });
}

/// Reports requested functions that DWARF shows were inlined, even if they have no symbol here.
/// Also marks functions whose arguments the optimizer changed without changing the symbol.
fn check_dwarf(
    matches: &mut [Match<'_>],
    specs: &[&Spec],
    aliases: &Aliases<'_>,
    file: &ElfFile,
    quality: &mut Quality,
) {
    let exact: HashSet<&str> =
        specs.iter().filter(|spec| !spec.is_glob()).map(|spec| spec.bare_pattern()).collect();
    let mut by_symbol: HashMap<&str, Vec<usize>> = HashMap::default();
    let mut by_address: HashMap<Address, Vec<usize>> = HashMap::default();
    for (at, found) in matches.iter().enumerate().filter(|(_, it)| it.is_source_name) {
        by_symbol.entry(found.function.base).or_default().push(at);
        by_address.entry(found.address).or_default().push(at);
    }
    let mut names: Vec<&str> = exact.iter().chain(by_symbol.keys()).copied().collect();
    for symbol in aliases.symbols().filter(|symbol| !by_symbol.contains_key(symbol)) {
        names.push(symbol);
    }
    let optimized = file.optimized(&names).unwrap_or_else(|error| {
        let path = file.path().display();
        let text = format!("{path} could not be checked for inlined calls: {}", error.cause());
        quality.note(Topic::InliningUnknown.says(text).listed_as(path));
        Vec::new()
    });
    for function in optimized {
        let at_address = function.addresses.iter().filter_map(|it| by_address.get(it)).flatten();
        if function.is_rewritten {
            for &at in at_address.clone() {
                let why = "the optimizer changed the function's arguments or its result";
                matches[at].unreadable.get_or_insert_with(|| why.to_owned());
            }
        }
        if !function.is_inlined {
            continue;
        }
        if function.name.is_none() && function.addresses.is_empty() {
            note_namesakes(&function.leaf, &exact, file, quality);
        }
        let how = "it is inlined";
        let symbol = function.name.as_deref().unwrap_or_default();
        for found in
            at_address.chain(by_symbol.get(symbol).into_iter().flatten()).map(|&at| &matches[at])
        {
            report_inlined(found.bare_name(), how, found.is_only_globbed(), file, quality);
        }
        let plain = demangle(symbol);
        // Skip a compiler-generated function: it is only a wrapper, and still calls the real one.
        if !function.is_artificial
            && let Some(name) = [symbol, &*plain, &*without_abi_tags(&plain)]
                .into_iter()
                .find_map(|it| exact.get(it))
        {
            report_inlined(name, how, false, file, quality);
        }
    }
}

/// Warns about each of `names` that ends in `::leaf`, since it may be the inlined function `leaf`.
/// We cannot tell, because line-table-only DWARF omits the scopes of inlined functions.
fn note_namesakes(leaf: &str, names: &HashSet<&str>, file: &ElfFile, quality: &mut Quality) {
    let path = file.path().display();
    let ending = format!("::{leaf}");
    for name in names.iter().filter(|name| name.ends_with(&ending)) {
        let text = format!(
            "calls of {name} may be missed: {path} inlines a function called {leaf}, and only a \
             build with -g shows which"
        );
        quality.note(Topic::InliningUnknown.says(text).listed_as(format!("{name} in {path}")));
    }
}

/// Reports that calls of `name` are missed because it was inlined. For a glob this is only a note,
/// since nearly every optimized file inlines something. For an exact name it is a gap.
fn report_inlined(name: &str, how: &str, is_globbed: bool, file: &ElfFile, quality: &mut Quality) {
    let path = file.path().display();
    let text = format!(
        "some calls of {name} are not seen, because {how} in {path}; declare it noinline, or use a marker"
    );
    let remark = Topic::Inlined.says(text).listed_as(name);
    if is_globbed { quality.note(remark) } else { quality.gap(remark) }
}
