//! A rule of a scenario, with the keys that every kind of rule takes.

use super::markers::{Markers, Subject};
use super::matcher::Condition;
use super::node::{Node, Parsed, Table};
use super::span::{At, Span};
use super::when::When;
use super::xfail::Xfail;
use crate::code::Code;
use crate::facts::Facts;
use crate::marker_id::MarkerId;
use crate::report::Check;
use crate::rules::{Expect, HitRule, Order, Pair, xfail};

#[derive(Debug)]
pub(crate) struct Rule {
    body: Box<dyn HitRule>,
    pub(crate) markers: At<Vec<MarkerId>>,
    /// Where it, or its scenario, asks that it hold with only its own markers armed.
    pub(crate) alone: Option<Span>,
    pub(crate) xfail: Option<At<Xfail>>,
}

type ParseRule = fn(&Node<'_>, &Markers, Option<Span>) -> Parsed<Option<Rule>>;

/// Each kind of rule, under its key in a scenario.
pub(super) const KINDS: [(&str, ParseRule); 3] = [
    ("expect", Rule::parse::<Expect>),
    ("pair", Rule::parse::<Pair>),
    ("order", Rule::parse::<Order>),
];

impl Rule {
    /// The rules of a scenario that apply to this flavour of the build.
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
                "it applies to `expect`, `pair` and `order`; for a snapshot or `verify`, arm one \
                 marker with `trace`",
            )?;
        }
        Ok(rules)
    }

    /// `alone` is the scenario's. Gives `None` for a rule of another flavour.
    fn parse<T: HitRule + 'static>(
        node: &Node<'_>,
        rules: &Markers,
        alone: Option<Span>,
    ) -> Parsed<Option<Self>> {
        let table = node.table(&[&T::keys()[..], &["alone", "xfail", "when"]].concat())?;
        let unset_before = node.scope.unset.borrow().len();
        let body = T::parse(&table, rules)?;
        let rule = Self {
            markers: body.markers(),
            body: Box::new(body),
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

    /// Checks it against the hits of one run.
    pub(crate) fn check(&self, facts: &Facts<'_>) -> Vec<Check> {
        if let Some(finding) = facts.ambiguity(self.subjects()) {
            let name = format!("the rule for {}", facts.names(&self.markers.value, ", "));
            let check = Check::new(name, [finding.at(&self.markers.span)]);
            return vec![check.about(crate::report::Aspect::Values, &self.markers.value)];
        }
        let mut checks = self.body.check(facts);
        for &marker in &self.markers.value {
            if let Some(known) = &facts.rules[marker].xfail
                && facts.rows[marker].is_known_gone
            {
                xfail::blame_gone_marker(&mut checks, &known.value.reason);
            }
        }
        facts.unless_doubted(&self.markers, checks)
    }

    pub(super) fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        self.body.conditions()
    }

    /// Each value of a hit that it looks at.
    pub(super) fn subjects(&self) -> Vec<(MarkerId, Subject)> {
        let tested = self.conditions().into_iter().map(|(id, condition)| (id, condition.subject));
        tested.chain(self.body.shared().into_iter().flat_map(|it| it.subjects())).collect()
    }
}
