//! Makes a C++ constructor or destructor count once for each object.
//!
//! The compiler emits several variants under one name: deleting (`D0`), complete (`D1`, `C1`) and
//! base (`D2`, `C2`). Each variant either has its own copy of the body, or calls a later variant.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::matched::Match;
use crate::elf::ElfFile;
use crate::event::{Quality, Topic};
use crate::units::Address;

/// Drops each constructor or destructor variant that calls another. Sort `matches` by name first.
pub(super) fn drop_wrappers(matches: &mut Vec<Match<'_>>, file: &ElfFile, quality: &mut Quality) {
    let mut in_got = None;
    let mut wrappers: HashSet<(String, Address)> = HashSet::default();
    let namesakes = matches.chunk_by(|one, other| one.name == other.name);
    for variants in namesakes.filter(|it| it.len() > 1).flat_map(by_signature) {
        for found in &variants {
            // The symbols differ only in the variant's digit, so they sort in the variants' order.
            let later = variants.iter().filter(|it| it.function.base > found.function.base);
            let later: HashSet<Address> = later.map(|it| it.address).collect();
            if later.is_empty() {
                continue;
            }
            if !file.callers(&later, &[found.function]).is_empty() {
                wrappers.insert((found.name.clone(), found.address));
            } else if !later.is_disjoint(in_got.get_or_insert_with(|| file.in_got())) {
                report_unknown(found, file, quality);
            }
        }
    }
    matches.retain(|found| !wrappers.contains(&(found.name.clone(), found.address)));
}

/// Groups functions of one name by signature, so that each group holds one overload's variants.
fn by_signature<'m, 'a>(namesakes: &'m [Match<'a>]) -> Vec<Vec<&'m Match<'a>>> {
    let mut groups: BTreeMap<String, Vec<&Match<'_>>> = BTreeMap::new();
    for found in namesakes {
        if let Ok(symbol) = cpp_demangle::Symbol::new(found.function.base)
            && let Ok(signature) = symbol.demangle()
        {
            groups.entry(signature).or_default().push(found);
        }
    }
    groups.into_values().collect()
}

/// Reports that the variant `found` may call another through the PLT, and so count twice. For a
/// glob this is only a note, since most C++ libraries have such a variant.
fn report_unknown(found: &Match<'_>, file: &ElfFile, quality: &mut Quality) {
    let name = found.bare_name();
    let text = format!(
        "{name} may count twice for one object, because its variant {} in {} may call another \
         through the PLT; name one variant by its symbol",
        found.function.base,
        file.path().display()
    );
    let remark = Topic::CountedTwice.says(text).listed_as(name);
    if found.is_only_globbed() { quality.note(remark) } else { quality.gap(remark) }
}
