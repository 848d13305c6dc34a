//! Parses the `duration` key of a `[[scenario.pair]]` rule.

use sdt_tracer::Nanos;

use super::markers::Markers;
use super::node::{Node, Parsed};
use super::shared::Shared;
use super::span::Span;
use crate::marker_id::MarkerId;

/// A rule that says an argument of the end marker must report the time since the start marker.
#[derive(Debug)]
pub(crate) struct DurationRule {
    pub(crate) arg: Shared,
    pub(crate) unit: Nanos,
    /// The reported duration may differ from the measured one by at most this factor, up or down.
    pub(crate) factor: f64,
    pub(crate) span: Span,
}

impl DurationRule {
    pub(super) fn parse(node: &Node<'_>, ends: &[MarkerId], rules: &Markers) -> Parsed<Self> {
        let table = node.table(&["arg", "unit", "factor"])?;
        let units = [("ns", 1), ("us", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)];
        let factor = table.read("factor", |node| match node.float()? {
            factor if factor > 1.0 && factor.is_finite() => Ok(factor),
            _ => Err(node.fault("`factor` must be above 1")),
        })?;
        Ok(Self {
            arg: Shared::parse(table.need("arg")?, ends, rules)?,
            unit: Nanos(table.need("unit")?.choice(&units)?),
            factor: factor.unwrap_or(3.0),
            span: node.span.clone(),
        })
    }
}
