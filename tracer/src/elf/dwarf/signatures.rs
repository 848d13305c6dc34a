//! Reads a function's parameter and result types, in just enough detail to tell how a call passes
//! them. It visits only the DIEs that the function refers to.

use foldhash::{HashMap, HashSet};
use gimli::Dwarf;

use super::dies::{Die, Dies};
use super::scalar_pairs::ScalarPairs;
use super::subprograms::{Key, MAX_LINKS, Slice};
use super::value_type::{Aggregate, ValueType};
use crate::units::Address;

/// A parameter, as DWARF declares it.
#[derive(Debug)]
pub(crate) struct Declared {
    /// It is empty if DWARF gives none.
    pub(crate) name: String,
    pub(crate) ty: ValueType,
    /// Whether it has no place at the entry. LLVM's callers do not load an argument that is unread.
    pub(crate) is_optimized_out: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Signature {
    pub(crate) parameters: Vec<Declared>,
    pub(crate) result: Option<ValueType>,
    pub(crate) is_variadic: bool,
    pub(crate) is_rust: bool,
    /// Whether an attribute such as `ms_abi` chose the calling convention. Only clang records that.
    pub(crate) has_other_convention: bool,
    /// By a parameter's name, DWARF's number for the register that holds it at the function's
    /// entry. Unoptimized code has none, since DWARF gives only the parameter's place on the stack.
    pub(crate) entry_registers: HashMap<String, u16>,
}

/// The children of `function`, with each of GCC's parameter packs replaced by its parameters.
fn with_packs_opened<'a>(function: &Die<'a>) -> Option<Vec<Die<'a>>> {
    let mut all = Vec::new();
    for child in function.children()? {
        match child.entry.tag() {
            gimli::DW_TAG_GNU_formal_parameter_pack => all.extend(child.children()?),
            _ => all.push(child),
        }
    }
    Some(all)
}

/// DWARF's number for the register, if `location` is just that.
fn register(location: &[u8]) -> Option<u16> {
    let &[operation] = location else { return None };
    operation.checked_sub(gimli::DW_OP_reg0.0).filter(|&it| it < 32).map(u16::from)
}

/// Whether `location` gives a constant, as when a function starts by overwriting its parameter.
fn is_constant(location: &[u8]) -> bool {
    use gimli::{DW_OP_const1u, DW_OP_consts, DW_OP_implicit_value, DW_OP_lit0, DW_OP_lit31};
    location.first().map(|&it| gimli::DwOp(it)).is_some_and(|operation| {
        (DW_OP_const1u..=DW_OP_consts).contains(&operation)
            || (DW_OP_lit0..=DW_OP_lit31).contains(&operation)
            || operation == DW_OP_implicit_value
    })
}

/// Reads function signatures. Methods return `None` if the DWARF is damaged or uses a type unit.
pub(super) struct Signatures<'d, 'a> {
    dies: Dies<'d, 'a>,
    aggregates: HashMap<Key, ValueType>,
    scalar_pairs: ScalarPairs,
}

impl<'d, 'a> Signatures<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<Slice<'a>>) -> Self {
        Self {
            dies: Dies::new(dwarf),
            aggregates: HashMap::default(),
            scalar_pairs: ScalarPairs::default(),
        }
    }

    /// The signature of the `DW_TAG_subprogram` at `key`, whose code starts at `start`.
    pub(super) fn read(&mut self, key: Key, start: Address) -> Option<Signature> {
        let mut function = self.dies.die(key)?;
        let mut signature = Signature::default();
        let mut located = HashSet::default();
        for child in with_packs_opened(&function)? {
            let Some(location) = self.entry_location(&child, start) else { continue };
            let parameter = self.origin(child)?;
            if !is_constant(location) {
                located.insert(parameter.key());
            }
            let name = Some(self.dies.name(&parameter)).filter(|name| !name.is_empty());
            signature.entry_registers.extend(name.zip(register(location)));
        }
        // Only the abstract instance is sure to list every parameter, in the source's order.
        function = self.origin(function)?;
        signature.is_rust = function.language() == Some(gimli::DW_LANG_Rust);
        let convention = function.number(gimli::DW_AT_calling_convention);
        signature.has_other_convention = convention >= Some(gimli::DW_CC_lo_user.0.into());
        let mut children = Vec::new();
        for child in with_packs_opened(&function)? {
            match child.entry.tag() {
                gimli::DW_TAG_formal_parameter => children.push(child),
                gimli::DW_TAG_unspecified_parameters => signature.is_variadic = true,
                _ => {}
            }
        }
        for parameter in children {
            let name = self.dies.name(&parameter);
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
                let is_optimized_out = !located.contains(&parameter.key());
                signature.parameters.push(Declared { name, ty, is_optimized_out });
            }
        }
        if !function.entry.has_attr(gimli::DW_AT_type)
            && let Some(declaration) = self.dies.follow(&function, gimli::DW_AT_specification)
        {
            function = declaration;
        }
        if function.entry.has_attr(gimli::DW_AT_type) {
            signature.result = Some(self.value_type(&function));
        }
        Some(signature)
    }

    /// The abstract instance of `die`, or `die` itself if it has none.
    fn origin(&mut self, mut die: Die<'a>) -> Option<Die<'a>> {
        for _ in 0..MAX_LINKS {
            if die.entry.has_attr(gimli::DW_AT_abstract_origin) {
                die = self.dies.follow(&die, gimli::DW_AT_abstract_origin)?;
            }
        }
        Some(die)
    }

    /// The DWARF expression that says where `parameter` is at `start`.
    fn entry_location(&self, parameter: &Die<'a>, start: Address) -> Option<&'a [u8]> {
        if parameter.entry.tag() != gimli::DW_TAG_formal_parameter {
            return None;
        }
        let location = parameter.entry.attr_value(gimli::DW_AT_location)?;
        let expression = location.exprloc_value().or_else(|| {
            let mut list = self.dies.dwarf.attr_locations(&parameter.unit, location).ok()??;
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            Some(entries.find(|it| it.range.begin == start.0)?.data)
        })?;
        Some(expression.0.slice())
    }

    fn value_type(&mut self, die: &Die<'a>) -> ValueType {
        let Some(ty) = self.dies.type_of(die) else { return ValueType::Unknown };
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
        let rust_scalars = self.scalar_pairs.count(&mut self.dies, &outer);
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
                pending.push(self.dies.type_of(&ty)?);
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
                        let member = self.dies.type_of(&child)?;
                        // x86-64 passes even a small struct in memory if a member is misaligned.
                        // `Aggregate` cannot express that, so call the type unknown.
                        if member.scalar().is_some()
                            && let Some(offset) = child.number(gimli::DW_AT_data_member_location)
                        {
                            let width = member.number(gimli::DW_AT_byte_size).unwrap_or(8);
                            is_known &= size > 16 || offset.is_multiple_of(width.max(1));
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
        let name = self.dies.name(method);
        if self.dies.name(class).split('<').next() != Some(&name) {
            return name.starts_with('~');
        }
        let mut parameters = method.children().unwrap_or_default();
        parameters.retain(|it| it.entry.tag() == gimli::DW_TAG_formal_parameter);
        let [_this, source] = &parameters[..] else { return false };
        let Some(reference) = self.dies.type_of(source) else { return false };
        matches!(
            reference.entry.tag(),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type
        ) && self.dies.type_of(&reference).is_some_and(|target| target.key() == class.key())
    }
}
