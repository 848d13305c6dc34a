//! The common steps for checking an `expect`, `pair` or `order` rule.

use super::{expect, order, pair, xfail};
use crate::contract::{Body, Rule};
use crate::facts::Facts;
use crate::report::{Aspect, Check};

/// Checks one rule. It always returns at least one `Check`.
pub(crate) fn check(rule: &Rule, facts: &Facts<'_>) -> Vec<Check> {
    if let Some(finding) = facts.ambiguity(rule.subjects()) {
        let name = format!("the rule for {}", facts.names(&rule.markers.value, ", "));
        let check = Check::new(name, [finding.at(&rule.markers.span)]);
        return vec![check.about(Aspect::Values, &rule.markers.value)];
    }
    let mut checks = match &rule.body {
        Body::Expect(body) => expect::check(body, facts),
        Body::Pair(body) => pair::check(body, facts),
        Body::Order(body) => order::check(body, facts),
    };
    for &marker in &rule.markers.value {
        if let Some(known) = &facts.rules[marker].xfail
            && facts.rows[marker].is_known_gone
        {
            xfail::blame_gone_marker(&mut checks, &known.value.reason);
        }
    }
    let blocker = facts.blocker(&rule.markers.value);
    let checks = checks.into_iter().map(|check| check.blocked(blocker.clone())).collect();
    facts.unless_doubted(&rule.markers, checks)
}
