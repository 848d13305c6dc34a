//! What one run of a scenario showed, in the form that rules judge.

use sdt_tracer::internal::count;
use sdt_tracer::{Event, Key, Nanos, Value};

use crate::contract::{At, Markers, Shared};
use crate::loaded::Loaded;
use crate::marker_id::{ByMarker, MarkerId};
use crate::report::{Check, Code, Finding, MarkerRow, Verdict};

/// A hit of a marker that the contract lists.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit<'a> {
    pub(crate) marker: MarkerId,
    /// Its position among the scenario's hits, from 1.
    pub(crate) number: usize,
    pub(crate) event: &'a Event,
}

/// A fork, exec or exit, or a loss of events.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskEvent<'a> {
    /// The number of the last hit before it.
    pub(crate) after: usize,
    pub(crate) event: &'a Event,
}

impl<'a> Hit<'a> {
    pub(crate) fn value(self, shared: &Shared) -> Value<'a> {
        shared.subject(self.marker).of(self.event)
    }

    /// `None` if a part of it could not be read.
    pub(crate) fn key(self, parts: &[Shared]) -> Option<Key> {
        let mut key = Key::default();
        parts.iter().all(|part| key.push(self.value(part))).then_some(key)
    }
}

/// What one run of a scenario showed.
pub(crate) struct Facts<'a> {
    pub(crate) rules: &'a Markers,
    /// What the static checks found out about each marker.
    pub(crate) rows: &'a ByMarker<MarkerRow>,
    /// In time order.
    pub(crate) hits: ByMarker<Vec<Hit<'a>>>,
    /// In time order.
    pub(crate) task_events: Vec<TaskEvent<'a>>,
    pub(crate) loaded: Loaded<'a>,
    pub(crate) complete: bool,
    /// Whether the back end slowed the program so much that its times mean little.
    pub(crate) distorted: bool,
}

impl<'a> Facts<'a> {
    /// The hits of any of `markers`, in time order.
    pub(crate) fn hits_of(&self, markers: &[MarkerId]) -> impl Iterator<Item = Hit<'a>> + use<'a> {
        let mut hits: Vec<Hit<'a>> =
            markers.iter().flat_map(|&marker| &self.hits[marker]).copied().collect();
        hits.sort_by_key(|hit| hit.number);
        // An order may list a marker twice.
        hits.dedup_by_key(|hit| hit.number);
        hits.into_iter()
    }

    pub(crate) fn name(&self, marker: MarkerId) -> &str {
        &self.rules[marker].name
    }

    pub(crate) fn names(&self, markers: &[MarkerId], between: &str) -> String {
        markers.iter().map(|&marker| self.name(marker)).collect::<Vec<_>>().join(between)
    }

    /// Why no check of these markers can pass.
    pub(crate) fn blocker(&self, markers: &[MarkerId]) -> Option<String> {
        match markers.iter().find(|&&marker| !self.rows[marker].is_armable) {
            Some(&marker) => Some(format!("{} could not be armed", self.name(marker))),
            None => (!self.complete).then(|| "events are missing".to_owned()),
        }
    }

    /// Keeps a rule from passing on a run that did not trace its `markers` from start to end.
    pub(crate) fn unless_doubted(
        &self,
        markers: &At<Vec<MarkerId>>,
        mut checks: Vec<Check>,
    ) -> Vec<Check> {
        let doubt = |&id: &MarkerId| self.loaded.doubt(&self.rows[id], self.hits[id].len());
        let holds = checks.iter().all(|check| check.verdict() < Verdict::Inconclusive);
        if let Some(why) = markers.value.iter().find_map(doubt).filter(|_| holds) {
            let finding =
                Finding::new(Code::Incomplete, format!("this rule proves nothing: {why}"))
                    .at(&markers.span)
                    .help(
                        "make the command run the file under test, and wait for all that it starts",
                    );
            checks[0].findings.push(finding);
            checks = checks.into_iter().map(|check| check.blocked(Some(why.clone()))).collect();
        }
        checks
    }

    /// `hit 3, thread 50: app:done(id = 7)`.
    pub(crate) fn show(&self, hit: &Hit<'_>) -> String {
        let params = self.rules[hit.marker].params();
        let args = hit.event.args.iter().enumerate().map(|(at, value)| match params.get(at) {
            Some(param) => format!("{} = {}", param.name, brief(value)),
            None => brief(value),
        });
        let args = args.collect::<Vec<_>>().join(", ");
        format!("hit {}, thread {}: {}({args})", hit.number, hit.event.tid, self.name(hit.marker))
    }

    pub(crate) fn with_hits(&self, finding: Finding, hits: &[Hit<'_>]) -> Finding {
        finding.evidence(hits.iter().map(|hit| self.show(hit)))
    }

    /// The finding for hits whose `what` was not read whole, if there are any.
    pub(crate) fn unreadable(&self, what: &str, hits: &[Hit<'_>]) -> Option<Finding> {
        let marker = self.name(hits.first()?.marker);
        let hits_text = count(hits.len() as u64, "hit");
        let message = format!("{what} of {marker} could not be read whole in {hits_text}");
        let finding = Finding::new(Code::Unreadable, message).help(
            "such a value satisfies no check; if perf cannot reach the operand, give the \
             scenario `backend = \"ptrace\"`",
        );
        Some(self.with_hits(finding, hits))
    }
}

/// A value, or as much of a long one as fits a line.
pub(crate) fn brief(value: Value<'_>) -> String {
    const MAX_CHARS: usize = 200;
    let text = value.to_string();
    match text.char_indices().nth(MAX_CHARS) {
        Some((at, _)) => format!("{}...", &text[..at]),
        None => text,
    }
}

/// A start and its end.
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
