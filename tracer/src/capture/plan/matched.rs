//! A function that `fn:` or `ret:` specs name.

use crate::elf::Function;
use crate::spec::Spec;
use crate::units::Address;

/// A function that a spec matched. Each compiler-made clone gets its own `Match`, under one name.
pub(super) struct Match<'a> {
    pub(super) name: String,
    pub(super) address: Address,
    /// The specs that match this function. There is at least one, and all have the same class.
    pub(super) specs: Vec<&'a Spec>,
    pub(super) unreadable: Option<String>,
    /// Whether the function can reach itself again through direct tail calls. Set only for `ret:`.
    pub(super) is_in_cycle: bool,
    pub(super) function: Function<'a>,
    /// Whether the spec gave a source-level name, such as `f`, and not a symbol like `f.part.0`.
    pub(super) is_source_name: bool,
}

impl Match<'_> {
    pub(super) fn bare_name(&self) -> &str {
        self.name.split_once(':').map_or(&self.name, |(_, name)| name)
    }

    /// Whether a spec lists arguments or a result, and nothing has made them unreadable yet.
    pub(super) fn reads_values(&self) -> bool {
        self.unreadable.is_none() && self.specs.iter().any(|it| !it.params.positional().is_empty())
    }

    pub(super) fn is_only_globbed(&self) -> bool {
        self.specs.iter().all(|spec| spec.is_glob())
    }
}
