//! Parses `[[scenario.pair]]`, the rule that each hit of a start marker has a matching end.

use super::bounds::Bounds;
use super::duration::DurationRule;
use super::hit_rule::HitRule;
use super::limit::Limit;
use super::markers::Markers;
use super::matcher::Condition;
use super::node::{Node, Parsed, Table};
use super::pattern::Where;
use super::shared::Shared;
use super::span::{At, Span};
use crate::marker_id::MarkerId;

#[derive(Debug)]
pub(crate) struct Pair {
    pub(crate) starts: At<Vec<MarkerId>>,
    pub(crate) ends: At<Vec<MarkerId>>,
    pub(crate) key: Vec<Shared>,
    pub(crate) filter: Where,
    pub(crate) count: At<Bounds<u64>>,
    pub(crate) unpaired_starts: At<Bounds<u64>>,
    pub(crate) unpaired_ends: At<Bounds<u64>>,
    pub(crate) same: Vec<Shared>,
    pub(crate) duration: Option<DurationRule>,
    pub(crate) limits: Vec<Limit>,
}

impl HitRule for Pair {
    fn keys() -> Vec<&'static str> {
        let own = [
            "start",
            "end",
            "key",
            "where",
            "count",
            "unpaired_starts",
            "unpaired_ends",
            "same",
            "duration",
        ];
        [&own[..], &Limit::keys()].concat()
    }

    fn parse(table: &Table<'_>, rules: &Markers) -> Parsed<Self> {
        let starts = rules.find_all(table.need("start")?)?;
        let ends = rules.find_all(table.need("end")?)?;
        if starts.value.iter().any(|start| ends.value.contains(start)) {
            return Err(table.need("end")?.fault("a marker cannot be both the start and the end"));
        }
        let both = [&starts.value[..], &ends.value].concat();
        let key = match Shared::parse_key(table, &both, rules)? {
            Some(key) => key,
            None => vec![Shared::new(table.at("@tid".to_owned()), &both, rules)?],
        };
        let count = |key: &str, default: Bounds<u64>, span: &Span| {
            table.read_or(key, Bounds::count, default, span)
        };
        let same = table.read("same", Node::one_or_more)?.unwrap_or_default();
        let rule = Self {
            key,
            filter: Where::parse(table, &both, rules)?,
            count: count("count", Bounds::at_least(1), &starts.span)?,
            unpaired_starts: count("unpaired_starts", Bounds::exactly(0), &ends.span)?,
            unpaired_ends: count("unpaired_ends", Bounds::exactly(0), &starts.span)?,
            same: same
                .iter()
                .map(|name| Shared::parse(name, &both, rules))
                .collect::<Parsed<_>>()?,
            duration: table
                .read("duration", |node| DurationRule::parse(node, &ends.value, rules))?,
            limits: Limit::parse_all(table)?,
            starts: of_this_flavor(starts, rules),
            ends: of_this_flavor(ends, rules),
        };
        if rule.count.value.max == Some(0) {
            let keys = [&["same", "duration"][..], &Limit::keys()].concat();
            table.refuse_idle(&keys, "`count` is 0", "remove one of the two")?;
        }
        Ok(rule)
    }

    fn markers(&self) -> At<Vec<MarkerId>> {
        self.starts.map(|starts| [&starts[..], &self.ends.value].concat())
    }

    fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        self.filter.each_condition().collect()
    }

    fn shared(&self) -> Vec<&Shared> {
        self.key.iter().chain(&self.same).collect()
    }
}

/// Drops the markers whose `when` does not hold. If that would drop them all, the list is returned
/// unchanged, so that the caller notices and skips the whole rule.
fn of_this_flavor(mut markers: At<Vec<MarkerId>>, rules: &Markers) -> At<Vec<MarkerId>> {
    if markers.value.iter().any(|&id| rules[id].when.holds) {
        markers.value.retain(|&id| rules[id].when.holds);
    }
    markers
}
