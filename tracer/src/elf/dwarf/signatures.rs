//! Reads a function's parameter and result types, in just enough detail to tell how a call passes
//! them. It visits only the DIEs that the function refers to.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use gimli::{AttributeValue, DwAt, Dwarf, Unit, UnitHeader, UnitOffset};

use super::graph::MAX_NESTING;
use super::subprograms::{Entry, Key, MAX_LINKS, Slice};

#[derive(Debug, Default)]
pub(crate) struct Signature {
    /// The name and type of each parameter. The name is empty if DWARF gives none.
    pub(crate) parameters: Vec<(String, ValueType)>,
    pub(crate) result: Option<ValueType>,
    pub(crate) is_variadic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ValueType {
    /// An integer, enum, pointer or reference of up to 8 bytes.
    Integer,
    /// A binary floating-point number of this many bytes.
    Float(u64),
    /// Any other non-aggregate type, such as `__int128` or a vector.
    Other,
    /// A struct, class or union that is copied bit by bit.
    Aggregate(Aggregate),
    /// A C++ class with a non-trivial copy constructor, move constructor or destructor.
    NonTrivial,
    /// A type that DWARF does not describe well enough, such as a class that is only declared.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Aggregate {
    pub(crate) size: u64,
    /// The sizes in bytes of its smallest and largest scalar, at any depth, or 0 if it has none.
    pub(crate) narrowest: u64,
    pub(crate) widest: u64,
    /// Whether it holds a scalar that is not a [`ValueType::Integer`].
    pub(crate) has_non_integer: bool,
    pub(crate) has_array: bool,
}

struct Die<'a> {
    unit: Rc<Unit<Slice<'a>>>,
    is_shared: bool,
    entry: Entry<'a>,
}

impl<'a> Die<'a> {
    fn key(&self) -> Key {
        (self.is_shared, self.unit.header.offset().0 + self.entry.offset().0)
    }

    fn number(&self, attribute: DwAt) -> Option<u64> {
        self.entry.attr(attribute)?.udata_value()
    }

    fn children(&self) -> Option<Vec<Self>> {
        let mut tree = self.unit.entries_tree(Some(self.entry.offset())).ok()?;
        let mut nodes = tree.root().ok()?.children();
        let mut children = Vec::new();
        while let Some(node) = nodes.next().ok()? {
            let entry = node.entry().clone();
            children.push(Self { unit: Rc::clone(&self.unit), is_shared: self.is_shared, entry });
        }
        Some(children)
    }

    fn scalar(&self) -> Option<ValueType> {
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

/// Reads function signatures. Methods return `None` if the DWARF is damaged or uses a type unit.
pub(super) struct Signatures<'d, 'a> {
    dwarf: &'d Dwarf<Slice<'a>>,
    /// The units of the file and of the dwz shared file, sorted by where they start.
    headers: Vec<(Key, UnitHeader<Slice<'a>>)>,
    units: HashMap<Key, Rc<Unit<Slice<'a>>>>,
    aggregates: HashMap<Key, ValueType>,
}

impl<'d, 'a> Signatures<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<Slice<'a>>) -> Self {
        let mut headers = Vec::new();
        for (is_shared, file) in [(false, Some(dwarf)), (true, dwarf.sup())] {
            for header in file.into_iter().flat_map(|it| it.units().map_while(Result::ok)) {
                headers.push(((is_shared, header.offset().0), header));
            }
        }
        Self { dwarf, headers, units: HashMap::default(), aggregates: HashMap::default() }
    }

    /// The signature of the `DW_TAG_subprogram` at `key`.
    pub(super) fn read(&mut self, key: Key) -> Option<Signature> {
        // Only the abstract instance is sure to list every parameter, in the source's order.
        let mut function = self.die(key)?;
        for _ in 0..MAX_LINKS {
            if function.entry.has_attr(gimli::DW_AT_abstract_origin) {
                function = self.follow(&function, gimli::DW_AT_abstract_origin)?;
            }
        }
        let mut signature = Signature::default();
        let mut children = Vec::new();
        for child in function.children()? {
            match child.entry.tag() {
                gimli::DW_TAG_GNU_formal_parameter_pack => children.extend(child.children()?),
                gimli::DW_TAG_formal_parameter => children.push(child),
                gimli::DW_TAG_unspecified_parameters => signature.is_variadic = true,
                _ => {}
            }
        }
        for parameter in children {
            let name = self.name(&parameter);
            // Skip GCC's hidden parameters, as it lists them even for constructors that lack them.
            if name != "__in_chrg" && name != "__vtt_parm" {
                signature.parameters.push((name, self.value_type(&parameter)));
            }
        }
        if !function.entry.has_attr(gimli::DW_AT_type)
            && let Some(declaration) = self.follow(&function, gimli::DW_AT_specification)
        {
            function = declaration;
        }
        if function.entry.has_attr(gimli::DW_AT_type) {
            signature.result = Some(self.value_type(&function));
        }
        Some(signature)
    }

    fn file(&self, is_shared: bool) -> Option<&'d Dwarf<Slice<'a>>> {
        if is_shared { self.dwarf.sup() } else { Some(self.dwarf) }
    }

    fn die(&mut self, key: Key) -> Option<Die<'a>> {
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

    fn follow(&mut self, from: &Die<'a>, attribute: DwAt) -> Option<Die<'a>> {
        self.die(match from.entry.attr_value(attribute)? {
            AttributeValue::UnitRef(at) => {
                (from.is_shared, from.unit.header.offset().0.checked_add(at.0)?)
            }
            AttributeValue::DebugInfoRef(at) => (from.is_shared, at.0),
            AttributeValue::DebugInfoRefSup(at) => (true, at.0),
            _ => return None,
        })
    }

    fn name(&self, die: &Die<'a>) -> String {
        let read = |value| self.file(die.is_shared)?.attr_string(&die.unit, value).ok();
        let name = die.entry.attr_value(gimli::DW_AT_name).and_then(read);
        name.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default()
    }

    /// The type of `die`, without typedefs and qualifiers.
    fn type_of(&mut self, die: &Die<'a>) -> Option<Die<'a>> {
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

    fn value_type(&mut self, die: &Die<'a>) -> ValueType {
        let Some(ty) = self.type_of(die) else { return ValueType::Unknown };
        // DWARF calls Rust's `()` an integer of no bytes, but it is passed like an empty struct.
        if ty.entry.tag() == gimli::DW_TAG_base_type && ty.number(gimli::DW_AT_byte_size) == Some(0)
        {
            return ValueType::Aggregate(Aggregate::default());
        }
        let key = ty.key();
        if let Some(known) = ty.scalar().or_else(|| self.aggregates.get(&key).copied()) {
            return known;
        }
        let found = self.aggregate(ty).unwrap_or(ValueType::Unknown);
        self.aggregates.insert(key, found);
        found
    }

    fn aggregate(&mut self, outer: Die<'a>) -> Option<ValueType> {
        let size = outer.number(gimli::DW_AT_byte_size)?;
        // clang records how a class is passed. GCC does not, so we infer it from the methods below.
        let convention = outer.number(gimli::DW_AT_calling_convention);
        if convention == Some(gimli::DW_CC_pass_by_reference.0.into()) {
            return Some(ValueType::NonTrivial);
        }
        let mut found = Aggregate { size, ..Aggregate::default() };
        let mut is_known = true;
        let mut visited = HashSet::default();
        let mut pending = vec![outer];
        while let Some(ty) = pending.pop() {
            if !visited.insert(ty.key()) {
                continue;
            }
            if let Some(scalar) = ty.scalar() {
                let size = ty.number(gimli::DW_AT_byte_size).unwrap_or(8);
                found.has_non_integer |= scalar != ValueType::Integer;
                found.narrowest = if found.widest == 0 { size } else { found.narrowest.min(size) };
                found.widest = found.widest.max(size);
                continue;
            }
            if ty.entry.tag() == gimli::DW_TAG_array_type {
                found.has_array = true;
                pending.push(self.type_of(&ty)?);
                continue;
            }
            is_known &= !ty.entry.has_attr(gimli::DW_AT_declaration);
            for child in ty.children()? {
                let is_virtual = child.number(gimli::DW_AT_virtuality).is_some_and(|it| it != 0);
                match child.entry.tag() {
                    _ if is_virtual => return Some(ValueType::NonTrivial),
                    gimli::DW_TAG_subprogram
                        if convention.is_none() && self.copies_or_destroys(&child, &ty) =>
                    {
                        // A deleted constructor proves nothing: the class may still move trivially.
                        if !child.entry.has_attr(gimli::DW_AT_deleted) {
                            return Some(ValueType::NonTrivial);
                        }
                        is_known = false;
                    }
                    gimli::DW_TAG_member | gimli::DW_TAG_inheritance
                        if !child.entry.has_attr(gimli::DW_AT_declaration) =>
                    {
                        let member = self.type_of(&child)?;
                        // x86-64 passes even a small struct in memory if a member is misaligned.
                        // `Aggregate` cannot express that, so call the type unknown.
                        if member.scalar().is_some()
                            && let Some(offset) = child.number(gimli::DW_AT_data_member_location)
                        {
                            let width = member.number(gimli::DW_AT_byte_size).unwrap_or(8);
                            is_known &= size > 16 || offset.is_multiple_of(width);
                        }
                        pending.push(member);
                    }
                    // The variants of a Rust enum hold members, as a struct does.
                    gimli::DW_TAG_variant_part | gimli::DW_TAG_variant => pending.push(child),
                    _ => {}
                }
            }
        }
        is_known.then_some(ValueType::Aggregate(found))
    }

    /// Whether `method` is a destructor, or a copy or move constructor, that the author of `class`
    /// wrote or deleted.
    fn copies_or_destroys(&mut self, method: &Die<'a>, class: &Die<'a>) -> bool {
        let in_class = gimli::DW_DEFAULTED_in_class.0.into();
        if method.entry.has_attr(gimli::DW_AT_artificial)
            || method.number(gimli::DW_AT_defaulted) == Some(in_class)
        {
            return false;
        }
        let name = self.name(method);
        if self.name(class).split('<').next() != Some(&name) {
            return name.starts_with('~');
        }
        let mut parameters = method.children().unwrap_or_default();
        parameters.retain(|it| it.entry.tag() == gimli::DW_TAG_formal_parameter);
        let [_this, source] = &parameters[..] else { return false };
        let Some(reference) = self.type_of(source) else { return false };
        matches!(
            reference.entry.tag(),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
        ) && self.type_of(&reference).is_some_and(|target| target.key() == class.key())
    }
}
