//! An argument that a rule looks up by name in several markers, as its `key` and `same` do.

use sdt_tracer::Key;

use super::markers::{Markers, Subject};
use super::node::{Node, Parsed, Table};
use super::span::At;
use crate::marker_id::MarkerId;

/// An argument name, and its position in each of the markers that share it.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) name: At<String>,
    subjects: Vec<(MarkerId, Subject)>,
}

impl Shared {
    pub(crate) fn new(name: At<String>, markers: &[MarkerId], rules: &Markers) -> Parsed<Self> {
        let subject = |&at: &MarkerId| Ok((at, rules[at].subject(&name.value, &name.span)?.0));
        Ok(Self { subjects: markers.iter().map(subject).collect::<Parsed<_>>()?, name })
    }

    pub(crate) fn parse(node: &Node<'_>, markers: &[MarkerId], rules: &Markers) -> Parsed<Self> {
        Self::new(node.at(node.string()?), markers, rules)
    }

    pub(crate) fn parse_key(
        table: &Table<'_>,
        markers: &[MarkerId],
        rules: &Markers,
    ) -> Parsed<Option<Vec<Self>>> {
        table.read("key", |node| {
            let parts = node.items().unwrap_or_else(|_| vec![node.clone()]);
            if parts.len() > Key::MAX_PARTS {
                return Err(node.fault(format!("a key has at most {} parts", Key::MAX_PARTS)));
            }
            parts.iter().map(|part| Self::parse(part, markers, rules)).collect()
        })
    }

    pub(crate) fn subjects(&self) -> impl Iterator<Item = (MarkerId, Subject)> {
        self.subjects.iter().copied()
    }

    /// What the name refers to in `marker`. Panics unless `marker` was passed to [`Self::new`].
    pub(crate) fn subject(&self, marker: MarkerId) -> Subject {
        let found = self.subjects.iter().find(|&&(at, _)| at == marker);
        found.expect("a rule looks only at its own markers").1
    }
}
