//! The hits and events of one run of a scenario, arranged for the rules that check them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use sdt_tracer::internal::count;
use sdt_tracer::{Event, Key, Nanos, Value};

use crate::contract::{At, Markers, Shared, Subject};
use crate::hit_costs::HitCosts;
use crate::loaded::Loaded;
use crate::marker_id::{ByMarker, MarkerId};
use crate::report::{Blocker, Check, Code, Finding, MarkerRow, Verdict};
use crate::stops::Stops;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit<'a> {
    pub(crate) marker: MarkerId,
    /// Its position among the scenario's hits, from 1.
    pub(crate) number: usize,
    pub(crate) event: &'a Event,
}

/// An event that is not a hit, such as a fork, exec, exit or loss.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskEvent<'a> {
    /// The number of the last hit before this event, or 0 if there was none.
    pub(crate) after: usize,
    pub(crate) event: &'a Event,
}

impl<'a> Hit<'a> {
    pub(crate) fn value(self, shared: &Shared) -> Value<'a> {
        shared.subject(self.marker).of(self.event)
    }

    /// The key made of the hit's values for `parts`. `None` if a value is unreadable or too long.
    pub(crate) fn key(self, parts: &[Shared]) -> Option<Key> {
        let mut key = Key::default();
        let known = |value: Value<'a>| if value.is_null() { Value::Pointer(0) } else { value };
        parts.iter().all(|part| key.push(known(self.value(part)))).then_some(key)
    }
}

/// Everything that the rules need to know about one run of a scenario.
pub(crate) struct Facts<'a> {
    pub(crate) rules: &'a Markers,
    /// What the static checks found out about each marker.
    pub(crate) rows: &'a ByMarker<MarkerRow>,
    /// The hits that rules check, in time order. This excludes a server's start-up hits, and those
    /// outside `from` and `until`.
    pub(crate) hits: ByMarker<Vec<Hit<'a>>>,
    /// A server's hits from before it was ready. Empty if the scenario has a `from`.
    pub(crate) startup: ByMarker<Vec<Hit<'a>>>,
    /// The hits that matched `from` and `until`. Rules ignore them, but they count for coverage.
    pub(crate) boundaries: Vec<Hit<'a>>,
    /// Why none of the hits can be judged. `None` in a normal run.
    pub(crate) unjudged: Option<Blocker>,
    /// Whether the program gave up early, by exiting with the scenario's `skip_exit` status. If so,
    /// rules report a failure only if later hits could not have made the rule hold.
    pub(crate) is_cut_short: bool,
    /// The events other than hits, in time order.
    pub(crate) task_events: Vec<TaskEvent<'a>>,
    pub(crate) loaded: Loaded<'a>,
    pub(crate) complete: bool,
    /// Whether tracing slowed the program so much that the measured times are unreliable.
    pub(crate) distorted: bool,
    pub(crate) uses_ptrace: bool,
    pub(crate) stops: Stops,
    pub(crate) hit_costs: HitCosts<'a>,
    /// Whether the back end can read every value that ptrace can.
    pub(crate) reads_all: bool,
}

impl<'a> Facts<'a> {
    pub(crate) fn hits_of(&self, markers: &[MarkerId]) -> impl Iterator<Item = Hit<'a>> + use<'a> {
        in_order(&self.hits, markers).into_iter()
    }

    pub(crate) fn split_off_startup(&mut self, is_early: impl Fn(&Hit<'a>) -> bool) {
        self.startup = self.hits.map(|_, hits| hits.iter().copied().filter(&is_early).collect());
        self.retain(|hit| !is_early(hit));
    }

    pub(crate) fn all_hits(&self) -> Vec<Hit<'a>> {
        self.hits_of(&Vec::from_iter(self.hits.iter().map(|(id, _)| id))).collect()
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&Hit<'a>) -> bool) {
        self.hits = self.hits.map(|_, hits| hits.iter().copied().filter(&is_kept).collect());
    }

    /// Drops all hits, and records `why` so that no check of hits can pass.
    pub(crate) fn give_up(&mut self, why: Blocker) {
        self.retain(|_| false);
        self.unjudged = Some(why);
    }

    pub(crate) fn name(&self, marker: MarkerId) -> &str {
        &self.rules[marker].name
    }

    pub(crate) fn names(&self, markers: &[MarkerId], between: &str) -> String {
        markers.iter().map(|&marker| self.name(marker)).collect::<Vec<_>>().join(between)
    }

    /// Why no check of these markers can pass, or `None` if they can be judged.
    pub(crate) fn blocker(&self, markers: &[MarkerId]) -> Option<Blocker> {
        let is_unarmed =
            |id: &&MarkerId| !self.rows[**id].is_armable && !self.rows[**id].is_known_gone;
        match markers.iter().find(is_unarmed) {
            Some(&id) => Some(Blocker::Doubt(format!("{} could not be armed", self.name(id)))),
            None if !self.complete => Some(Blocker::Doubt("events are missing".to_owned())),
            None => self.unjudged.clone(),
        }
    }

    /// As [`Self::blocker`], for a check that covers all `traced` markers, such as a snapshot.
    /// Markers that the ELF files lack are ignored, since the static checks report them. The run
    /// need not have loaded every file.
    pub(crate) fn blocker_of_all(&self, traced: &BTreeSet<MarkerId>) -> Option<Blocker> {
        let has_sites = |id: &MarkerId| !self.rows[*id].sites.is_empty();
        let present: Vec<MarkerId> = traced.iter().copied().filter(has_sites).collect();
        let doubts = |has_fired: bool| {
            present.iter().map(move |&id| self.loaded.doubt(&self.rows[id], has_fired))
        };
        let mut doubt = doubts(true).flatten().next();
        // If nothing fired, trust the run only if it loaded at least one of the markers' files.
        if doubt.is_none()
            && self.hits.values().all(Vec::is_empty)
            && doubts(false).all(|it| it.is_some())
        {
            doubt = doubts(false).flatten().last();
        }
        self.blocker(&present).or(doubt.map(Blocker::Doubt))
    }

    /// Makes passing `checks` inconclusive if the run may have missed hits of `markers`, for
    /// example because it never loaded their file.
    pub(crate) fn unless_doubted(
        &self,
        markers: &At<Vec<MarkerId>>,
        mut checks: Vec<Check>,
    ) -> Vec<Check> {
        let doubt = |&id: &MarkerId| self.loaded.doubt(&self.rows[id], !self.hits[id].is_empty());
        let holds = checks.iter().all(|check| check.verdict() < Verdict::Inconclusive);
        if holds && let Some(why) = markers.value.iter().find_map(doubt) {
            let finding =
                Finding::new(Code::Incomplete, format!("this rule proves nothing: {why}"))
                    .at(&markers.span)
                    .help(
                        "make the command run the file under test, and wait for all that it starts",
                    );
            checks[0].findings.push(finding);
            let blocker = Some(Blocker::Doubt(why));
            checks = checks.into_iter().map(|check| check.blocked(blocker.clone())).collect();
        }
        checks
    }

    pub(crate) fn args(
        &self,
        hit: &Hit<'a>,
    ) -> impl Iterator<Item = (Cow<'a, str>, Value<'a>)> + use<'a> {
        let params = &self.rules[hit.marker].params;
        hit.event.args.iter().enumerate().map(move |(at, value)| {
            let name = params.get(at).and_then(|param| param.name.as_deref());
            (name.map_or_else(|| format!("arg{}", at + 1).into(), Cow::from), value)
        })
    }

    /// Formats a hit like `app:done(id = 7)`.
    pub(crate) fn call(&self, hit: &Hit<'_>) -> String {
        let params = &self.rules[hit.marker].params;
        let args = hit.event.args.iter().enumerate().map(|(at, value)| match params.get(at) {
            Some(param) => format!("{} = {}", param.name.as_deref().unwrap_or("_"), brief(value)),
            None => brief(value),
        });
        format!("{}({})", self.name(hit.marker), args.collect::<Vec<_>>().join(", "))
    }

    pub(crate) fn show(&self, hit: &Hit<'_>) -> String {
        format!("hit {}, thread {}: {}", hit.number, hit.event.tid, self.call(hit))
    }

    pub(crate) fn with_hits(&self, finding: Finding, hits: &[Hit<'_>]) -> Finding {
        finding.evidence(hits.iter().map(|hit| self.show(hit)))
    }

    /// Reports that `what`, such as "the key", was unreadable in `hits`, unless `hits` is empty.
    pub(crate) fn unreadable(&self, what: &str, hits: &[Hit<'_>]) -> Option<Finding> {
        let marker = self.name(hits.first()?.marker);
        let hits_text = count(hits.len() as u64, "hit");
        let message = format!("{what} of {marker} could not be read whole in {hits_text}");
        let finding = Finding::new(Code::Unreadable, message);
        Some(self.with_hits(finding.help(self.why_unread(what, &hits[0])), hits))
    }

    fn why_unread(&self, what: &str, hit: &Hit<'_>) -> String {
        let args: Vec<_> = self.args(hit).filter(|(_, value)| is_unread(*value)).collect();
        let named = args.iter().find(|(name, _)| what.trim_matches('`') == name);
        let cause = match named.or(args.first()) {
            Some((_, Value::CutStr(start))) => format!(
                "it was cut after {}, and no string is read past the limit of 4,096",
                count(start.len() as u64, "byte")
            ),
            Some((_, Value::Unreadable(why))) => (*why).to_owned(),
            _ => "it is too long for a key".to_owned(),
        };
        let remedy = if self.reads_all { "" } else { "; `backend = \"ptrace\"` may read more" };
        format!("such a value satisfies no check: {cause}{remedy}")
    }

    /// Returns a finding if we cannot tell where a string among `subjects` ends. That happens when
    /// the next argument may be its length, but in some hit differs from the length up to the NUL.
    pub(crate) fn ambiguity(
        &self,
        subjects: impl IntoIterator<Item = (MarkerId, Subject)>,
    ) -> Option<Finding> {
        subjects.into_iter().find_map(|(marker, subject)| {
            let Subject::Arg(at) = subject else { return None };
            let rule = &self.rules[marker];
            if !rule.may_be_counted(at) {
                return None;
            }
            let differs = |hit: &&Hit<'_>| match hit.event.args.get(at) {
                Value::Str(text) => hit.event.args.get(at + 1).as_int() != Some(text.len() as i128),
                other => !other.is_null(),
            };
            let hits: Vec<Hit<'_>> = self.hits[marker].iter().filter(differs).copied().collect();
            if hits.is_empty() {
                return None;
            }
            let [text, length] =
                [at, at + 1].map(|at| rule.params[at].name.as_deref().unwrap_or("_"));
            let message =
                format!("`{length}` of {} may or may not be the length of `{text}`", rule.name);
            let finding = Finding::new(Code::Ambiguous, message).help(format!(
                "say which in the marker's `args`: \"{text}: str[{length}]\" or \"{text}: str\""
            ));
            Some(self.with_hits(finding, &hits))
        })
    }

    /// As [`Self::ambiguity`], for every argument whose name passes `is_shown`.
    pub(crate) fn any_ambiguity(&self, is_shown: impl Fn(&str) -> bool) -> Option<Finding> {
        self.rules.iter().find_map(|(marker, rule)| {
            let names = rule.params.iter().map(|param| param.name.as_deref().unwrap_or_default());
            let shown = names.enumerate().filter(|(_, name)| is_shown(name));
            self.ambiguity(shown.map(|(at, _)| (marker, Subject::Arg(at))))
        })
    }
}

/// Whether `value` was truncated or unreadable. A null pointer counts as read: its value is null.
pub(crate) fn is_unread(value: Value<'_>) -> bool {
    matches!(value, Value::Unreadable(_) | Value::CutStr(_)) && !value.is_null()
}

pub(crate) fn in_order<'a>(hits: &ByMarker<Vec<Hit<'a>>>, markers: &[MarkerId]) -> Vec<Hit<'a>> {
    let mut hits: Vec<Hit<'a>> =
        markers.iter().flat_map(|&marker| &hits[marker]).copied().collect();
    hits.sort_by_key(|hit| hit.number);
    // Remove duplicates, which arise when a rule lists a marker twice.
    hits.dedup_by_key(|hit| hit.number);
    hits
}

pub(crate) fn brief(value: Value<'_>) -> String {
    const MAX_CHARS: usize = 200;
    let is_null = value.is_null() && value.as_int().is_none();
    let text = if is_null { "null".to_owned() } else { value.to_string() };
    match text.char_indices().nth(MAX_CHARS) {
        Some((at, _)) => format!("{}...", &text[..at]),
        None => text,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Paired<'a> {
    pub(crate) start: Hit<'a>,
    pub(crate) end: Hit<'a>,
}

impl Paired<'_> {
    pub(crate) fn span(&self) -> Nanos {
        self.end.event.time.since(self.start.event.time)
    }
}
