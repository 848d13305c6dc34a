//! The interface that the `expect`, `pair` and `order` rules share.

use super::markers::Markers;
use super::matcher::Condition;
use super::node::{Parsed, Table};
use super::shared::Shared;
use super::span::At;
use crate::marker_id::MarkerId;

/// A rule about hits, such as `expect`. All such rules also accept `alone`, `xfail` and `when`.
pub(crate) trait HitRule {
    fn keys() -> Vec<&'static str>
    where
        Self: Sized;

    fn parse(table: &Table<'_>, rules: &Markers) -> Parsed<Self>
    where
        Self: Sized;

    fn markers(&self) -> At<Vec<MarkerId>>;

    /// Each condition on a value, with the marker that it is about.
    fn conditions(&self) -> Vec<(MarkerId, &Condition)>;

    /// The argument names that the rule looks up in more than one marker, such as those in `key`.
    fn shared(&self) -> Vec<&Shared>;
}
