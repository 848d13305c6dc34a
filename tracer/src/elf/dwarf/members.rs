//! Finds a field in a struct, in its anonymous members and in its base classes.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::error::{FieldError, FieldFault, GIVE_AN_OFFSET, Result};
use super::graph::{Graph, MAX_NESTING, NameId, Node, Struct, TypeId};
use crate::text;

#[derive(Clone, Copy)]
pub(super) struct FoundMember {
    pub(super) offset: u64,
    pub(super) ty: TypeId,
    /// Whether this is the last field of its struct. Every field of a union counts as last.
    pub(super) is_last: bool,
}

/// A search for one field name. Results are cached, so each struct is searched only once.
pub(super) struct MemberSearch<'a> {
    graph: &'a Graph,
    name: &'a str,
    by_struct: HashMap<TypeId, Result<Option<FoundMember>>>,
    /// Cached results for base classes that are only forward-declared. This avoids comparing a
    /// class's definitions more than once.
    by_base_name: HashMap<NameId, Result<Option<FoundMember>>>,
    other_names: BTreeSet<&'a str>,
    /// A base class that could have the field, but that the file does not define.
    undefined_base: Option<NameId>,
}

impl<'a> MemberSearch<'a> {
    pub(super) fn new(graph: &'a Graph, name: &'a str) -> Self {
        Self {
            graph,
            name,
            by_struct: HashMap::default(),
            by_base_name: HashMap::default(),
            other_names: BTreeSet::new(),
            undefined_base: None,
        }
    }

    pub(super) fn find(&mut self, id: TypeId) -> Result<Option<FoundMember>> {
        self.search(id, 0)
    }

    pub(super) fn not_found(&self, owner: &str) -> FieldError {
        let name = self.name;
        if let Some(base) = self.undefined_base {
            let base = self.graph.full_name(base);
            return FieldFault::Unknown.because(
                format!("`{name}` may be in the base class {base}, which the DWARF only declares"),
                "build with clang's -fstandalone-debug, or gcc's -femit-class-debug-always",
            );
        }
        let names = || self.other_names.iter().copied();
        let remedy = match text::nearest(name, names()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("it has {}", text::some_of(names())),
        };
        FieldFault::Missing.because(format!("{owner} has no field `{name}`"), remedy)
    }

    fn search(&mut self, id: TypeId, depth: usize) -> Result<Option<FoundMember>> {
        let id = self.graph.peel(id);
        if depth > MAX_NESTING {
            let cause = format!("its structs nest deeper than the limit of {MAX_NESTING}");
            return Err(FieldFault::Unknown.because(cause, GIVE_AN_OFFSET));
        }
        if let Some(known) = self.by_struct.get(&id) {
            return known.clone();
        }
        let found = match self.graph.node(id) {
            Some(Node::Struct(owner)) => self.search_struct(owner, depth),
            Some(&Node::Declared(name)) => self.search_definitions(name, depth),
            _ => Ok(None),
        };
        self.by_struct.insert(id, found.clone());
        found
    }

    fn search_struct(&mut self, owner: &'a Struct, depth: usize) -> Result<Option<FoundMember>> {
        let name = self.name;
        let unreadable =
            |why: &str| FieldFault::Unknown.because(format!("`{name}` {why}"), GIVE_AN_OFFSET);
        if owner.has_variants {
            return Err(unreadable("would be in an enum, whose fields depend on its variant"));
        }
        let mut inherited = Vec::new();
        for (at, member) in owner.members.iter().enumerate() {
            let inner = match member.name.as_deref() {
                Some(own) if own == name => {
                    let is_last = owner.is_union || at + 1 == owner.members.len();
                    FoundMember { offset: 0, ty: member.ty, is_last }
                }
                Some(other) => {
                    self.other_names.insert(other);
                    continue;
                }
                // Search base classes last, because a class's own field hides an inherited one.
                None if member.is_base => {
                    inherited.push(member);
                    continue;
                }
                None => match self.search(member.ty, depth + 1)? {
                    Some(inner) => inner,
                    None => continue,
                },
            };
            let offset = member.offset.map_err(unreadable)?.saturating_add(inner.offset);
            return Ok(Some(FoundMember { offset, ..inner }));
        }
        let mut found = None;
        for base in inherited {
            let Some(inner) = self.search(base.ty, depth + 1)? else { continue };
            let offset = base.offset.map_err(unreadable)?.saturating_add(inner.offset);
            if found.replace(FoundMember { offset, ..inner }).is_some() {
                return Err(unreadable("is in more than one base class"));
            }
        }
        Ok(found)
    }

    fn search_definitions(&mut self, name: NameId, depth: usize) -> Result<Option<FoundMember>> {
        if let Some(known) = self.by_base_name.get(&name) {
            return known.clone();
        }
        let graph = self.graph;
        let Some(definitions) = graph.definitions.get(&name) else {
            self.undefined_base = Some(name);
            return Ok(None);
        };
        let place = |found: &Option<FoundMember>| found.map(|it| (it.offset, graph.shape(it.ty)));
        let all: Result<Vec<_>> =
            definitions.iter().map(|&id| self.search(id, depth + 1)).collect();
        let found = all.and_then(|all| {
            if all.iter().any(|other| place(other) != place(&all[0])) {
                return Err(several_structs(&format!("struct {}", graph.full_name(name))));
            }
            Ok(all[0])
        });
        self.by_base_name.insert(name, found.clone());
        found
    }
}

pub(super) fn several_structs(names: &str) -> FieldError {
    FieldFault::Unknown.because(
        format!("the file has different definitions of {names}"),
        format!("name one by its namespace or by a typedef of its own, or {GIVE_AN_OFFSET}"),
    )
}
