//! Searches raw DWARF bytes for a function's name, which is far quicker than parsing. We can skip
//! any unit that holds neither the name nor its offset in the string table.

use std::collections::BTreeSet;

use memchr::memmem::{self, Finder};

use crate::elf::symbols::demangle;

/// The most byte strings that we search for. Beyond this, it is quicker to parse every unit.
const MAX_NEEDLES: usize = 48;

/// The unqualified function names to search for, without template arguments. A matching
/// `DW_AT_name` starts with one of them.
pub(super) struct Leaves(BTreeSet<String>);

impl Leaves {
    pub(super) fn of(names: &[&str]) -> Option<Self> {
        let mut leaves = BTreeSet::new();
        for name in names {
            leaves.insert(leaf(&demangle(name)));
            if leaves.len() > MAX_NEEDLES {
                return None;
            }
        }
        Some(Self(leaves))
    }

    pub(super) fn contains(&self, name: &[u8]) -> bool {
        self.0.iter().any(|leaf| name.strip_prefix(leaf.as_bytes()).is_some_and(ends_leaf))
    }

    /// The offsets of these names in `strings`. A match may start mid-string, because linkers merge
    /// a string into another that ends with it.
    pub(super) fn offsets_in(&self, strings: &[u8]) -> Vec<usize> {
        let mut offsets = Vec::new();
        for leaf in &self.0 {
            let found = memmem::find_iter(strings, leaf);
            offsets.extend(found.filter(|at| ends_leaf(&strings[at + leaf.len()..])));
        }
        offsets
    }
}

/// Whether a name ends where `rest` begins: at a NUL, a `<`, or the end of the data.
fn ends_leaf(rest: &[u8]) -> bool {
    matches!(rest.first(), None | Some(0 | b'<'))
}

fn leaf(name: &str) -> String {
    let mut outer = String::new();
    let mut depth: usize = 0;
    // Hide `->`, so that its `>` is not taken for the end of template arguments.
    for c in name.replace("->", "\0").chars() {
        match c {
            '<' => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => outer.push(c),
            _ => {}
        }
    }
    let last = outer.trim_end_matches(':').rsplit("::").next().unwrap_or_default();
    // DWARF names have no ABI tag such as `[abi:cxx11]`, so drop it.
    let last = last.split("[abi:").next().unwrap_or_default();
    if last.is_empty() { name.to_owned() } else { last.replace('\0', "->") }
}

/// Searches raw DWARF for references to given section offsets. It holds `None` if there are too
/// many offsets to search for.
pub(super) struct References(Option<Vec<Finder<'static>>>);

impl References {
    pub(super) fn to(offsets: &[usize]) -> Self {
        if offsets.len() > MAX_NEEDLES {
            return Self(None);
        }
        // Search for the low four bytes, which also match an offset in 64-bit DWARF.
        let finder = |&offset: &usize| Finder::new(&(offset as u32).to_le_bytes()).into_owned();
        Self(Some(offsets.iter().map(finder).collect()))
    }

    /// Whether `bytes` may hold one of the references. False positives are possible.
    pub(super) fn may_be_in(&self, bytes: &[u8]) -> bool {
        match &self.0 {
            Some(finders) => finders.iter().any(|finder| finder.find(bytes).is_some()),
            None => !bytes.is_empty(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::leaf;

    #[test]
    fn a_leaf_has_no_scope_and_no_template_arguments() {
        for (name, expected) in [
            ("main.add", "main.add"),
            ("a::Box<b::C>::get<int>", "get"),
            ("<a::B as c::D<fn() -> u8>>::run::<u8>", "run"),
            ("a::name[abi:cxx11]", "name"),
            ("a::operator<<", "operator"),
            ("a::operator->", "operator->"),
        ] {
            assert_eq!(leaf(name), expected);
        }
    }
}
