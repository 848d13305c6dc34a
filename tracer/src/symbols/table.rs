//! A table that looks up symbols by address.

use std::cmp::Reverse;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::units::Address;

/// Symbols and the address ranges they cover. An address between symbols gets no name, because in a
/// stripped file the preceding symbol belongs to some other function.
pub(super) struct SymbolTable(Vec<Symbol>);

pub(super) struct Symbol {
    pub(super) range: Range<u64>,
    pub(super) name: Box<str>,
    pub(super) is_local: bool,
}

impl SymbolTable {
    pub(super) fn read(files: &[object::File<'_>], kind: SymbolKind) -> Self {
        let mut symbols = Vec::new();
        for file in files {
            let defined = file.symbols().chain(file.dynamic_symbols());
            symbols.extend(defined.filter(|symbol| symbol.kind() == kind).filter_map(|symbol| {
                let section = file.section_by_index(symbol.section_index()?).ok()?;
                let start = symbol.address();
                // Skip symbols in sections that are not loaded, since they have no real address.
                let name = if section.address() == 0 { return None } else { symbol.name().ok()? };
                Some(Symbol {
                    range: start..start.saturating_add(symbol.size().max(1)),
                    name: name.split('@').next().filter(|name| !name.is_empty())?.into(),
                    is_local: symbol.is_local(),
                })
            }));
        }
        Self::new(symbols)
    }

    /// Builds the table. Among aliases it keeps the plainest name: `malloc`, not `__libc_malloc`.
    pub(super) fn new(mut symbols: Vec<Symbol>) -> Self {
        fn rank(Symbol { range, name, is_local }: &Symbol) -> impl Ord {
            let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
            (range.start, Reverse(range.end), *is_local, underscores, name.len(), name)
        }
        symbols.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)));
        // Drop aliases, and labels inside a function. `find` checks only the nearest symbol below
        // an address, so a label would hide the rest of its function.
        symbols.dedup_by(|next, kept| next.range.end <= kept.range.end);
        Self(symbols)
    }

    /// The mangled name of the symbol that covers `address`, and the offset within that symbol.
    pub(super) fn find(&self, Address(address): Address) -> Option<(&str, u64)> {
        let after = self.0.partition_point(|symbol| symbol.range.start <= address);
        let symbol = self.0[..after].last().filter(|symbol| symbol.range.contains(&address))?;
        Some((&symbol.name, address - symbol.range.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plainest_alias_wins_and_gaps_have_no_name() {
        let symbols = [(16..32, "__libc_malloc"), (16..32, "malloc"), (20..21, "label")];
        let symbols =
            symbols.map(|(range, name)| Symbol { range, name: name.into(), is_local: false });
        let table = SymbolTable::new(symbols.into());
        let found = [15, 16, 31, 32].map(|address| table.find(Address(address)));
        assert_eq!(found, [None, Some(("malloc", 0)), Some(("malloc", 15)), None]);
    }
}
