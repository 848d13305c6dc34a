//! A file's DWARF types, as plain data. A type appears once for each compilation unit that uses it.

use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::spec::ParamType;

/// The depth limit when following types. It guards against cycles in damaged DWARF.
pub(super) const MAX_NESTING: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum TypeId {
    Void,
    /// An offset in `.debug_info`.
    Info(usize),
    /// An offset in `.debug_types`.
    Types(usize),
    /// An offset in the `.debug_info` of the dwz shared file.
    Shared(usize),
    /// The signature of a type unit.
    Signature(u64),
}

/// An index into [`Graph::names`].
pub(super) type NameId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ScopedName {
    pub(super) scope: Option<NameId>,
    pub(super) name: Arc<str>,
}

#[derive(Debug)]
pub(super) enum Node {
    /// A typedef, a qualifier such as `const`, or an enum.
    Alias(TypeId),
    Number(ParamType),
    /// A plain `char`. It is kept apart from numbers because arrays of it are strings.
    Char(ParamType),
    Pointer {
        target: TypeId,
        is_reference: bool,
    },
    /// One dimension of an array. `count` is `None` if unknown, as in a flexible array.
    Array {
        element: TypeId,
        count: Option<u64>,
    },
    Struct(Struct),
    /// A struct that is only forward-declared in this compilation unit.
    Declared(NameId),
    /// A type that we cannot read as a value, such as `long double`.
    Other {
        what: Arc<str>,
        size: Option<u64>,
    },
}

#[derive(Debug)]
pub(super) struct Struct {
    pub(super) name: Option<NameId>,
    pub(super) size: Option<u64>,
    pub(super) is_union: bool,
    /// Whether this is a Rust enum with data (DW_TAG_variant_part).
    pub(super) has_variants: bool,
    pub(super) members: Vec<Member>,
}

#[derive(Debug)]
pub(super) struct Member {
    /// `None` for a base class, or for an anonymous struct or union.
    pub(super) name: Option<Arc<str>>,
    pub(super) is_base: bool,
    pub(super) ty: TypeId,
    /// The offset in bytes, or the reason why there is none, such as `is a bit-field`.
    pub(super) offset: Result<u64, &'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::elf) enum Element {
    Char,
    /// A one-byte integer other than `char`.
    Byte,
    Other,
}

/// A field's type, reduced to what is needed to read the field.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::elf) enum Shape {
    Number(ParamType),
    Pointer {
        is_text: bool,
    },
    /// An array of `size` bytes. The size is `None` if it is unknown, as in a flexible array.
    Array {
        element: Element,
        size: Option<u64>,
    },
    Struct {
        size: Option<u64>,
    },
    Other {
        what: Arc<str>,
        size: Option<u64>,
    },
}

#[derive(Debug, Default)]
pub(super) struct Graph {
    pub(super) pointer_size: u8,
    pub(super) nodes: HashMap<TypeId, Node>,
    pub(super) names: Vec<ScopedName>,
    /// The definitions of each struct name. Forward declarations are not included.
    pub(super) definitions: HashMap<NameId, Vec<TypeId>>,
    /// Structs, declarations and typedefs, by the last part of their name.
    pub(super) by_name: HashMap<Arc<str>, Vec<(NameId, TypeId)>>,
    /// The address ranges of the units that have type information, sorted and without overlap.
    pub(super) described_code: Vec<Range<u64>>,
    /// Whether some unit left its types in a `.dwo` file.
    pub(super) is_split: bool,
}

impl Graph {
    pub(super) fn peel(&self, id: TypeId) -> TypeId {
        let target = |id: &TypeId| match self.nodes.get(id) {
            Some(&Node::Alias(target)) => Some(target),
            _ => None,
        };
        successors(Some(id), target).take(MAX_NESTING).last().unwrap_or(id)
    }

    pub(super) fn node(&self, id: TypeId) -> Option<&Node> {
        self.nodes.get(&self.peel(id))
    }

    pub(super) fn parts(&self, name: NameId) -> impl Iterator<Item = &str> {
        successors(Some(name), |&it| self.names[it].scope).map(|it| &*self.names[it].name)
    }

    pub(super) fn full_name(&self, name: NameId) -> String {
        let mut parts: Vec<&str> = self.parts(name).collect();
        parts.reverse();
        parts.join("::")
    }

    pub(super) fn size(&self, mut id: TypeId) -> Option<u64> {
        let mut elements: u64 = 1;
        for _ in 0..MAX_NESTING {
            let size = match self.node(id)? {
                Node::Array { element, count } => {
                    elements = elements.checked_mul((*count)?)?;
                    id = *element;
                    continue;
                }
                Node::Number(ParamType::Exact(ty)) => ty.size().into(),
                Node::Number(_) | Node::Char(_) => 1,
                Node::Pointer { .. } => self.pointer_size.into(),
                Node::Struct(Struct { size, .. }) | Node::Other { size, .. } => (*size)?,
                Node::Alias(_) | Node::Declared(_) => return None,
            };
            return elements.checked_mul(size);
        }
        None
    }

    pub(super) fn shape(&self, id: TypeId) -> Shape {
        let size = self.size(id);
        match self.node(id) {
            Some(Node::Number(ty) | Node::Char(ty)) => Shape::Number(ty.clone()),
            Some(&Node::Pointer { target, .. }) => {
                Shape::Pointer { is_text: self.element(target) == Element::Char }
            }
            Some(&Node::Array { element, .. }) => {
                Shape::Array { element: self.element(element), size }
            }
            Some(Node::Struct(_) | Node::Declared(_)) => Shape::Struct { size },
            Some(Node::Other { what, .. }) => Shape::Other { what: Arc::clone(what), size },
            Some(Node::Alias(_)) | None => Shape::Other { what: "of no known type".into(), size },
        }
    }

    fn element(&self, id: TypeId) -> Element {
        match self.node(id) {
            Some(Node::Char(_)) => Element::Char,
            Some(Node::Number(_)) if self.size(id) == Some(1) => Element::Byte,
            _ => Element::Other,
        }
    }
}
