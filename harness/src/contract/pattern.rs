//! Filters that select hits by their values: `Pattern` for one marker, and `Where` for several.

use std::collections::BTreeMap;

use sdt_tracer::Event;

use super::markers::Markers;
use super::matcher::Condition;
use super::node::{Node, Parsed, Table};
use super::span::At;
use crate::marker_id::MarkerId;

/// A marker, and values that its hit must have.
#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) marker: At<MarkerId>,
    pub(crate) conditions: Vec<Condition>,
}

impl Pattern {
    /// Parses `"app:start"` or `{ marker = "app:start", args = { id = 1 } }`. The key `where` is
    /// accepted as a synonym of `args`.
    pub(crate) fn parse(node: &Node<'_>, rules: &Markers) -> Parsed<Self> {
        if !node.is_table() {
            return Ok(Self { marker: node.at(rules.find(node)?), conditions: Vec::new() });
        }
        let table = node.table(&["marker", "args", "where"])?;
        let marker = rules.find(table.need("marker")?)?;
        let mut conditions = Vec::new();
        for values in [table.get("args"), table.get("where")].into_iter().flatten() {
            conditions.extend(Condition::parse_all(values, &rules[marker])?);
        }
        Ok(Self { marker: node.at(marker), conditions })
    }

    /// Whether `hit` matches; `None` if that depends on a value that could not be read.
    pub(crate) fn matches(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        if marker == self.marker.value {
            Condition::all_hold(&self.conditions, hit)
        } else {
            Some(false)
        }
    }

    pub(crate) fn describe(&self, rules: &Markers) -> String {
        let name = &rules[self.marker.value].name;
        if self.conditions.is_empty() {
            name.clone()
        } else {
            format!("{name} where {}", Condition::describe(&self.conditions))
        }
    }

    pub(crate) fn each_condition(&self) -> impl Iterator<Item = (MarkerId, &Condition)> {
        self.conditions.iter().map(|condition| (self.marker.value, condition))
    }
}

type ConditionsByMarker = BTreeMap<MarkerId, Vec<Condition>>;

/// The `where` of a rule with several markers. Each entry tests one argument, and applies only to
/// the markers that have that argument.
#[derive(Debug, Default)]
pub(crate) struct Where {
    /// The entries on arguments that all the markers have. `partial` has the other entries.
    common: ConditionsByMarker,
    partial: ConditionsByMarker,
    /// The conditions as text for messages, such as ` where id is 1`. Empty if there are none.
    pub(crate) text: String,
}

impl Where {
    pub(crate) fn parse(table: &Table<'_>, markers: &[MarkerId], rules: &Markers) -> Parsed<Self> {
        let mut filter = Self::default();
        for entry in table.read("where", Node::entries)?.unwrap_or_default() {
            let has_it = |id: &MarkerId| {
                entry.key.starts_with('@') || rules[*id].position(entry.key).is_some()
            };
            let mut owners: Vec<MarkerId> = markers.iter().copied().filter(has_it).collect();
            let is_common = owners.len() == markers.len();
            let list = if is_common { &mut filter.common } else { &mut filter.partial };
            if owners.is_empty() {
                // No marker has this argument. Parse it against the first marker anyway, which
                // fails with an error that suggests a similar name.
                owners.push(markers[0]);
            }
            let mut text = String::new();
            for owner in owners {
                let condition = Condition::parse(&entry, &rules[owner])?;
                text = condition.to_string();
                list.entry(owner).or_default().push(condition);
            }
            filter.text += if filter.text.is_empty() { " where " } else { " and " };
            filter.text += &text;
        }
        Ok(filter)
    }

    /// Whether a hit meets every entry that applies to its marker; `None` if a value is unreadable.
    pub(crate) fn all_hold(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        let lists = [&self.common, &self.partial];
        Condition::all_hold(lists.into_iter().filter_map(|list| list.get(&marker)).flatten(), hit)
    }

    /// As [`Self::all_hold`], but only for the entries that apply to all the rule's markers.
    pub(crate) fn common_hold(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        Condition::all_hold(self.common.get(&marker).into_iter().flatten(), hit)
    }

    /// As [`Self::all_hold`], but only for the entries that apply to just some of the markers.
    pub(crate) fn partial_hold(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        Condition::all_hold(self.partial.get(&marker).into_iter().flatten(), hit)
    }

    pub(crate) fn each_condition(&self) -> impl Iterator<Item = (MarkerId, &Condition)> {
        let lists = self.common.iter().chain(&self.partial);
        lists.flat_map(|(&marker, list)| list.iter().map(move |condition| (marker, condition)))
    }
}
