//! Collects the functions that DWARF describes, and their inlined copies.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use gimli::{AttributeValue, DwLang, Dwarf, EndianSlice, LittleEndian, UnitHeader, UnitRef};

use crate::units::Address;

pub(super) type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// The most DIE references to follow from a function's copy to its declaration. Real DWARF needs 3.
pub(super) const MAX_LINKS: usize = 8;

/// A function that was inlined, or that no longer follows the calling convention.
#[derive(Debug, Default)]
pub(crate) struct Optimized {
    /// The function's symbol, or else its qualified name. `None` if DWARF gives neither.
    pub(crate) name: Option<String>,
    /// The function's unqualified name.
    pub(crate) leaf: String,
    /// The start addresses of the function's out-of-line code.
    pub(crate) addresses: Vec<Address>,
    pub(crate) is_inlined: bool,
    /// Whether the function is `DW_AT_artificial`, as the wrappers of `_FORTIFY_SOURCE` are.
    pub(crate) is_artificial: bool,
    /// Whether it has `DW_CC_nocall`, which LLVM sets when it removes an argument or the result.
    pub(crate) is_rewritten: bool,
}

/// A function with a body in the source. A symbol that is only an alias has no `Definition`.
pub(crate) struct Definition {
    /// The function's symbol, or else its qualified name. `None` if DWARF gives neither.
    pub(crate) name: Option<String>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) is_rust: bool,
}

/// Identifies a DIE: whether it is in the dwz shared file, and its offset in `.debug_info`.
pub(super) type Key = (bool, usize);

/// One `DW_TAG_subprogram` or `DW_TAG_inlined_subroutine`.
#[derive(Default)]
struct Subprogram<'a> {
    /// The DIE that this one refers to with `DW_AT_abstract_origin` or `DW_AT_specification`.
    link: Option<Key>,
    name: Option<&'a [u8]>,
    symbol: Option<&'a [u8]>,
    scope: Option<usize>,
    /// The source line of the declaration or, for an inlined copy, of the call.
    line: Option<u64>,
    column: Option<u64>,
    addresses: Vec<Address>,
    language: Option<DwLang>,
    is_artificial: bool,
    is_rewritten: bool,
    is_declaration: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct InlinedCall {
    callee: Key,
    caller: Key,
    line: Option<u64>,
    column: Option<u64>,
}

/// The scope and the function that enclose a DIE.
#[derive(Clone, Copy, Default)]
struct Parent {
    scope: Option<usize>,
    /// The innermost function, inlined or not. It is `None` in code that the linker dropped.
    function: Option<Key>,
}

#[derive(Default)]
pub(super) struct Subprograms<'a> {
    entries: HashMap<Key, Subprogram<'a>>,
    calls: HashSet<InlinedCall>,
    /// The name of each namespace or class, and the index of its enclosing scope.
    scopes: Vec<(&'a [u8], Option<usize>)>,
}

impl<'a> Subprograms<'a> {
    pub(super) fn read_unit(
        &mut self,
        dwarf: &Dwarf<Slice<'a>>,
        header: UnitHeader<Slice<'a>>,
        is_shared: bool,
        is_code: &dyn Fn(Address) -> bool,
    ) -> gimli::Result<()> {
        let unit = dwarf.unit(header)?;
        let unit = unit.unit_ref(dwarf);
        let mut language = None;
        let mut parents: Vec<Parent> = Vec::new();
        let mut entry = Entry::null();
        let mut raw = unit.entries_raw(None)?;
        while !raw.is_empty() {
            parents.truncate(raw.next_depth().max(0).cast_unsigned());
            let offset = raw.next_offset();
            let Some(abbreviation) = raw.read_abbreviation()? else { continue };
            let tag = abbreviation.tag();
            let mut own = parents.last().copied().unwrap_or_default();
            let is_scope = matches!(
                tag,
                gimli::DW_TAG_namespace
                    | gimli::DW_TAG_class_type
                    | gimli::DW_TAG_structure_type
                    | gimli::DW_TAG_union_type
            );
            let is_function =
                matches!(tag, gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine);
            if is_scope || is_function || parents.is_empty() {
                raw.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
            } else {
                raw.skip_attributes(abbreviation.attributes())?;
            }
            if parents.is_empty() {
                if let Some(AttributeValue::Language(it)) = entry.attr_value(gimli::DW_AT_language)
                {
                    language = Some(it);
                }
            } else if is_scope {
                let name = entry.attr_value(gimli::DW_AT_name).and_then(|it| text(unit, it));
                self.scopes.push((name.unwrap_or(b"(anonymous namespace)"), own.scope));
                own.scope = Some(self.scopes.len() - 1);
            } else if tag == gimli::DW_TAG_subprogram {
                let key = (is_shared, header.offset().0 + offset.0);
                let mut read = Subprogram::read(unit, &entry, is_shared);
                read.addresses = starts(unit, &entry)?;
                read.addresses.retain(|&address| is_code(address));
                own.function = if read.addresses.is_empty() { None } else { Some(key) };
                self.entries.insert(key, Subprogram { scope: own.scope, language, ..read });
            } else if is_function
                && let Some(caller) = own.function
                && let Subprogram { link: Some(callee), line, column, .. } =
                    Subprogram::read(unit, &entry, is_shared)
            {
                self.calls.insert(InlinedCall { callee, caller, line, column });
                own.function = Some(callee);
            }
            parents.push(own);
        }
        Ok(())
    }

    /// The DIE at `key`, then the DIE that its `link` refers to, and so on.
    fn chain(&self, key: Key) -> impl Iterator<Item = (Key, &Subprogram<'a>)> {
        let get = |key: Key| Some((key, self.entries.get(&key)?));
        std::iter::successors(get(key), move |(_, entry)| get(entry.link?)).take(MAX_LINKS)
    }

    /// The declaration of the function at `key`: the last DIE that its references lead to.
    fn declaration(&self, key: Key) -> Option<Key> {
        self.chain(key).last().map(|(key, _)| key)
    }

    fn is_named(&self, key: Key, is_wanted: &impl Fn(&[u8]) -> bool) -> bool {
        self.chain(key).flat_map(|(_, it)| [it.name, it.symbol]).flatten().any(is_wanted)
    }

    pub(super) fn offsets(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<usize> {
        self.entries
            .keys()
            .filter(|&&key| self.is_named(key, &is_wanted))
            .map(|key| key.1)
            .collect()
    }

    /// Whether `call` is not a real call, but a part that GCC split off a function and inlined back
    /// into it. GCC gives such a part the line and column of the function's declaration.
    fn is_own_part(&self, call: &InlinedCall) -> bool {
        self.declaration(call.callee) == self.declaration(call.caller)
            && call.line.is_some()
            && call.line == self.chain(call.callee).find_map(|(_, it)| it.line)
            && call.column == self.chain(call.callee).find_map(|(_, it)| it.column)
    }

    pub(super) fn optimized(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Optimized> {
        let calls = self.calls.iter().filter(|call| !self.is_own_part(call));
        let inlined = calls.map(|call| (call.callee, true));
        let rewritten = self.entries.iter().filter(|(_, it)| it.is_rewritten);
        let mut found: BTreeMap<Key, Optimized> = BTreeMap::new();
        for (key, is_inlined) in inlined.chain(rewritten.map(|(&key, _)| (key, false))) {
            if self.is_named(key, &is_wanted)
                && let Some(declaration) = self.declaration(key)
            {
                let function = found.entry(declaration).or_insert_with(|| Optimized {
                    name: self.name(key),
                    leaf: self.leaf(key),
                    is_artificial: self.chain(key).any(|(_, it)| it.is_artificial),
                    ..Optimized::default()
                });
                function.is_inlined |= is_inlined;
                function.is_rewritten |= !is_inlined;
            }
        }
        for (&key, entry) in &self.entries {
            if let Some(function) = self.declaration(key).and_then(|it| found.get_mut(&it)) {
                function.addresses.extend(&entry.addresses);
            }
        }
        found.into_values().collect()
    }

    pub(super) fn defined(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Definition> {
        let definitions = self.entries.iter().filter(|(_, it)| !it.is_declaration);
        let wanted = definitions.filter(|&(&key, _)| self.is_named(key, &is_wanted));
        let define = |(&key, entry): (&Key, &Subprogram<'_>)| Definition {
            name: self.name(key),
            addresses: entry.addresses.clone(),
            is_rust: entry.language == Some(gimli::DW_LANG_Rust),
        };
        wanted.map(define).collect()
    }

    /// Each start address of out-of-line code, with the DIE of its function.
    pub(super) fn starts(&self) -> impl Iterator<Item = (Address, Key)> {
        self.entries.iter().flat_map(|(&key, it)| it.addresses.iter().map(move |&at| (at, key)))
    }

    fn leaf(&self, key: Key) -> String {
        let name = self.chain(key).find_map(|(_, it)| it.name).unwrap_or_default();
        String::from_utf8_lossy(name).into_owned()
    }

    fn name(&self, key: Key) -> Option<String> {
        if let Some(symbol) = self.chain(key).find_map(|(_, it)| it.symbol) {
            return Some(String::from_utf8_lossy(symbol).into_owned());
        }
        let (_, declared) = self.chain(key).filter(|(_, it)| it.name.is_some()).last()?;
        if may_have_scopes(declared.language) && declared.line.is_none() {
            return None;
        }
        let scopes = std::iter::successors(declared.scope, |&at| self.scopes[at].1);
        let mut parts: Vec<&[u8]> = declared.name.into_iter().collect();
        parts.extend(scopes.map(|at| self.scopes[at].0));
        parts.reverse();
        Some(String::from_utf8_lossy(&parts.join(&b"::"[..])).into_owned())
    }
}

impl<'a> Subprogram<'a> {
    fn read(unit: UnitRef<'_, Slice<'a>>, entry: &Entry<'a>, is_shared: bool) -> Self {
        let mut read = Self::default();
        for attribute in &entry.attrs {
            match attribute.name() {
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    read.link = match attribute.value() {
                        AttributeValue::UnitRef(at) => {
                            Some((is_shared, unit.offset().0.wrapping_add(at.0)))
                        }
                        AttributeValue::DebugInfoRef(at) => Some((is_shared, at.0)),
                        AttributeValue::DebugInfoRefSup(at) => Some((true, at.0)),
                        _ => None,
                    }
                }
                gimli::DW_AT_name => read.name = text(unit, attribute.value()),
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                    read.symbol = text(unit, attribute.value());
                }
                gimli::DW_AT_decl_line | gimli::DW_AT_call_line => {
                    read.line = attribute.udata_value()
                }
                gimli::DW_AT_decl_column | gimli::DW_AT_call_column => {
                    read.column = attribute.udata_value();
                }
                gimli::DW_AT_declaration => read.is_declaration = true,
                gimli::DW_AT_artificial => read.is_artificial = true,
                gimli::DW_AT_calling_convention => {
                    read.is_rewritten = attribute.u8_value() == Some(gimli::DW_CC_nocall.0);
                }
                _ => {}
            }
        }
        read
    }
}

fn text<'a>(unit: UnitRef<'_, Slice<'a>>, value: AttributeValue<Slice<'a>>) -> Option<&'a [u8]> {
    unit.attr_string(value).ok().map(|text| text.slice())
}

fn starts<'a>(unit: UnitRef<'_, Slice<'a>>, entry: &Entry<'a>) -> gimli::Result<Vec<Address>> {
    let mut starts = Vec::new();
    if let Some(low) = entry.attr_value(gimli::DW_AT_low_pc) {
        starts.extend(unit.attr_address(low)?.map(Address));
    } else if let Some(list) = entry.attr_value(gimli::DW_AT_ranges)
        && let Some(mut ranges) = unit.attr_ranges(list)?
    {
        while let Some(range) = ranges.next()? {
            starts.push(Address(range.begin));
        }
    }
    Ok(starts)
}

/// Whether the language may have namespaces or classes, which `DW_AT_name` leaves out.
fn may_have_scopes(language: Option<DwLang>) -> bool {
    use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Go};
    let flat = [DW_LANG_C, DW_LANG_C89, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17, DW_LANG_Go];
    language.is_none_or(|it| !flat.contains(&it))
}
