//! `[[scenario.expect]]`: how often a marker must fire, and with what values.

use super::bounds::Bounds;
use super::hit_rule::HitRule;
use super::markers::Markers;
use super::matcher::Condition;
use super::node::{Node, Parsed, Table};
use super::shared::Shared;
use super::span::At;
use crate::marker_id::MarkerId;

#[derive(Debug)]
pub(crate) struct Expect {
    pub(crate) marker: At<MarkerId>,
    /// The `where` conditions. Hits that do not meet them are ignored.
    pub(crate) filter: Vec<Condition>,
    pub(crate) count: At<Bounds<u64>>,
    pub(crate) every: Vec<Condition>,
    pub(crate) some: Option<At<Vec<Condition>>>,
}

impl HitRule for Expect {
    fn keys() -> Vec<&'static str> {
        vec!["marker", "count", "args", "some", "where"]
    }

    fn parse(table: &Table<'_>, rules: &Markers) -> Parsed<Self> {
        let named = table.need("marker")?;
        let marker = named.at(rules.find(named)?);
        let conditions = |node: &Node<'_>| Condition::parse_all(node, &rules[marker.value]);
        let rule = Self {
            filter: table.read("where", conditions)?.unwrap_or_default(),
            count: table.read_or("count", Bounds::count, Bounds::at_least(1), &marker.span)?,
            every: table.read("args", conditions)?.unwrap_or_default(),
            some: table.read("some", |node| Ok(node.at(conditions(node)?)))?,
            marker,
        };
        let count = rule.count.value;
        if count.max == Some(0) {
            let help = "to forbid only the hits with these values, write `where`";
            table.refuse_idle(&["args", "some"], "`count` is 0", help)?;
        }
        if count.contains(0) && count.max.is_none() && rule.every.is_empty() && rule.some.is_none()
        {
            table.refuse_idle(&["count"], "it allows any number", "give `max`, or `args`")?;
        }
        Ok(rule)
    }

    fn markers(&self) -> At<Vec<MarkerId>> {
        self.marker.map(|&id| vec![id])
    }

    fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        let some = self.some.iter().flat_map(|conditions| &conditions.value);
        let all = self.filter.iter().chain(&self.every).chain(some);
        all.map(|condition| (self.marker.value, condition)).collect()
    }

    fn shared(&self) -> Vec<&Shared> {
        Vec::new()
    }
}
