//! `[[scenario.order]]`: the order in which markers must fire.

use std::collections::BTreeSet;

use super::hit_rule::HitRule;
use super::markers::Markers;
use super::matcher::Condition;
use super::node::{Parsed, Table};
use super::pattern::{Pattern, Where};
use super::shared::Shared;
use super::span::At;
use crate::marker_id::MarkerId;

#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) steps: At<Vec<Pattern>>,
    pub(crate) key: Vec<Shared>,
    pub(crate) filter: Where,
    pub(crate) exact: bool,
}

fn markers_of(steps: &[Pattern]) -> Vec<MarkerId> {
    let markers: BTreeSet<MarkerId> = steps.iter().map(|step| step.marker.value).collect();
    markers.into_iter().collect()
}

impl HitRule for Order {
    fn keys() -> Vec<&'static str> {
        vec!["markers", "key", "exact", "where"]
    }

    fn parse(table: &Table<'_>, rules: &Markers) -> Parsed<Self> {
        let listed = table.need("markers")?;
        let items = listed.one_or_more()?;
        let steps: Vec<Pattern> =
            items.iter().map(|item| Pattern::parse(item, rules)).collect::<Parsed<_>>()?;
        if steps.len() < 2 {
            return Err(listed.fault("an order needs at least two markers"));
        }
        let markers = markers_of(&steps);
        Ok(Self {
            key: Shared::parse_key(table, &markers, rules)?.unwrap_or_default(),
            filter: Where::parse(table, &markers, rules)?,
            exact: table.switch("exact")?.is_some(),
            steps: listed.at(steps),
        })
    }

    fn markers(&self) -> At<Vec<MarkerId>> {
        self.steps.map(|steps| markers_of(steps))
    }

    fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        let of_steps = self.steps.value.iter().flat_map(Pattern::each_condition);
        of_steps.chain(self.filter.each_condition()).collect()
    }

    fn shared(&self) -> Vec<&Shared> {
        self.key.iter().collect()
    }
}
