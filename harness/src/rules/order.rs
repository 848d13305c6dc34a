//! Checks `[[scenario.order]]`: hits with the same key must come in the listed order.

use std::collections::HashMap;

use sdt_tracer::Key;

use crate::contract::{HitRule, Order};
use crate::facts::{Facts, Hit};
use crate::marker_id::MarkerId;
use crate::report::{Check, Code, Finding};

pub(super) fn check(rule: &Order, facts: &Facts<'_>) -> Vec<Check> {
    let listed: Vec<MarkerId> = rule.steps.value.iter().map(|step| step.marker.value).collect();
    let name = format!("in order: {}{}", facts.names(&listed, ", "), rule.filter.text);
    let blocker = facts.blocker(&listed);
    let finding = if blocker.is_none() { fault(rule, facts) } else { None };
    vec![Check::new(name, finding)]
}

const CONTEXT: usize = 4;

/// The hits that the rule applies to, grouped by key. Groups are ordered by their first hit.
fn groups<'a>(rule: &Order, facts: &Facts<'a>) -> Result<Vec<Vec<Hit<'a>>>, Box<Finding>> {
    let mut groups: HashMap<Option<Key>, Vec<Hit<'_>>> = HashMap::new();
    let mut undecided = Vec::new();
    for hit in facts.hits_of(&rule.markers().value) {
        match rule.filter.all_hold(hit.marker, hit.event) {
            Some(true) => groups.entry(hit.key(&rule.key)).or_default().push(hit),
            Some(false) => {}
            None => undecided.push(hit),
        }
    }
    let keyless = groups.get(&None).and_then(|keyless| facts.unreadable("the key", keyless));
    if let Some(finding) = keyless.or(facts.unreadable("an argument in `where`", &undecided)) {
        return Err(Box::new(finding.at(&rule.steps.span)));
    }
    let mut groups: Vec<Vec<Hit<'_>>> = groups.into_values().collect();
    groups.sort_by_key(|hits| hits[0].number);
    if groups.is_empty() {
        groups.push(Vec::new());
    }
    Ok(groups)
}

fn fault(rule: &Order, facts: &Facts<'_>) -> Option<Finding> {
    let steps = &rule.steps.value;
    let groups = match groups(rule, facts) {
        Ok(groups) => groups,
        Err(finding) => return Some(*finding),
    };
    groups.iter().find_map(|hits| {
        let mut undecided: Option<Hit<'_>> = None;
        let found = first_break(steps.len(), rule.exact, hits, |step, hit| {
            let answer = steps[step].matches(hit.marker, hit.event);
            undecided = undecided.or(answer.is_none().then_some(*hit));
            answer == Some(true)
        });
        if let Some(finding) = facts.unreadable("an argument", undecided.as_slice()) {
            return Some(finding.at(&rule.steps.span));
        }
        let (at, step) = found?;
        let due = &steps[step];
        let has_values = steps.iter().any(|step| !step.conditions.is_empty());
        let came = match hits.get(at) {
            None if facts.is_cut_short => return None,
            None => "no further hit".to_owned(),
            Some(hit) if has_values => facts.call(hit),
            Some(hit) => facts.name(hit.marker).to_owned(),
        };
        let wanted = due.describe(facts.rules);
        let finding = Finding::new(Code::WrongOrder, format!("{came} came where {wanted} was due"))
            .at(if has_values { &due.marker.span } else { &rule.steps.span });
        let shown = &hits[at.saturating_sub(CONTEXT)..hits.len().min(at + 1)];
        Some(facts.with_hits(finding.compare(wanted, came), shown))
    })
}

/// Finds the first hit that breaks the order. Returns its index and the step that was expected.
///
/// If `exact`, the hits must be exactly the steps, once or repeated. Otherwise each step must have
/// a hit, and none may come before its turn. Repeats of earlier steps, and hits that match no step,
/// may come at any time.
fn first_break<H>(
    steps: usize,
    exact: bool,
    hits: &[H],
    mut fits: impl FnMut(usize, &H) -> bool,
) -> Option<(usize, usize)> {
    let mut done: usize = 0;
    for (at, hit) in hits.iter().enumerate() {
        if done == steps && !exact {
            return None;
        }
        done %= steps;
        if fits(done, hit) {
            done += 1;
        } else if exact || (0..steps).find(|&step| fits(step, hit)).is_some_and(|it| it > done) {
            return Some((at, done));
        }
    }
    (done < steps).then_some((hits.len(), done))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_accepts_what_its_regular_expression_accepts() {
        for (exact, pattern) in [(true, "^(012)+$"), (false, "^0+1[01]*2[012]*$")] {
            let model = regex_lite::Regex::new(pattern).unwrap();
            for length in 0..=7 {
                for number in 0..3_usize.pow(length) {
                    let hits = (0..length).map(|digit| number / 3_usize.pow(digit) % 3);
                    let text: String = hits.clone().map(|marker| marker.to_string()).collect();
                    let holds =
                        first_break(3, exact, &Vec::from_iter(hits), |step, hit| step == *hit)
                            .is_none();
                    assert_eq!(holds, model.is_match(&text), "{text} against {pattern}");
                }
            }
        }
    }
}
