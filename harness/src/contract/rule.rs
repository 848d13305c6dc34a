//! A rule of a scenario, with the keys that every kind of rule takes.

use super::expect::Expect;
use super::hit_rule::HitRule;
use super::markers::{Markers, Subject};
use super::matcher::Condition;
use super::node::{Node, Parsed, Table};
use super::order::Order;
use super::pair::Pair;
use super::span::{At, Span};
use super::when::When;
use super::xfail::Xfail;
use crate::code::Code;
use crate::marker_id::MarkerId;

/// The part of a rule that is specific to its kind. `rules::hits` checks each kind.
#[derive(Debug)]
pub(crate) enum Body {
    Expect(Expect),
    Pair(Box<Pair>),
    Order(Order),
}

impl Body {
    fn common(&self) -> &dyn HitRule {
        match self {
            Self::Expect(rule) => rule,
            Self::Pair(rule) => &**rule,
            Self::Order(rule) => rule,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) body: Body,
    pub(crate) markers: At<Vec<MarkerId>>,
    /// The location of `alone = true`, in the rule or its scenario. If it is set, the rule must
    /// also hold in a run with only its own markers armed.
    pub(crate) alone: Option<Span>,
    pub(crate) xfail: Option<At<Xfail>>,
}

type ParseRule = fn(&Node<'_>, &Markers, Option<Span>) -> Parsed<Option<Rule>>;

pub(super) const KINDS: [(&str, ParseRule); 3] = [
    ("expect", |node, markers, alone| Rule::parse(node, markers, alone, Body::Expect)),
    ("pair", |node, markers, alone| {
        Rule::parse(node, markers, alone, |it| Body::Pair(Box::new(it)))
    }),
    ("order", |node, markers, alone| Rule::parse(node, markers, alone, Body::Order)),
];

impl Rule {
    pub(super) fn parse_all(scenario: &Table<'_>, markers: &Markers) -> Parsed<Vec<Self>> {
        let alone = scenario.switch("alone")?;
        let mut rules = Vec::new();
        let mut is_inherited = false;
        for (key, parse) in KINDS {
            for node in scenario.list(key, |node| Ok(node.clone()))? {
                rules.extend(parse(&node, markers, alone.clone())?);
                is_inherited |= node.entries()?.iter().all(|entry| entry.key != "alone");
            }
        }
        if alone.is_some() && !is_inherited {
            scenario.refuse_idle(
                &["alone"],
                "no rule takes it from the scenario",
                "it applies to rules such as `expect`; for a snapshot or `verify`, arm one \
                 marker with `trace`",
            )?;
        }
        Ok(rules)
    }

    /// Parses one rule. Returns `None` if a `when` on the rule or one of its markers excludes it.
    fn parse<T: HitRule>(
        node: &Node<'_>,
        rules: &Markers,
        alone: Option<Span>,
        wrap: fn(T) -> Body,
    ) -> Parsed<Option<Self>> {
        let table = node.table(&[&T::keys()[..], &["alone", "xfail", "when"]].concat())?;
        let unset_before = node.scope.unset.borrow().len();
        let body = T::parse(&table, rules)?;
        let rule = Self {
            markers: body.markers(),
            body: wrap(body),
            alone: if table.get("alone").is_some() { table.switch("alone")? } else { alone },
            xfail: Xfail::parse(&table, &Code::OF_RULE)?,
        };
        if When::parse(&table, "rule")?.holds {
            let mut flavors = rule.markers.value.iter().map(|&id| &rules[id].when);
            let Some(lacking) = flavors.find(|when| !when.holds) else { return Ok(Some(rule)) };
            node.scope.left_out.borrow_mut().push(("rule", lacking.text.clone()));
        }
        node.scope.unset.borrow_mut().truncate(unset_before);
        Ok(None)
    }

    pub(super) fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        self.body.common().conditions()
    }

    pub(crate) fn subjects(&self) -> Vec<(MarkerId, Subject)> {
        let tested = self.conditions().into_iter().map(|(id, condition)| (id, condition.subject));
        tested.chain(self.body.common().shared().into_iter().flat_map(|it| it.subjects())).collect()
    }
}
