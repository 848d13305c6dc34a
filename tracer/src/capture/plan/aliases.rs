//! Follows an alias to its target. The compiler names clones after the target, and DWARF describes
//! only the target, even for calls that the source makes by the alias.

use std::ptr;

use foldhash::{HashMap, HashSet};

use super::convention;
use super::matched::Match;
use crate::elf::{ElfFile, Function, Variant};
use crate::spec::Spec;
use crate::units::Address;

/// For the address of each function that a spec names as the source does, all the symbols there.
/// Symbols of compiler-made clones are left out.
pub(super) struct Aliases<'a>(HashMap<Address, Vec<&'a str>>);

impl<'a> Aliases<'a> {
    pub(super) fn of(matches: &[Match<'_>], file: &ElfFile, all: &[Function<'a>]) -> Self {
        let mut names: HashMap<Address, Vec<&str>> = HashMap::default();
        if !file.is_c_runtime() {
            let chosen = matches.iter().filter(|found| found.is_source_name);
            names.extend(chosen.map(|found| (found.address, Vec::new())));
        }
        for function in all.iter().filter(|function| function.variant == Variant::Whole) {
            if let Some(names) = names.get_mut(&function.address) {
                names.push(function.base);
            }
        }
        Self(names)
    }

    pub(super) fn symbols(&self) -> impl Iterator<Item = &'a str> {
        self.0.values().flatten().copied()
    }

    /// For each match, adds the clones that are named after its aliases, unless the same spec
    /// already matches them. `matches` stays sorted by name and address.
    pub(super) fn add_clones(
        &self,
        matches: &mut Vec<Match<'a>>,
        file: &ElfFile,
        all: &[Function<'a>],
    ) {
        let clones = self.clones(all);
        let mut taken: HashSet<(Address, *const Spec)> = HashSet::default();
        for found in matches.iter() {
            taken.extend(found.specs.iter().map(|&spec| (found.address, ptr::from_ref(spec))));
        }
        let mut added = Vec::new();
        for found in matches.iter().filter(|found| found.is_source_name) {
            for &function in clones.get(&found.address).into_iter().flatten() {
                let mut specs = found.specs.clone();
                specs.retain(|&spec| !taken.contains(&(function.address, ptr::from_ref(spec))));
                let Some(spec) = specs.first() else { continue };
                added.push(Match {
                    name: found.name.clone(),
                    address: function.address,
                    unreadable: convention::why_unreadable(&function, spec.class, file, all),
                    specs,
                    is_in_cycle: false,
                    function,
                    is_source_name: true,
                });
            }
        }
        matches.extend(added);
        matches.sort_by(|one, other| (&one.name, one.address).cmp(&(&other.name, other.address)));
        matches.dedup_by(|one, other| one.name == other.name && one.address == other.address);
    }

    /// For each address, the compiler-made clones of any of the symbols there.
    fn clones(&self, all: &[Function<'a>]) -> HashMap<Address, Vec<Function<'a>>> {
        let mut by_base: HashMap<&str, Vec<Function<'a>>> = HashMap::default();
        for &function in all {
            if !matches!(function.variant, Variant::Whole | Variant::Outlined) {
                by_base.entry(function.base).or_default().push(function);
            }
        }
        let clones_of = |names: &[&str]| {
            names.iter().filter_map(|name| by_base.get(*name)).flatten().copied().collect()
        };
        self.0.iter().map(|(&address, names)| (address, clones_of(names))).collect()
    }
}
