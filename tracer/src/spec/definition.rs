//! A parsed event spec (the value of `-e`), and the matching of event names against it.

use std::fmt;

use wildmatch::WildMatch;

use super::filter::Comparison;
use super::param::Params;
use crate::event::Kind;

/// Which events to take, and how to read their arguments: the value of one `-e`.
///
/// ```
/// let spec: sdt_tracer::Spec = "python:gc__start(gen) if gen == 2".parse()?;
/// assert!(spec.matches("python:gc__start"));
/// let put: sdt_tracer::Spec = "kv:put(key: str[len], len, item, cas: u64 at item+8)".parse()?;
/// assert!(put.matches("kv:put"));
/// # Ok::<(), sdt_tracer::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Spec {
    pub(super) text: String,
    pub(crate) class: Class,
    /// The event name to match, which may hold the wildcards `*` and `?`.
    pub(crate) pattern: String,
    pub(super) glob: Option<WildMatch>,
    pub(crate) params: Params,
    pub(super) filter: Vec<Comparison>,
    pub(crate) alias: Option<String>,
    /// If true, it is not an error for the spec to match nothing.
    pub(crate) optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Marker,
    Entry,
    Return,
    Tracepoint,
}

impl Spec {
    /// A spec for the marker `name`, given as `provider:marker`. Wildcards are not expanded.
    #[doc(hidden)]
    pub fn marker(name: &str, params: Params) -> Self {
        Self {
            text: name.to_owned(),
            class: Class::Marker,
            pattern: name.to_owned(),
            glob: None,
            params,
            filter: Vec::new(),
            alias: None,
            optional: false,
        }
    }

    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) fn has_filter(&self) -> bool {
        !self.filter.is_empty()
    }

    pub(crate) fn every_marker() -> Self {
        Self { glob: Some(WildMatch::new("*")), ..Self::marker("*", Params::default()) }
    }

    /// Whether the spec matches events called `name`. This does not apply the filter.
    pub fn matches(&self, name: &str) -> bool {
        match name.split_once(':') {
            _ if self.class != Class::Marker => self.fits(name),
            Some(("fn" | "ret", _)) if self.glob.is_some() => false,
            // perf writes a tracepoint as `group:name`, so accept that form without `tp:`.
            Some(("tp", rest)) if rest.contains(':') => self.fits(rest),
            _ => self.matches_marker(name),
        }
    }

    /// Like [`Self::matches`], but treats `name` as a marker even if its provider is `fn` or `ret`.
    pub(crate) fn matches_marker(&self, name: &str) -> bool {
        // A spec may add perf's `sdt_` prefix. Try the plain name too, as `sdt_` may be part of it.
        let is_prefixed = || self.pattern.starts_with("sdt_") && self.fits(&format!("sdt_{name}"));
        !matches!(self.class, Class::Entry | Class::Return) && (self.fits(name) || is_prefixed())
    }

    pub(crate) fn selects(&self, kind: &Kind) -> bool {
        if kind.is_marker { self.matches_marker(&kind.name) } else { self.matches(&kind.name) }
    }

    fn fits(&self, name: &str) -> bool {
        self.glob.as_ref().map_or(self.pattern == name, |glob| glob.matches(name))
    }

    pub(crate) fn bare_pattern(&self) -> &str {
        match (self.class, self.pattern.split_once(':')) {
            (Class::Marker, _) | (_, None) => &self.pattern,
            (_, Some((_, rest))) => rest,
        }
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
