//! Follows references between DWARF's entries (DIEs), and parses only the units that they lead to.

use std::rc::Rc;

use foldhash::HashMap;
use gimli::{AttributeValue, DwAt, DwLang, Dwarf, Unit, UnitHeader, UnitOffset};

use super::graph::MAX_NESTING;
use super::subprograms::{Entry, Key, Slice};
use super::value_type::ValueType;

pub(super) struct Die<'a> {
    pub(super) unit: Rc<Unit<Slice<'a>>>,
    is_shared: bool,
    pub(super) entry: Entry<'a>,
}

impl<'a> Die<'a> {
    pub(super) fn key(&self) -> Key {
        (self.is_shared, self.unit.header.offset().0 + self.entry.offset().0)
    }

    pub(super) fn number(&self, attribute: DwAt) -> Option<u64> {
        self.entry.attr(attribute)?.udata_value()
    }

    pub(super) fn children(&self) -> Option<Vec<Self>> {
        let mut tree = self.unit.entries_tree(Some(self.entry.offset())).ok()?;
        let mut nodes = tree.root().ok()?.children();
        let mut children = Vec::new();
        while let Some(node) = nodes.next().ok()? {
            let entry = node.entry().clone();
            children.push(Self { unit: Rc::clone(&self.unit), is_shared: self.is_shared, entry });
        }
        Some(children)
    }

    pub(super) fn language(&self) -> Option<DwLang> {
        let root = self.unit.entry(self.unit.header.root_offset()).ok()?;
        match root.attr_value(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    pub(super) fn is_c(&self) -> bool {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        matches!(
            self.language(),
            Some(DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17)
        )
    }

    pub(super) fn scalar(&self) -> Option<ValueType> {
        let size = self.number(gimli::DW_AT_byte_size).unwrap_or(8);
        let encoding = self.number(gimli::DW_AT_encoding).map(|it| gimli::DwAte(it as u8));
        match self.entry.tag() {
            gimli::DW_TAG_base_type
            | gimli::DW_TAG_enumeration_type
            | gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type
            | gimli::DW_TAG_unspecified_type => Some(match encoding {
                Some(gimli::DW_ATE_float) => ValueType::Float(size),
                Some(gimli::DW_ATE_complex_float | gimli::DW_ATE_decimal_float) => ValueType::Other,
                _ if size > 8 => ValueType::Other,
                _ => ValueType::Integer,
            }),
            gimli::DW_TAG_ptr_to_member_type => Some(ValueType::Other),
            _ if self.entry.has_attr(gimli::DW_AT_GNU_vector) => Some(ValueType::Other),
            _ => None,
        }
    }
}

pub(super) struct Dies<'d, 'a> {
    pub(super) dwarf: &'d Dwarf<Slice<'a>>,
    /// The units of the file and of the dwz shared file, sorted by where they start.
    headers: Vec<(Key, UnitHeader<Slice<'a>>)>,
    units: HashMap<Key, Rc<Unit<Slice<'a>>>>,
}

impl<'d, 'a> Dies<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<Slice<'a>>) -> Self {
        let mut headers = Vec::new();
        for (is_shared, file) in [(false, Some(dwarf)), (true, dwarf.sup())] {
            for header in file.into_iter().flat_map(|it| it.units().map_while(Result::ok)) {
                headers.push(((is_shared, header.offset().0), header));
            }
        }
        Self { dwarf, headers, units: HashMap::default() }
    }

    fn file(&self, is_shared: bool) -> Option<&'d Dwarf<Slice<'a>>> {
        if is_shared { self.dwarf.sup() } else { Some(self.dwarf) }
    }

    pub(super) fn die(&mut self, key: Key) -> Option<Die<'a>> {
        let at = self.headers.partition_point(|(start, _)| *start <= key).checked_sub(1)?;
        let (start, header) = self.headers[at];
        if !self.units.contains_key(&start) {
            let unit = self.file(start.0)?.unit(header).ok()?;
            self.units.insert(start, Rc::new(unit));
        }
        let unit = Rc::clone(&self.units[&start]);
        let entry = unit.entry(UnitOffset(key.1.checked_sub(start.1)?)).ok()?;
        Some(Die { unit, is_shared: start.0, entry })
    }

    pub(super) fn follow(&mut self, from: &Die<'a>, attribute: DwAt) -> Option<Die<'a>> {
        self.die(match from.entry.attr_value(attribute)? {
            AttributeValue::UnitRef(at) => {
                (from.is_shared, from.unit.header.offset().0.checked_add(at.0)?)
            }
            AttributeValue::DebugInfoRef(at) => (from.is_shared, at.0),
            AttributeValue::DebugInfoRefSup(at) => (true, at.0),
            _ => return None,
        })
    }

    pub(super) fn name(&self, die: &Die<'a>) -> String {
        let read = |value| self.file(die.is_shared)?.attr_string(&die.unit, value).ok();
        let name = die.entry.attr_value(gimli::DW_AT_name).and_then(read);
        name.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default()
    }

    /// The type of `die`, without typedefs and qualifiers.
    pub(super) fn type_of(&mut self, die: &Die<'a>) -> Option<Die<'a>> {
        let mut ty = self.follow(die, gimli::DW_AT_type)?;
        for _ in 0..MAX_NESTING {
            match ty.entry.tag() {
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => ty = self.follow(&ty, gimli::DW_AT_type)?,
                _ => return Some(ty),
            }
        }
        None
    }
}
