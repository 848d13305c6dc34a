//! Follows a path such as `->header.cas` from a struct that is given by name.
//!
//! A name may stand for many types, because each compilation unit has its own definition. The path
//! is followed through all of them at once, and the lookup fails if they disagree at any step.

use std::collections::BTreeSet;

use super::error::{FieldError, FieldFault, GIVE_AN_OFFSET, Result};
use super::graph::{Graph, NameId, Node, Shape, TypeId};
use super::members::{MemberSearch, several_structs};
use crate::spec::Step;
use crate::text;

#[derive(Clone, Debug)]
pub(in crate::elf) struct Found {
    /// The offset of each pointer to follow, in order, and then the offset of the field itself.
    pub(in crate::elf) offsets: Vec<u64>,
    pub(in crate::elf) shape: Shape,
    /// Whether the field is last in its struct, where `char data[1]` may be a flexible array.
    pub(in crate::elf) is_last: bool,
}

pub(super) fn follow(graph: &Graph, name: &str, steps: &[Step]) -> Result<Found> {
    let mut walk = Walk {
        graph,
        types: structs_called(graph, name)?,
        pointers: Vec::new(),
        offset: 0,
        is_last: false,
        label: name.to_owned(),
        owners: format!("struct {name}"),
    };
    for (at, step) in steps.iter().enumerate() {
        match step {
            Step::Arrow(field) if at == 0 => walk.enter_field(field)?,
            Step::Arrow(field) => {
                walk.follow_pointer(field)?;
                walk.enter_field(field)?;
            }
            Step::Dot(field) => walk.enter_field(field)?,
            Step::Index(index) => walk.enter_element(*index)?,
        }
        walk.follow_reference()?;
    }
    let shape = match steps {
        [] => Shape::Struct { size: None },
        _ => walk.agree(|id| Ok((graph.shape(id), id)))?,
    };
    walk.pointers.push(walk.offset);
    Ok(Found { offsets: walk.pointers, shape, is_last: walk.is_last })
}

/// Splits a qualified name at each `::` that is outside template arguments.
fn split_name(name: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let (mut start, mut depth) = (0, 0_usize);
    for (at, c) in name.char_indices() {
        match c {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            ':' if depth == 0 && at >= start && name[at..].starts_with("::") => {
                parts.push(&name[start..at]);
                start = at + 2;
            }
            _ => {}
        }
    }
    parts.push(&name[start..]);
    parts
}

/// The structs, and typedefs of structs, whose full name ends in `wanted`.
fn structs_called(graph: &Graph, wanted: &str) -> Result<BTreeSet<TypeId>> {
    let parts = split_name(wanted);
    let is_struct = |id| matches!(graph.node(id), Some(Node::Struct(_) | Node::Declared(_)));
    // Add an empty name as the outermost scope, so that a leading `::` matches it.
    let fits = |name: NameId| {
        graph.parts(name).chain([""]).take(parts.len()).eq(parts.iter().rev().copied())
    };
    let last_part = parts[parts.len() - 1];
    let candidates = graph.by_name.get(last_part).into_iter().flatten();
    let candidates = candidates.filter(|&&(_, id)| is_struct(id));
    let found: BTreeSet<TypeId> =
        candidates.clone().filter(|&&(name, _)| fits(name)).map(|&(_, id)| id).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let structs = graph.by_name.iter().filter(|(_, all)| all.iter().any(|&(_, id)| is_struct(id)));
    let near = match candidates.clone().next() {
        Some(&(name, _)) => Some(graph.full_name(name)),
        None => text::nearest(last_part, structs.map(|(name, _)| &**name)).map(str::to_owned),
    };
    let remedy = match near {
        Some(near) => format!("did you mean `{near}`?"),
        None => "a compiler describes only the types that the code uses".to_owned(),
    };
    Err(FieldFault::Missing.because(format!("its DWARF has no struct {wanted}"), remedy))
}

struct Walk<'a> {
    graph: &'a Graph,
    /// The type that the path has reached so far, with one id per compilation unit. Never empty.
    types: BTreeSet<TypeId>,
    /// The offset of each pointer field that the path has dereferenced.
    pointers: Vec<u64>,
    offset: u64,
    is_last: bool,
    /// The name of the last field entered, for error messages.
    label: String,
    /// The last named struct on the path, for error messages. If its name matches in several
    /// namespaces, this lists every match.
    owners: String,
}

impl Walk<'_> {
    /// Applies `step` to the current type in each compilation unit. Fails unless all results agree.
    fn agree<T: PartialEq>(
        &mut self,
        mut step: impl FnMut(TypeId) -> Result<(T, TypeId)>,
    ) -> Result<T> {
        let mut next = BTreeSet::new();
        let mut agreed: Option<Result<T>> = None;
        for &id in &self.types {
            let own = step(id).map(|(value, id)| {
                next.insert(id);
                value
            });
            match (&agreed, &own) {
                (None, _) => agreed = Some(own),
                (Some(Ok(first)), Ok(own)) if first == own => {}
                (Some(Err(first)), Err(own)) if first.fault == own.fault => {}
                _ => return Err(several_structs(&self.owners)),
            }
        }
        self.types = next;
        agreed.expect("a walk always has a type")
    }

    /// Replaces each forward declaration in `types` with that struct's definitions.
    fn define(&mut self) -> Result<()> {
        let graph = self.graph;
        let mut declared = BTreeSet::new();
        self.types.retain(|&id| match graph.node(id) {
            Some(&Node::Declared(name)) => {
                declared.insert(name);
                false
            }
            _ => true,
        });
        for name in declared {
            let Some(definitions) = graph.definitions.get(&name) else {
                return Err(FieldFault::Unknown.because(
                    format!("its DWARF only declares struct {}", graph.full_name(name)),
                    format!("build the code that defines it into this file, or {GIVE_AN_OFFSET}"),
                ));
            };
            self.types.extend(definitions);
        }
        Ok(())
    }

    fn dereference(&mut self) {
        self.pointers.push(std::mem::take(&mut self.offset));
        self.is_last = false;
    }

    fn follow_pointer(&mut self, field: &str) -> Result<()> {
        let graph = self.graph;
        let label = self.label.clone();
        self.agree(|id| match graph.node(id) {
            Some(&Node::Pointer { target, .. }) => Ok(((), target)),
            _ => Err(FieldFault::Mistyped.because(
                format!("`{label}` is not a pointer"),
                format!("the field of a struct that lies in another is `{label}.{field}`"),
            )),
        })?;
        self.dereference();
        Ok(())
    }

    /// If the field path has reached a C++ reference, dereferences it, as C++ does implicitly.
    fn follow_reference(&mut self) -> Result<()> {
        let graph = self.graph;
        let is_reference = self.agree(|id| match graph.node(id) {
            Some(&Node::Pointer { target, is_reference: true }) => Ok((true, target)),
            _ => Ok((false, id)),
        })?;
        if is_reference {
            self.dereference();
        }
        Ok(())
    }

    fn enter_field(&mut self, field: &str) -> Result<()> {
        self.define()?;
        let graph = self.graph;
        let label = std::mem::replace(&mut self.label, field.to_owned());
        let name_of = |&id: &TypeId| match graph.node(id) {
            Some(Node::Struct(owner)) => owner.name,
            _ => None,
        };
        let names: BTreeSet<NameId> = self.types.iter().filter_map(name_of).collect();
        let mut owner = format!("`{label}`");
        if !names.is_empty() {
            let names: Vec<String> = names.into_iter().map(|it| graph.full_name(it)).collect();
            owner = format!("struct {}", text::some_of(names.iter().map(String::as_str)));
            self.owners.clone_from(&owner);
        }
        let mut search = MemberSearch::new(graph, field);
        let found = self.agree(|id| match graph.node(id) {
            Some(Node::Struct(_)) => Ok(match search.find(id)? {
                Some(member) => (Some((member.offset, member.is_last)), member.ty),
                None => (None, id),
            }),
            node => Err(has_no_fields(node, &label, field)),
        })?;
        let (offset, is_last) = found.ok_or_else(|| search.not_found(&owner))?;
        self.offset = self.offset.saturating_add(offset);
        self.is_last = is_last;
        Ok(())
    }

    fn enter_element(&mut self, index: u64) -> Result<()> {
        let graph = self.graph;
        let label = self.label.clone();
        let (is_pointer, count) = self.agree(|id| match graph.node(id) {
            Some(&Node::Array { element, count }) => Ok(((false, count), element)),
            Some(&Node::Pointer { target, .. }) => Ok(((true, None), target)),
            _ => Err(FieldFault::Mistyped
                .because(format!("`{label}` is not an array"), "leave the index out")),
        })?;
        // Allow any index into a trailing one-element array, the pre-C99 form of a flexible array.
        if let Some(count) = count
            && index >= count
            && !(count == 1 && self.is_last)
        {
            let cause = format!("`{label}` has only {}", text::count(count, "element"));
            return Err(FieldFault::Missing.because(cause, "an index starts at 0"));
        }
        if is_pointer {
            self.dereference();
        }
        self.define()?;
        let size = self.agree(|id| Ok((graph.size(id), id)))?.ok_or_else(|| {
            let cause = format!("the elements of `{label}` have no known size");
            FieldFault::Unknown.because(cause, GIVE_AN_OFFSET)
        })?;
        self.offset = self.offset.saturating_add(size.saturating_mul(index));
        self.is_last = false;
        self.label = format!("{label}[{index}]");
        Ok(())
    }
}

fn has_no_fields(node: Option<&Node>, label: &str, field: &str) -> FieldError {
    let remedy = match node {
        Some(Node::Pointer { .. }) => format!("it is a pointer: write `{label}->{field}`"),
        Some(Node::Array { .. }) => format!("it is an array: write `{label}[0].{field}`"),
        _ => format!("a `void *` can be given a struct, as in `p: struct NAME at item->{label}`"),
    };
    FieldFault::Mistyped.because(format!("`{label}` has no fields"), remedy)
}
