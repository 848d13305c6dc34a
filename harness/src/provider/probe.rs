//! A probe as a provider file declares it.

use sdt_tracer::internal::ParamType;

/// A C type from a provider file, reduced to what can be compared with an ELF note.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CType {
    Known(ParamType),
    /// An enum: 4 bytes, whose signedness the compiler picks.
    Enum,
    /// A type that we do not know, as the file spells it.
    Unresolved(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProbeArg {
    /// The argument's name, or `argN` if the provider file gives none.
    pub(crate) name: String,
    pub(crate) ty: CType,
    /// Whether this is a string and the next argument's name suggests a length, as `len` does.
    pub(crate) may_be_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    /// The name as `provider:name`, with `__` kept and not turned into `-`.
    pub(crate) name: String,
    /// The arguments. `None` if they differ between branches of an `#if` that we cannot evaluate.
    pub(crate) args: Option<Vec<ProbeArg>>,
    pub(crate) place: String,
    /// The first paragraph of the comment above it.
    pub(crate) description: Option<String>,
    /// The enclosing `#if`, if it depends on macros that we do not know.
    pub(crate) condition: Option<String>,
}
