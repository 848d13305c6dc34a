//! Reads the types out of a file's DWARF, in one pass over each unit.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gimli::{AttributeValue, DwAt, Reader, SectionId, UnitHeader, UnitOffset, UnitType};

use super::graph::{Graph, Member, NameId, Node, ScopedName, Struct, TypeId};
use super::sections::Section;
use crate::event::Type;
use crate::spec::ParamType;

type Dwarf = gimli::Dwarf<Section>;
type Entry = gimli::DebuggingInformationEntry<Section>;

pub(super) fn graph(dwarf: &Dwarf, pointer_size: u8) -> gimli::Result<Graph> {
    let mut builder = Builder::default();
    builder.graph.pointer_size = pointer_size;
    for header in dwarf.units().chain(dwarf.type_units()) {
        builder.read_unit(dwarf, header?, false)?;
    }
    if let Some(shared) = dwarf.sup() {
        builder.read_shared(shared)?;
    }
    merge(&mut builder.graph.described_code);
    Ok(builder.graph)
}

fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
}

struct Unit<'a> {
    unit: gimli::UnitRef<'a, Section>,
    is_shared: bool,
}

impl Unit<'_> {
    fn id(&self, offset: UnitOffset) -> TypeId {
        let offset = self.unit.offset().0.wrapping_add(offset.0);
        match self.unit.section() {
            SectionId::DebugTypes => TypeId::Types(offset),
            _ if self.is_shared => TypeId::Shared(offset),
            _ => TypeId::Info(offset),
        }
    }
}

/// The context that a DIE passes down to its children.
#[derive(Clone, Copy, Default)]
struct Parent {
    scope: Option<NameId>,
    /// The struct that child members belong to, or the array that child bounds belong to.
    ty: Option<TypeId>,
    /// Whether the array already has a bound, in which case the next bound adds a dimension.
    has_bound: bool,
}

#[derive(Default)]
struct Builder {
    graph: Graph,
    strings: HashSet<Arc<str>>,
    name_ids: HashMap<ScopedName, NameId>,
    /// Offsets in the dwz shared file that have been referenced but not yet read.
    shared_offsets: BTreeSet<usize>,
}

impl Builder {
    /// Reads the units of the dwz shared file that this program refers to. The rest serve others.
    fn read_shared(&mut self, shared: &Dwarf) -> gimli::Result<()> {
        let headers: Vec<UnitHeader<Section>> = shared.units().collect::<gimli::Result<_>>()?;
        let mut visited = HashSet::default();
        while let Some(offset) = self.shared_offsets.pop_first() {
            let after = headers.partition_point(|header| header.offset().0 <= offset);
            if after > 0 && visited.insert(after) {
                self.read_unit(shared, headers[after - 1].clone(), true)?;
            }
        }
        Ok(())
    }

    fn read_unit(
        &mut self,
        dwarf: &Dwarf,
        header: UnitHeader<Section>,
        is_shared: bool,
    ) -> gimli::Result<()> {
        let unit = dwarf.unit(header)?;
        let unit = Unit { unit: unit.unit_ref(dwarf), is_shared };
        if unit.unit.dwo_id.is_some() {
            self.graph.is_split = true;
            return Ok(());
        }
        if let UnitType::Type { type_signature, type_offset } = unit.unit.type_() {
            let alias = Node::Alias(unit.id(type_offset));
            self.graph.nodes.insert(TypeId::Signature(type_signature.0), alias);
        }
        let mut has_types = false;
        let mut parents = vec![Parent::default()];
        let mut entries = unit.unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            parents.truncate(entry.depth().max(0).cast_unsigned() + 1);
            let Some(parent) = parents.last_mut() else { break };
            let own = self.read_entry(&unit, entry, parent)?;
            parents.push(own);
            has_types = has_types || shows_types(entry);
        }
        if has_types && !is_shared {
            for range in unit.unit.unit_ranges()? {
                let range = range?;
                // Skip code that the linker dropped, whose ranges start at address 0.
                if range.begin != 0 {
                    self.graph.described_code.push(range.begin..range.end);
                }
            }
        }
        Ok(())
    }

    fn read_entry(
        &mut self,
        unit: &Unit<'_>,
        entry: &Entry,
        parent: &mut Parent,
    ) -> gimli::Result<Parent> {
        let id = unit.id(entry.offset());
        let mut own = Parent { scope: parent.scope, ..Parent::default() };
        let target = self.reference(unit, entry, gimli::DW_AT_type);
        let node = match entry.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                let name = self.scoped_name(unit, entry, parent.scope)?;
                own = Parent { scope: name.or(parent.scope), ty: Some(id), has_bound: false };
                self.index(name, id);
                self.structure(unit, entry, name)
            }
            gimli::DW_TAG_typedef => {
                let name = self.scoped_name(unit, entry, parent.scope)?;
                self.index(name, id);
                Node::Alias(target)
            }
            gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => Node::Alias(target),
            gimli::DW_TAG_enumeration_type if target != TypeId::Void => Node::Alias(target),
            gimli::DW_TAG_enumeration_type if entry.has_attr(gimli::DW_AT_signature) => {
                Node::Alias(self.reference(unit, entry, gimli::DW_AT_signature))
            }
            gimli::DW_TAG_enumeration_type => number(entry, "an enum of unknown sign"),
            gimli::DW_TAG_base_type => number(entry, &self.name(unit, entry)?.unwrap_or_default()),
            gimli::DW_TAG_pointer_type => Node::Pointer { target, is_reference: false },
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Node::Pointer { target, is_reference: true }
            }
            gimli::DW_TAG_array_type if !has_stride(entry) => {
                own.ty = Some(id);
                Node::Array { element: target, count: None }
            }
            _ => {
                self.read_part(unit, entry, parent, &mut own)?;
                return Ok(own);
            }
        };
        self.graph.nodes.insert(id, node);
        Ok(own)
    }

    /// Reads a DIE that does not define a type, such as a namespace, a member or an array bound.
    fn read_part(
        &mut self,
        unit: &Unit<'_>,
        entry: &Entry,
        parent: &mut Parent,
        own: &mut Parent,
    ) -> gimli::Result<()> {
        match (entry.tag(), parent.ty) {
            (gimli::DW_TAG_namespace, _) => {
                own.scope = self.scoped_name(unit, entry, parent.scope)?.or(parent.scope);
            }
            (gimli::DW_TAG_imported_unit, _) => {
                self.reference(unit, entry, gimli::DW_AT_import);
            }
            (gimli::DW_TAG_subrange_type, Some(array)) => {
                self.add_bound(unit.id(entry.offset()), entry, array, parent);
            }
            (gimli::DW_TAG_variant_part, Some(owner)) => {
                if let Some(Node::Struct(owner)) = self.graph.nodes.get_mut(&owner) {
                    owner.has_variants = true;
                }
            }
            (
                gimli::DW_TAG_member | gimli::DW_TAG_inheritance | gimli::DW_TAG_variable,
                Some(owner),
            ) => {
                let name = self.name(unit, entry)?;
                let ty = self.reference(unit, entry, gimli::DW_AT_type);
                let is_base = entry.tag() == gimli::DW_TAG_inheritance;
                if let Some(Node::Struct(owner)) = self.graph.nodes.get_mut(&owner) {
                    let offset = member_offset(unit, entry, owner.is_union);
                    owner.members.push(Member { name, is_base, ty, offset });
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn structure(&mut self, unit: &Unit<'_>, entry: &Entry, name: Option<NameId>) -> Node {
        if entry.has_attr(gimli::DW_AT_signature) {
            return Node::Alias(self.reference(unit, entry, gimli::DW_AT_signature));
        }
        if entry.has_attr(gimli::DW_AT_declaration) {
            return name.map_or(Node::Alias(TypeId::Void), Node::Declared);
        }
        if let Some(name) = name {
            self.graph.definitions.entry(name).or_default().push(unit.id(entry.offset()));
        }
        Node::Struct(Struct {
            name,
            size: constant(entry, gimli::DW_AT_byte_size),
            is_union: entry.tag() == gimli::DW_TAG_union_type,
            has_variants: false,
            members: Vec::new(),
        })
    }

    /// Adds an array bound. `int a[2][3]` is one DIE with two bounds, and becomes two arrays.
    fn add_bound(&mut self, id: TypeId, entry: &Entry, array: TypeId, parent: &mut Parent) {
        let last = constant(entry, gimli::DW_AT_upper_bound);
        let bound = constant(entry, gimli::DW_AT_count).or_else(|| last?.checked_add(1));
        // `char data[0]` is the old spelling of a flexible array.
        let bound = bound.filter(|&count| count > 0);
        let Some(Node::Array { element, count }) = self.graph.nodes.get_mut(&array) else { return };
        if has_stride(entry) || constant(entry, gimli::DW_AT_lower_bound).is_some_and(|it| it > 0) {
            self.graph.nodes.remove(&array);
        } else if parent.has_bound {
            let inner = Node::Array { element: std::mem::replace(element, id), count: bound };
            self.graph.nodes.insert(id, inner);
            parent.ty = Some(id);
        } else {
            *count = bound;
            parent.has_bound = true;
        }
    }

    fn index(&mut self, name: Option<NameId>, id: TypeId) {
        if let Some(name) = name {
            let last_part = Arc::clone(&self.graph.names[name].name);
            self.graph.by_name.entry(last_part).or_default().push((name, id));
        }
    }

    fn reference(&mut self, unit: &Unit<'_>, entry: &Entry, attribute: DwAt) -> TypeId {
        let shared = match entry.attr_value(attribute) {
            Some(AttributeValue::UnitRef(offset)) => return unit.id(offset),
            Some(AttributeValue::DebugTypesRef(it)) => return TypeId::Signature(it.0),
            Some(AttributeValue::DebugInfoRef(it)) if !unit.is_shared => return TypeId::Info(it.0),
            Some(AttributeValue::DebugInfoRef(it) | AttributeValue::DebugInfoRefSup(it)) => it.0,
            _ => return TypeId::Void,
        };
        self.shared_offsets.insert(shared);
        TypeId::Shared(shared)
    }

    fn name(&mut self, unit: &Unit<'_>, entry: &Entry) -> gimli::Result<Option<Arc<str>>> {
        let Some(value) = entry.attr_value(gimli::DW_AT_name) else { return Ok(None) };
        let bytes = unit.unit.attr_string(value)?;
        let text = bytes.to_string_lossy()?;
        if !self.strings.contains(&*text) {
            self.strings.insert(Arc::from(&*text));
        }
        Ok(self.strings.get(&*text).cloned())
    }

    fn scoped_name(
        &mut self,
        unit: &Unit<'_>,
        entry: &Entry,
        scope: Option<NameId>,
    ) -> gimli::Result<Option<NameId>> {
        // A definition outside its namespace takes its name from the declaration it points to.
        let declaration = self.reference(unit, entry, gimli::DW_AT_specification);
        if let Some(&Node::Declared(name)) = self.graph.nodes.get(&declaration) {
            return Ok(Some(name));
        }
        let Some(name) = self.name(unit, entry)? else { return Ok(None) };
        let names = &mut self.graph.names;
        let id = self.name_ids.entry(ScopedName { scope, name }).or_insert_with_key(|name| {
            names.push(name.clone());
            names.len() - 1
        });
        Ok(Some(*id))
    }
}

/// Whether `entry` shows that its unit has type information, and not only line tables. References
/// count too, because after LTO or dwz the types may all be in other units.
fn shows_types(entry: &Entry) -> bool {
    let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
    entry.has_attr(gimli::DW_AT_type)
        || entry.tag() == gimli::DW_TAG_imported_unit
        || (matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter)
            && matches!(origin, Some(AttributeValue::DebugInfoRef(_))))
}

fn constant(entry: &Entry, attribute: DwAt) -> Option<u64> {
    entry.attr(attribute)?.udata_value()
}

fn has_stride(entry: &Entry) -> bool {
    entry.has_attr(gimli::DW_AT_byte_stride) || entry.has_attr(gimli::DW_AT_bit_stride)
}

fn number(entry: &Entry, name: &str) -> Node {
    let size = constant(entry, gimli::DW_AT_byte_size);
    if entry.has_attr(gimli::DW_AT_endianity) {
        return Node::Other { what: "in another byte order".into(), size };
    }
    let encoding = match entry.attr_value(gimli::DW_AT_encoding) {
        Some(AttributeValue::Encoding(it)) if !entry.has_attr(gimli::DW_AT_bit_size) => it,
        _ => return Node::Other { what: name.into(), size },
    };
    let ty = match (encoding, size) {
        (gimli::DW_ATE_boolean, Some(1)) => return Node::Number(ParamType::Bool),
        (gimli::DW_ATE_float, Some(4)) => Type::F32,
        (gimli::DW_ATE_float, Some(8)) => Type::F64,
        (gimli::DW_ATE_signed | gimli::DW_ATE_signed_char, Some(size @ (1 | 2 | 4 | 8))) => {
            Type::Signed(size as u8)
        }
        (
            gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF,
            Some(size @ (1 | 2 | 4 | 8)),
        ) => Type::Unsigned(size as u8),
        _ => return Node::Other { what: name.into(), size },
    };
    if name == "char" && size == Some(1) {
        return Node::Char(ParamType::Exact(ty));
    }
    Node::Number(ParamType::Exact(ty))
}

fn member_offset(unit: &Unit<'_>, entry: &Entry, is_in_union: bool) -> Result<u64, &'static str> {
    const VARIES: &str = "has no fixed offset";
    if entry.tag() == gimli::DW_TAG_variable || entry.has_attr(gimli::DW_AT_declaration) {
        return Err("is static, so it is not in the struct");
    }
    if entry.has_attr(gimli::DW_AT_bit_size) {
        return Err("is a bit-field");
    }
    if entry.has_attr(gimli::DW_AT_virtuality) {
        return Err("is in a virtual base class, whose offset is known only at run time");
    }
    let Some(location) = entry.attr(gimli::DW_AT_data_member_location) else {
        return if is_in_union { Ok(0) } else { Err(VARIES) };
    };
    let Some(expression) = location.exprloc_value() else {
        return location.udata_value().ok_or(VARIES);
    };
    // DWARF 2 gives even a constant offset as an expression, DW_OP_plus_uconst.
    let mut operations = expression.operations(unit.unit.encoding());
    match (operations.next(), operations.next()) {
        (Ok(Some(gimli::Operation::PlusConstant { value })), Ok(None)) => Ok(value),
        _ => Err(VARIES),
    }
}
