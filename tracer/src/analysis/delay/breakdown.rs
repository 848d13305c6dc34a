//! Totals the time that the slow spans spent in marker pairs, system calls and thread states.
//!
//! A marker pair is a start and its end, such as `X_start` and `X_done`. A pair or system call
//! counts toward a span if it ran during the span, on the thread that started the span.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;

use super::nested::{self, Pairs};
use crate::analysis::states::States;
use crate::event::Event;
use crate::pairing::chain::ChainRole;
use crate::syscall::{Call, End, Number};
use crate::units::Nanos;

/// The categories that a breakdown divides a span's time into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PartKind {
    Marker,
    Syscall,
    State,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) kind: PartKind,
    pub(crate) name: String,
    /// How many times the marker pair or system call ran. `None` for a thread state.
    pub(crate) calls: Option<u64>,
    pub(crate) total: Nanos,
    /// A marker pair's time, minus that of the pairs nested in it. `None` for other kinds.
    pub(crate) self_time: Option<Nanos>,
}

#[derive(Clone, Debug)]
pub(crate) struct Breakdown {
    pub(crate) spans: u64,
    pub(crate) total: Nanos,
    /// Sorted by kind, then by descending time (self time, for markers).
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Activity {
    /// A marker pair, identified by its index in `Collector::names`.
    Pair(usize),
    Syscall(Number),
}

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    calls: u64,
    total: Nanos,
    self_time: Nanos,
}

/// The count and time of each marker pair and system call, summed over one or more spans.
#[derive(Clone, Debug, Default)]
pub(super) struct Activities(HashMap<Activity, Usage>);

impl Activities {
    fn add(&mut self, activity: Activity, usage: Usage) {
        let sum = self.0.entry(activity).or_default();
        sum.calls += usage.calls;
        sum.total = sum.total.plus(usage.total);
        sum.self_time = sum.self_time.plus(usage.self_time);
    }

    fn merge(&mut self, other: &Self) {
        for (&activity, &usage) in &other.0 {
            self.add(activity, usage);
        }
    }
}

/// Identifies an open span by its thread, its start time, and a serial number to break ties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SpanId(u32, Nanos, u64);

#[derive(Default)]
pub(super) struct Collector {
    /// The names of the events given with `-e`. They are not counted as marker pairs.
    steps: HashSet<String>,
    names: IndexSet<String>,
    /// Indexed by `ChainRole::id`: the pair's index in `names`, and whether the event is its start.
    sides: Vec<Option<(usize, bool)>>,
    /// For each pair name, whether we trace its two markers, as `[end, start]`.
    has_sides: Vec<[bool; 2]>,
    pairs: Pairs,
    /// The marker pairs and system calls in each open span. To keep `add` fast when many spans
    /// never end, each is stored only in the newest span that contains it. When a span closes, its
    /// totals are merged into the previous span.
    open: BTreeMap<SpanId, Activities>,
    opened: u64,
    slow_spans: u64,
    slow_total: Nanos,
    slow_states: States,
    slow: Activities,
}

impl Collector {
    pub(super) fn role(&mut self, role: &ChainRole) {
        // Steps are registered first, so `steps` is complete before any `--context` event comes.
        if role.step.is_some() {
            self.steps.insert(role.event.clone());
        }
        let is_step = self.steps.contains(&role.event);
        let side = if is_step { None } else { nested::side_of(&role.binding.label) };
        let side = side.map(|(name, is_start)| {
            let (at, _) = self.names.insert_full(name.to_owned());
            self.has_sides.resize(self.names.len(), [false; 2]);
            self.has_sides[at][usize::from(is_start)] = true;
            (at, is_start)
        });
        self.sides.push(side);
    }

    /// Whether the source has both the start and the end of at least one marker pair.
    pub(super) fn has_pairs(&self) -> bool {
        self.has_sides.contains(&[true; 2])
    }

    pub(super) fn hit(&mut self, role: &ChainRole, hit: &Event) {
        match self.sides[role.id] {
            None => {}
            Some((name, true)) => self.pairs.start(name, hit),
            Some((name, false)) => {
                let Some(pair) = self.pairs.end(name, hit) else { return };
                let usage = Usage { calls: 1, total: pair.total, self_time: pair.self_time };
                self.add(hit.tid, pair.start, Activity::Pair(name), usage);
            }
        }
    }

    pub(super) fn other(&mut self, event: &Event) {
        self.pairs.other(event);
    }

    pub(super) fn syscall(&mut self, call: &Call, end: End) {
        if let Some((entered, total)) = call.entered.zip(call.span(end)) {
            let usage = Usage { calls: 1, total, self_time: total };
            self.add(call.tid, entered, Activity::Syscall(call.number), usage);
        }
    }

    fn add(&mut self, tid: u32, start: Nanos, activity: Activity, usage: Usage) {
        let holders = SpanId(tid, Nanos(0), 0)..=SpanId(tid, start, u64::MAX);
        if let Some((_, newest)) = self.open.range_mut(holders).next_back() {
            newest.add(activity, usage);
        }
    }

    pub(super) fn open(&mut self, start: &Event) -> SpanId {
        self.opened += 1;
        let id = SpanId(start.tid, start.time, self.opened);
        self.open.insert(id, Activities::default());
        id
    }

    /// What the open span `id` has spent its time on so far.
    pub(super) fn inside(&self, id: SpanId) -> Activities {
        let mut all = Activities::default();
        for (_, activities) in self.open.range(id..=SpanId(id.0, Nanos(u64::MAX), u64::MAX)) {
            all.merge(activities);
        }
        all
    }

    pub(super) fn close(&mut self, id: SpanId) {
        let Some(own) = self.open.remove(&id) else { return };
        if let Some((_, before)) = self.open.range_mut(SpanId(id.0, Nanos(0), 0)..id).next_back() {
            before.merge(&own);
        }
    }

    pub(super) fn add_slow(&mut self, span: Nanos, states: Option<States>, inside: &Activities) {
        self.slow_spans += 1;
        self.slow_total = self.slow_total.plus(span);
        self.slow_states.add(states.unwrap_or_default());
        self.slow.merge(inside);
    }

    pub(super) fn finish(&self, has_states: bool) -> Breakdown {
        let mut parts = Vec::new();
        for (activity, usage) in &self.slow.0 {
            let (kind, name) = match *activity {
                Activity::Pair(at) => (PartKind::Marker, self.names[at].clone()),
                Activity::Syscall(number) => (PartKind::Syscall, number.name().into_owned()),
            };
            let self_time = (kind == PartKind::Marker).then_some(usage.self_time);
            let calls = Some(usage.calls);
            parts.push(Part { kind, name, calls, total: usage.total, self_time });
        }
        if has_states {
            let kind = PartKind::State;
            for (name, total) in States::NAMES.into_iter().zip(self.slow_states.times()) {
                parts.push(Part {
                    kind,
                    name: name.to_owned(),
                    calls: None,
                    total,
                    self_time: None,
                });
            }
        }
        parts.sort_by_cached_key(|part| {
            (part.kind, Reverse(part.self_time.unwrap_or(part.total)), part.name.clone())
        });
        Breakdown { spans: self.slow_spans, total: self.slow_total, parts }
    }
}
