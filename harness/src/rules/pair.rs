//! `[[scenario.pair]]`: pairs starts with ends, then checks their counts, arguments and times.

use sdt_tracer::internal::{AtExec, Lifetimes, Owner, Scope, count};
use sdt_tracer::{Key, Pairer};

use super::{duration, latency};
use crate::contract::{At, Bounds, HitRule, Pair, Shared, Where};
use crate::facts::{Facts, Hit, Paired, brief, in_order};
use crate::marker_id::MarkerId;
use crate::report::{Aspect, Blocker, Check, Code, Finding};

pub(super) fn check(rule: &Pair, facts: &Facts<'_>) -> Vec<Check> {
    let markers = rule.markers().value;
    let starts = facts.names(&rule.starts.value, " or ");
    let ends = facts.names(&rule.ends.value, " or ");
    let title = format!("{starts} => {ends}{}", rule.filter.text);
    // If any hit is missing, starts could pair with the wrong ends, so do not pair at all.
    let blocker = facts.blocker(&markers);
    let pairing = if blocker.is_none() { pair(rule, facts) } else { Pairing::default() };
    let findings = blocker.is_none().then(|| balance(rule, &pairing, [&starts, &ends], facts));
    let paired = Check::new(format!("{title}: paired"), findings.into_iter().flatten());
    let mut checks = vec![paired.about(Aspect::Paired, &markers)];
    let pairs = &pairing.pairs;
    let none_to_judge = (pairs.is_empty() && !rule.count.value.contains(0))
        .then(|| Blocker::Failure(format!("{title} never paired")));
    let blocker = blocker.or(none_to_judge);
    let mut add = |name: String, markers: &[MarkerId], judge: &dyn Fn() -> Vec<Finding>| {
        let check = Check::new(
            format!("{title}: {name}"),
            blocker.is_none().then(judge).unwrap_or_default(),
        );
        checks.push(check.about(Aspect::Values, markers).blocked(blocker.clone()));
    };
    for arg in &rule.same {
        add(format!("same {}", arg.name.value), &markers, &|| same(arg, pairs, facts));
    }
    if let Some(timed) = &rule.duration
        && !facts.is_cut_short
    {
        let name = format!("{} is the span", timed.arg.name.value);
        add(name, &rule.ends.value, &|| duration::check(timed, pairs, facts));
    }
    for limit in &rule.limits {
        add(limit.describe(), &[], &|| Vec::from_iter(latency::check(limit, &title, pairs, facts)));
    }
    checks
}

#[derive(Default)]
struct Pairing<'a> {
    pairs: Vec<Paired<'a>>,
    lone_starts: Vec<Hit<'a>>,
    lone_ends: Vec<Hit<'a>>,
    keyless: Vec<Hit<'a>>,
    /// The hits for which `where` could not be evaluated, because an argument was unreadable.
    undecided: Vec<Hit<'a>>,
}

impl<'a> Pairing<'a> {
    /// Drops the hits up to and including hit `number`, and the pairs that they start.
    fn retain_after(&mut self, number: usize) {
        self.pairs.retain(|pair| pair.start.number > number);
        for hits in
            [&mut self.lone_starts, &mut self.lone_ends, &mut self.keyless, &mut self.undecided]
        {
            hits.retain(|hit| hit.number > number);
        }
    }

    /// Applies the `where` conditions that test only the start or only the end. This runs after
    /// pairing, since dropping one side first would leave the other unpaired.
    fn retain_matching(&mut self, filter: &Where) {
        let mut is_kept = |hit: &Hit<'a>| {
            let answer = filter.partial_hold(hit.marker, hit.event);
            if answer.is_none() {
                self.undecided.push(*hit);
            }
            answer == Some(true)
        };
        self.pairs.retain(|pair| is_kept(&pair.start) && is_kept(&pair.end));
        self.lone_starts.retain(&mut is_kept);
        self.lone_ends.retain(&mut is_kept);
    }
}

fn pair<'a>(rule: &Pair, facts: &Facts<'a>) -> Pairing<'a> {
    // The hits are all in memory already, so the pairer needs no limit on open starts.
    let mut pairer = Pairer::with_limit(usize::MAX);
    let mut out = Pairing::default();
    let scope = Scope::of_key(|name| rule.key.iter().any(|part| part.name.value == name));
    let mut lifetimes = Lifetimes::new(scope, AtExec::Survive);
    let mut task_events = facts.task_events.iter().peekable();
    let markers = rule.markers().value;
    // Pair the start-up hits too, and drop them afterwards. Otherwise, a span that is open when the
    // server becomes ready would leave an unpaired end.
    let startup = in_order(&facts.startup, &markers);
    for hit in startup.iter().copied().chain(facts.hits_of(&markers)) {
        while let Some(task) = task_events.next_if(|task| task.after < hit.number) {
            lifetimes.event(task.event, |cutoff, _| {
                let owner = |start: &Hit<'_>| Owner::of(start.event);
                cutoff.apply(&mut pairer, owner, |_, start, _| out.lone_starts.push(start.data));
            });
        }
        let is_wanted = rule.filter.common_hold(hit.marker, hit.event);
        match hit.key(&rule.key) {
            _ if is_wanted.is_none() => out.undecided.push(hit),
            _ if is_wanted == Some(false) => {}
            None => out.keyless.push(hit),
            Some(key) if rule.starts.value.contains(&hit.marker) => {
                pairer.start(&key, hit.event.time, hit, |_, start, _| {
                    out.lone_starts.push(start.data)
                });
            }
            Some(key) => match pairer.end(&key) {
                Some(start) => out.pairs.push(Paired { start: start.data, end: hit }),
                None => out.lone_ends.push(hit),
            },
        }
    }
    pairer.finish(|_, start, _| out.lone_starts.push(start.data));
    out.retain_after(startup.last().map_or(0, |hit| hit.number));
    out.retain_matching(&rule.filter);
    out
}

fn balance(
    rule: &Pair,
    pairing: &Pairing<'_>,
    [starts, ends]: [&str; 2],
    facts: &Facts<'_>,
) -> Vec<Finding> {
    let undecided = facts.unreadable("an argument in `where`", &pairing.undecided);
    if let Some(finding) = facts.unreadable("the key", &pairing.keyless).or(undecided) {
        return vec![finding.at(&rule.starts.span)];
    }
    let key: Vec<&str> = rule.key.iter().map(|part| &*part.name.value).collect();
    let is_broken = |wanted: Bounds<u64>, seen: u64| {
        if facts.is_cut_short {
            wanted.max.is_some_and(|max| seen > max)
        } else {
            !wanted.contains(seen)
        }
    };
    let lone = |code: Code, wanted: &At<Bounds<u64>>, hits: &[Hit<'_>], what: String| {
        let seen = hits.len() as u64;
        is_broken(wanted.value, seen).then(|| {
            let finding = Finding::new(code, format!("{} of {what}", count(seen, "hit")))
                .at(&wanted.span)
                .compare(format!("{} unpaired", wanted.value), format!("{seen} unpaired"))
                .help(format!(
                    "an end closes the newest open start with the same key, [{}]",
                    key.join(", ")
                ));
            facts.with_hits(finding, hits)
        })
    };
    let mut findings = Vec::new();
    // If the program gave up early, an unpaired start is no error: its end might have come later.
    if !facts.is_cut_short {
        let what = format!("{starts} had no {ends}");
        findings.extend(lone(
            Code::UnpairedStart,
            &rule.unpaired_starts,
            &pairing.lone_starts,
            what,
        ));
    }
    let what = format!("{ends} had no {starts}");
    findings.extend(lone(Code::UnpairedEnd, &rule.unpaired_ends, &pairing.lone_ends, what));
    let pairs = pairing.pairs.len() as u64;
    if findings.is_empty() && is_broken(rule.count.value, pairs) {
        let message = format!("{starts} and {ends} made {}", count(pairs, "pair"));
        let finding = Finding::new(Code::WrongCount, message).at(&rule.count.span);
        findings.push(finding.compare(rule.count.value, pairs));
    }
    findings
}

fn same(arg: &Shared, pairs: &[Paired<'_>], facts: &Facts<'_>) -> Vec<Finding> {
    let mut unreadable = Vec::new();
    let mut wrong = Vec::new();
    for pair in pairs {
        let value = |hit: Hit<'_>| -> Option<Key> { hit.key(std::slice::from_ref(arg)) };
        match (value(pair.start), value(pair.end)) {
            (None, _) => unreadable.push(pair.start),
            (_, None) => unreadable.push(pair.end),
            (start, end) if start != end => wrong.extend([pair.start, pair.end]),
            _ => {}
        }
    }
    let name = &arg.name.value;
    let differs = wrong.first_chunk().map(|[start, end]| {
        let of = count(pairs.len() as u64, "pair");
        let message =
            format!("`{name}` differs between start and end in {} of {of}", wrong.len() / 2);
        let finding = Finding::new(Code::NotSame, message);
        facts.with_hits(finding.compare(brief(start.value(arg)), brief(end.value(arg))), &wrong)
    });
    let unreadable = facts.unreadable(&format!("`{name}`"), &unreadable);
    differs.into_iter().chain(unreadable).map(|finding| finding.at(&arg.name.span)).collect()
}
