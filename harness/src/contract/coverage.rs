//! The key `coverage`.

use super::node::{Node, Parsed};
use super::span::At;

/// What the scenarios together must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    Markers,
    Sites,
}

impl Coverage {
    pub(crate) fn parse(node: &Node<'_>) -> Parsed<At<Self>> {
        let choice = node.choice(&[("markers", Self::Markers), ("sites", Self::Sites)])?;
        Ok(node.at(choice))
    }
}
