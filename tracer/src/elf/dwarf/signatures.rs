//! Reads a function's parameter and result types, in just enough detail to tell how a call passes
//! them. It visits only the DIEs that the function refers to.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use gimli::{AttributeValue, DwAt, Dwarf, Unit, UnitHeader, UnitOffset};

use super::graph::MAX_NESTING;
use super::scalar_pairs::Scalars;
use super::subprograms::{Entry, Key, MAX_LINKS, Slice};
use crate::units::Address;

#[derive(Debug, Default)]
pub(crate) struct Signature {
    /// The name and type of each parameter. The name is empty if DWARF gives none.
    pub(crate) parameters: Vec<(String, ValueType)>,
    pub(crate) result: Option<ValueType>,
    pub(crate) is_variadic: bool,
    /// Whether an attribute such as `ms_abi` chose the calling convention. Only clang records that.
    pub(crate) has_other_convention: bool,
    /// By a parameter's name, DWARF's number for the register that holds it at the function's
    /// entry. Unoptimized code has none, since DWARF gives only the parameter's place on the stack.
    pub(crate) entry_registers: HashMap<String, u16>,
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
    /// The size in bytes of its largest scalar, at any depth, or 0 if it has none.
    pub(crate) widest: u64,
    pub(crate) has_integer: bool,
    /// Whether it holds a scalar that is not a [`ValueType::Integer`].
    pub(crate) has_non_integer: bool,
    /// Whether it is or holds a Rust enum with fields.
    pub(crate) has_variants: bool,
    /// How many scalars rustc would treat it as, if no more than two.
    pub(crate) rust_scalars: Option<usize>,
}

pub(super) struct Die<'a> {
    unit: Rc<Unit<Slice<'a>>>,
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

    fn is_c(&self) -> bool {
        use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99};
        let root = self.unit.entry(self.unit.header.root_offset()).ok();
        matches!(
            root.and_then(|root| root.attr_value(gimli::DW_AT_language)),
            Some(AttributeValue::Language(
                DW_LANG_C | DW_LANG_C89 | DW_LANG_C99 | DW_LANG_C11 | DW_LANG_C17
            ))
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

/// Reads function signatures. Methods return `None` if the DWARF is damaged or uses a type unit.
pub(super) struct Signatures<'d, 'a> {
    dwarf: &'d Dwarf<Slice<'a>>,
    /// The units of the file and of the dwz shared file, sorted by where they start.
    headers: Vec<(Key, UnitHeader<Slice<'a>>)>,
    units: HashMap<Key, Rc<Unit<Slice<'a>>>>,
    aggregates: HashMap<Key, ValueType>,
    pub(super) scalars: HashMap<Key, Option<Scalars>>,
}

impl<'d, 'a> Signatures<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<Slice<'a>>) -> Self {
        let mut headers = Vec::new();
        for (is_shared, file) in [(false, Some(dwarf)), (true, dwarf.sup())] {
            for header in file.into_iter().flat_map(|it| it.units().map_while(Result::ok)) {
                headers.push(((is_shared, header.offset().0), header));
            }
        }
        Self {
            dwarf,
            headers,
            units: HashMap::default(),
            aggregates: HashMap::default(),
            scalars: HashMap::default(),
        }
    }

    /// The signature of the `DW_TAG_subprogram` at `key`, whose code starts at `start`.
    pub(super) fn read(&mut self, key: Key, start: Address) -> Option<Signature> {
        let mut function = self.die(key)?;
        let mut signature = Signature::default();
        for child in function.children()? {
            signature.entry_registers.extend(self.entry_register(child, start));
        }
        // Only the abstract instance is sure to list every parameter, in the source's order.
        for _ in 0..MAX_LINKS {
            if function.entry.has_attr(gimli::DW_AT_abstract_origin) {
                function = self.follow(&function, gimli::DW_AT_abstract_origin)?;
            }
        }
        let convention = function.number(gimli::DW_AT_calling_convention);
        signature.has_other_convention = convention >= Some(gimli::DW_CC_lo_user.0.into());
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
                let mut ty = self.value_type(&parameter);
                // The caller of a C function with no prototype passes a float as a double.
                if ty == ValueType::Float(4)
                    && function.is_c()
                    && !function.entry.has_attr(gimli::DW_AT_prototyped)
                {
                    ty = ValueType::Float(8);
                }
                signature.parameters.push((name, ty));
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

    /// The name of `parameter` and its register, if the whole of it is in one at `start`.
    fn entry_register(&mut self, parameter: Die<'a>, start: Address) -> Option<(String, u16)> {
        if parameter.entry.tag() != gimli::DW_TAG_formal_parameter {
            return None;
        }
        let location = parameter.entry.attr_value(gimli::DW_AT_location)?;
        let expression = location.exprloc_value().or_else(|| {
            let mut list = self.dwarf.attr_locations(&parameter.unit, location).ok()??;
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            Some(entries.find(|it| it.range.begin == start.0)?.data)
        })?;
        let &[operation] = expression.0.slice() else { return None };
        let register = operation.checked_sub(gimli::DW_OP_reg0.0).filter(|&it| it < 32)?;
        let named = self.follow(&parameter, gimli::DW_AT_abstract_origin).unwrap_or(parameter);
        let name = self.name(&named);
        (!name.is_empty()).then_some((name, register.into()))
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
        let rust_scalars = self.scalars(&outer, 0).map(|scalars| scalars.len());
        let mut found = Aggregate { size, rust_scalars, ..Aggregate::default() };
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
                found.has_integer |= scalar == ValueType::Integer && size > 0;
                found.widest = found.widest.max(size);
                continue;
            }
            if ty.entry.tag() == gimli::DW_TAG_array_type {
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
                    gimli::DW_TAG_variant_part | gimli::DW_TAG_variant => {
                        found.has_variants = true;
                        pending.push(child);
                    }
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
