//! `from` and `until`: only the hits between a `from` hit and an `until` hit are judged.

use crate::contract::{Pattern, Window};
use crate::facts::{Facts, Hit};
use crate::report::{Blocker, Check, Code, Finding, Verdict};

/// Keeps in `facts` only the hits after the first match of `from` and before the next match of
/// `until`. Returns a check for each boundary, which says whether it was found.
pub(crate) fn apply(window: &Window, facts: &mut Facts<'_>) -> Vec<Check> {
    let mut checks = Vec::new();
    for (end, is_start) in [(&window.from, true), (&window.until, false)] {
        let Some(end) = end else { continue };
        let verb = if is_start { "opens" } else { "closes" };
        let name = format!("the window {verb} at {}", end.describe(facts.rules));
        let not_found = "the window was not found".to_owned();
        if let blocker @ Some(_) = facts.blocker(&[end.marker.value]) {
            checks.push(Check::new(name, None).blocked(blocker));
            facts.give_up(Blocker::Doubt(not_found));
            break;
        }
        let hit = match first(end, verb, facts) {
            Ok(hit) => hit,
            // The program exited with `skip_exit` before `until` fired. Keep the hits so far.
            Err(finding) if finding.code == Code::NoWindow && facts.is_cut_short && !is_start => {
                break;
            }
            Err(finding) => {
                let has_failed = finding.verdict == Verdict::Failed;
                facts.give_up(if has_failed {
                    Blocker::Failure(not_found)
                } else {
                    Blocker::Doubt(not_found)
                });
                checks.push(Check::new(name, [*finding]));
                break;
            }
        };
        facts.boundaries.push(hit);
        if is_start {
            facts.split_off_startup(|_| false);
            facts.retain(|other| other.number > hit.number);
        } else {
            facts.retain(|other| other.number < hit.number);
            facts.is_cut_short = false;
        }
        checks.push(Check::new(name, None));
    }
    checks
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
