//! Filters that select hits by their values: `Pattern` for one marker, and `Where` for several.

use std::collections::BTreeMap;

use sdt_tracer::Event;

use super::markers::Markers;
use super::matcher::Condition;
use super::node::{Node, Parsed, Table};
use super::span::At;
use crate::marker_id::MarkerId;

/// A marker, and the conditions that a hit must meet to match.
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

/// The `where` clause of a rule with several markers. Each condition tests one argument, and
/// applies only to the markers that have that argument.
#[derive(Debug, Default)]
pub(crate) struct Where {
    /// The conditions on arguments that every marker has. The other conditions are in `partial`.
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
                // No marker has this argument. Try one anyway, so that its parse error is reported.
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

    /// Whether a hit meets all the conditions on its marker, or `None` if a value is unreadable.
    pub(crate) fn all_hold(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        let lists = [&self.common, &self.partial];
        Condition::all_hold(lists.into_iter().filter_map(|list| list.get(&marker)).flatten(), hit)
    }

    /// Like [`Self::all_hold`], but tests only the conditions on arguments that all markers have.
    pub(crate) fn common_hold(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        Condition::all_hold(self.common.get(&marker).into_iter().flatten(), hit)
    }

    /// Like [`Self::all_hold`], but tests only the conditions on arguments that some markers lack.
    pub(crate) fn partial_hold(&self, marker: MarkerId, hit: &Event) -> Option<bool> {
        Condition::all_hold(self.partial.get(&marker).into_iter().flatten(), hit)
    }

    pub(crate) fn each_condition(&self) -> impl Iterator<Item = (MarkerId, &Condition)> {
        let lists = self.common.iter().chain(&self.partial);
        lists.flat_map(|(&marker, list)| list.iter().map(move |condition| (marker, condition)))
    }
}
