//! Parses the contract's `coverage` key.

use super::node::{Node, Parsed};
use super::span::At;

/// Whether the scenarios together must hit every marker, or every site of every marker.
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
