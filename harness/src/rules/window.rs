//! `from` and `until`: only the hits between two others are judged.

use crate::contract::{Markers, Parsed, Pattern, Table};
use crate::facts::{Facts, Hit};
use crate::report::{Blocker, Check, Code, Finding};

#[derive(Debug)]
pub(crate) struct Window {
    from: Option<Pattern>,
    until: Option<Pattern>,
}

impl Window {
    pub(crate) fn parse(scenario: &Table<'_>, rules: &Markers) -> Parsed<Self> {
        let end = |key: &str| scenario.read(key, |node| Pattern::parse(node, rules));
        Ok(Self { from: end("from")?, until: end("until")? })
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = &Pattern> {
        self.from.iter().chain(&self.until)
    }

    /// Leaves in `facts` only the hits after the first that fits `from`, and before the next that
    /// fits `until`. Gives a check for each of the two.
    pub(crate) fn apply(&self, facts: &mut Facts<'_>) -> Vec<Check> {
        let mut checks = Vec::new();
        for (end, is_start) in [(&self.from, true), (&self.until, false)] {
            let Some(end) = end else { continue };
            let verb = if is_start { "opens" } else { "closes" };
            let name = format!("the window {verb} at {}", end.describe(facts.rules));
            let blocker = facts.blocker(&[end.marker.value]);
            let found = first(end, verb, facts);
            if let (Ok(hit), None) = (&found, &blocker) {
                facts.boundaries.push(*hit);
                if is_start {
                    facts.split_off_startup(|_| false);
                    facts.retain(|other| other.number > hit.number);
                } else {
                    facts.retain(|other| other.number < hit.number);
                    facts.is_cut_short = false;
                }
                checks.push(Check::new(name, None));
                continue;
            }
            if blocker.is_some() {
                checks.push(Check::new(name, None).blocked(blocker));
                facts.give_up(Blocker::Doubt("the window was not found".to_owned()));
                break;
            }
            let finding = found.err().map(|finding| *finding);
            let never_came = finding.as_ref().is_some_and(|it| it.code == Code::NoWindow);
            if facts.is_cut_short && never_came && !is_start {
                break;
            }
            let why = "the window was not found".to_owned();
            let is_doubt = finding.as_ref().is_some_and(|it| it.code == Code::Ambiguous);
            facts.give_up(if is_doubt { Blocker::Doubt(why) } else { Blocker::Failure(why) });
            checks.push(Check::new(name, finding));
            break;
        }
        checks
    }
}

fn first<'a>(end: &Pattern, verb: &str, facts: &Facts<'a>) -> Result<Hit<'a>, Box<Finding>> {
    if let Some(finding) = facts.ambiguity(end.each_condition().map(|(id, it)| (id, it.subject))) {
        return Err(Box::new(finding.at(&end.marker.span)));
    }
    let hits = &facts.hits[end.marker.value];
    let answer = |hit: &Hit<'_>| end.matches(hit.marker, hit.event);
    let found = hits.iter().find(|hit| answer(hit) != Some(false));
    if let Some(&hit) = found.filter(|hit| answer(hit).is_some()) {
        return Ok(hit);
    }
    let finding = facts.unreadable("an argument in `where`", found.copied().as_slice());
    let finding = finding.unwrap_or_else(|| {
        let message = format!("the window never {verb}: no hit of {}", end.describe(facts.rules));
        let finding = Finding::new(Code::NoWindow, message)
            .help("`from` must come after a server is ready, and `until` after `from`");
        facts.with_hits(finding, hits)
    });
    Err(Box::new(finding.at(&end.marker.span)))
}
