//! A rule of a scenario, with the keys that every kind of rule takes.

use super::markers::Markers;
use super::matcher::Condition;
use super::node::{At, Node, Parsed, Span, Table};
use super::when::When;
use crate::facts::Facts;
use crate::marker_id::MarkerId;
use crate::report::Check;
use crate::rules::{Expect, HitRule, Order, Pair};

#[derive(Debug)]
pub(crate) struct Rule {
    body: Box<dyn HitRule>,
    pub(crate) markers: At<Vec<MarkerId>>,
    /// Where it, or its scenario, asks that it hold with only its own markers armed.
    pub(crate) alone: Option<Span>,
    pub(crate) xfail: Option<At<String>>,
}

impl Rule {
    /// The rules of a scenario that apply to this flavour of the build.
    pub(super) fn parse_all(scenario: &Table<'_>, markers: &Markers) -> Parsed<Vec<Self>> {
        let lists = [
            scenario.list("expect", |node| Self::parse::<Expect>(node, markers))?,
            scenario.list("pair", |node| Self::parse::<Pair>(node, markers))?,
            scenario.list("order", |node| Self::parse::<Order>(node, markers))?,
        ];
        let alone = scenario.switch("alone")?;
        let rules = lists.into_iter().flatten().flatten();
        let inherit = |(rule, is_own): (Self, bool)| match is_own {
            true => rule,
            false => Self { alone: alone.clone(), ..rule },
        };
        Ok(rules.map(inherit).collect())
    }

    /// Also gives whether the rule has an `alone` of its own.
    fn parse<T: HitRule + 'static>(
        node: &Node<'_>,
        rules: &Markers,
    ) -> Parsed<Option<(Self, bool)>> {
        let table = node.table(&[&T::keys()[..], &["alone", "xfail", "when"]].concat())?;
        let body = T::parse(&table, rules)?;
        let markers = body.markers();
        let is_wanted = When::parse(&table, "rule")?.holds;
        let left_out = markers.value.iter().map(|&id| &rules[id].when).find(|when| !when.holds);
        if let Some(when) = left_out.filter(|_| is_wanted) {
            node.scope.left_out.borrow_mut().push(("rule", when.text.clone()));
        }
        let rule = Self {
            body: Box::new(body),
            markers,
            alone: table.switch("alone")?,
            xfail: table.read("xfail", Node::reason)?,
        };
        Ok((is_wanted && left_out.is_none()).then_some((rule, table.get("alone").is_some())))
    }

    /// Checks it against the hits of one run.
    pub(crate) fn check(&self, facts: &Facts<'_>) -> Vec<Check> {
        facts.unless_doubted(&self.markers, self.body.check(facts))
    }

    pub(super) fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        self.body.conditions()
    }
}
