//! `[[scenario.expect]]`: how often a marker fired, and with what values.

use sdt_tracer::internal::count;

use super::hit_rule::HitRule;
use crate::contract::{At, Bounds, Condition, Markers, Node, Parsed, Shared, Table};
use crate::facts::{Facts, Hit, brief};
use crate::marker_id::MarkerId;
use crate::report::{Aspect, Blocker, Check, Code, Finding};

#[derive(Debug)]
pub(crate) struct Expect {
    marker: At<MarkerId>,
    /// Only hits that meet these are looked at.
    filter: Vec<Condition>,
    count: At<Bounds<u64>>,
    every: Vec<Condition>,
    some: Option<At<Vec<Condition>>>,
}

impl HitRule for Expect {
    fn keys() -> Vec<&'static str> {
        vec!["marker", "count", "args", "some", "where"]
    }

    fn parse(table: &Table<'_>, rules: &Markers) -> Parsed<Self> {
        let named = table.need("marker")?;
        let marker = named.at(rules.find(named)?);
        let conditions = |node: &Node<'_>| Condition::parse_all(node, &rules[marker.value]);
        let rule = Self {
            filter: table.read("where", conditions)?.unwrap_or_default(),
            count: table.read_or("count", Bounds::count, Bounds::at_least(1), &marker.span)?,
            every: table.read("args", conditions)?.unwrap_or_default(),
            some: table.read("some", |node| Ok(node.at(conditions(node)?)))?,
            marker,
        };
        let count = rule.count.value;
        if count.max == Some(0) {
            let help = "to forbid only the hits with these values, write `where`";
            table.refuse_idle(&["args", "some"], "`count` is 0", help)?;
        }
        if count.contains(0) && count.max.is_none() && rule.every.is_empty() && rule.some.is_none()
        {
            table.refuse_idle(&["count"], "it allows any number", "give `max`, or `args`")?;
        }
        Ok(rule)
    }

    fn markers(&self) -> At<Vec<MarkerId>> {
        self.marker.map(|&id| vec![id])
    }

    fn conditions(&self) -> Vec<(MarkerId, &Condition)> {
        let some = self.some.iter().flat_map(|conditions| &conditions.value);
        let all = self.filter.iter().chain(&self.every).chain(some);
        all.map(|condition| (self.marker.value, condition)).collect()
    }

    fn shared(&self) -> Vec<&Shared> {
        Vec::new()
    }

    fn check(&self, facts: &Facts<'_>) -> Vec<Check> {
        let markers = [self.marker.value];
        let mut subject = facts.name(self.marker.value).to_owned();
        if !self.filter.is_empty() {
            subject += &format!(" where {}", Condition::describe(&self.filter));
        }
        let with = |answer: Option<bool>| -> Vec<Hit<'_>> {
            facts.hits_of(&markers).filter(|hit| meets(hit, &self.filter) == answer).collect()
        };
        let hits = with(Some(true));
        let blocker = facts.blocker(&markers);
        let undecided = facts.unreadable("an argument in `where`", &with(None));
        // With hits missing, only a count above the maximum can still be judged.
        let saw_all = blocker.is_none() && undecided.is_none() && !facts.is_cut_short;
        let mut findings = Vec::from_iter(undecided.map(|finding| finding.at(&self.marker.span)));
        let wanted = self.count.value;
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
            findings
                .push(facts.with_hits(finding.at(&self.count.span).compare(wanted, seen), shown));
        }
        let fired = Check::new(format!("{subject}: hits are {wanted}"), findings);
        let mut checks = vec![fired.about(Aspect::Fired, &markers)];
        if !self.filter.is_empty() {
            checks[0].cells.push((markers[0], Aspect::Values));
        }
        let none_to_judge = (seen == 0 && !wanted.contains(0))
            .then(|| Blocker::Failure(format!("{subject} never fired")));
        for condition in &self.every {
            let check =
                Check::new(format!("{subject}: {condition}"), every(condition, &hits, facts));
            let why = blocker.clone().or(none_to_judge.clone());
            checks.push(check.about(Aspect::Values, &markers).blocked(why));
        }
        if let Some(conditions) = &self.some {
            let finding = saw_all.then(|| some(conditions, &subject, &hits, facts)).flatten();
            let name =
                format!("{subject}: in some hit, {}", Condition::describe(&conditions.value));
            checks.push(Check::new(name, finding).about(Aspect::Values, &markers));
        }
        checks.into_iter().map(|check| check.blocked(blocker.clone())).collect()
    }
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
