//! Checks `[[scenario.expect]]` rules: how often a marker fired, and with what values.

use sdt_tracer::internal::count;

use crate::contract::{At, Condition, Expect};
use crate::facts::{Facts, Hit, brief};
use crate::report::{Aspect, Blocker, Check, Code, Finding};

pub(super) fn check(rule: &Expect, facts: &Facts<'_>) -> Vec<Check> {
    let markers = [rule.marker.value];
    let mut subject = facts.name(rule.marker.value).to_owned();
    if !rule.filter.is_empty() {
        subject += &format!(" where {}", Condition::describe(&rule.filter));
    }
    let with = |answer: Option<bool>| -> Vec<Hit<'_>> {
        facts.hits_of(&markers).filter(|hit| meets(hit, &rule.filter) == answer).collect()
    };
    let hits = with(Some(true));
    let blocker = facts.blocker(&markers);
    let undecided = facts.unreadable("an argument in `where`", &with(None));
    // If hits may be missing, the only sure failure is a count above the maximum.
    let saw_all = blocker.is_none() && undecided.is_none() && !facts.is_cut_short;
    let mut findings = Vec::from_iter(undecided.map(|finding| finding.at(&rule.marker.span)));
    let wanted = rule.count.value;
    let seen = hits.len() as u64;
    if wanted.max.is_some_and(|max| seen > max) || (saw_all && !wanted.contains(seen)) {
        let (finding, shown) = match seen {
            0 => (
                Finding::new(Code::NeverFired, format!("{subject} never fired")),
                &with(Some(false)),
            ),
            _ => {
                let message = format!("{subject} fired {}", count(seen, "time"));
                (Finding::new(Code::WrongCount, message), &hits)
            }
        };
        findings.push(facts.with_hits(finding.at(&rule.count.span).compare(wanted, seen), shown));
    }
    let fired = Check::new(format!("{subject}: hits are {wanted}"), findings);
    let mut checks = vec![fired.about(Aspect::Fired, &markers)];
    if !rule.filter.is_empty() {
        checks[0].cells.push((markers[0], Aspect::Values));
    }
    let none_to_judge = (seen == 0 && !wanted.contains(0))
        .then(|| Blocker::Failure(format!("{subject} never fired")));
    for condition in &rule.every {
        let check = Check::new(format!("{subject}: {condition}"), every(condition, &hits, facts));
        let why = blocker.clone().or(none_to_judge.clone());
        checks.push(check.about(Aspect::Values, &markers).blocked(why));
    }
    if let Some(conditions) = &rule.some {
        let finding = if saw_all { some(conditions, &subject, &hits, facts) } else { None };
        let name = format!("{subject}: in some hit, {}", Condition::describe(&conditions.value));
        checks.push(Check::new(name, finding).about(Aspect::Values, &markers));
    }
    checks
}

fn meets(hit: &Hit<'_>, conditions: &[Condition]) -> Option<bool> {
    Condition::all_hold(conditions, hit.event)
}

fn every(condition: &Condition, hits: &[Hit<'_>], facts: &Facts<'_>) -> Vec<Finding> {
    let with = |answer: Option<bool>| -> Vec<Hit<'_>> {
        hits.iter().copied().filter(|hit| condition.holds(hit.event) == answer).collect()
    };
    let wrong = with(Some(false));
    let name = &condition.name;
    let mismatch = wrong.first().map(|first| {
        let marker = facts.name(first.marker);
        let of = count(hits.len() as u64, "hit");
        let message = format!("`{name}` of {marker} is wrong in {} of {of}", wrong.len());
        let actual = format!("{name} is {}", brief(condition.subject.of(first.event)));
        facts.with_hits(Finding::new(Code::WrongValue, message).compare(condition, actual), &wrong)
    });
    let unreadable = facts.unreadable(&format!("`{name}`"), &with(None));
    mismatch.into_iter().chain(unreadable).map(|finding| finding.at(&condition.span)).collect()
}

fn some(
    conditions: &At<Vec<Condition>>,
    subject: &str,
    hits: &[Hit<'_>],
    facts: &Facts<'_>,
) -> Option<Finding> {
    hits.iter().all(|hit| meets(hit, &conditions.value) != Some(true)).then(|| {
        let finding =
            Finding::new(Code::NoSuchHit, format!("no hit of {subject} has these values"))
                .at(&conditions.span)
                .compare(
                    Condition::describe(&conditions.value),
                    count(hits.len() as u64, "other hit"),
                );
        facts.with_hits(finding, hits)
    })
}
