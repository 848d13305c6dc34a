//! What a hit costs the traced program, as measured just before a live run.

use std::collections::BTreeMap;

use crate::units::Nanos;

/// The types of probe that may differ in cost. Recordings store these numbers, so they never
/// change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProbeType {
    Marker = 1,
    /// A marker with a 10-byte nop, which newer kernels reach by a call instead of a trap.
    LongMarker = 2,
    /// The entry of a function whose first instruction a uprobe has to single-step.
    Entry = 3,
    /// The entry of a function whose first instruction the kernel emulates at a uprobe.
    EmulatedEntry = 4,
    Return = 5,
    /// The return of a function that has an [`Self::EmulatedEntry`]. A return probe traps at the
    /// entry too, so the first instruction matters if the entry has no probe of its own.
    EmulatedReturn = 6,
    /// A kernel tracepoint, such as the entry or exit of a system call.
    Tracepoint = 7,
}

impl ProbeType {
    pub(crate) const ALL: [Self; 7] = [
        Self::Marker,
        Self::LongMarker,
        Self::Entry,
        Self::EmulatedEntry,
        Self::Return,
        Self::EmulatedReturn,
        Self::Tracepoint,
    ];

    pub(crate) fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&it| it as u64 == number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HitCost {
    /// The median time from a hit to the next, in a loop that does nothing else. A span holds
    /// this cost for its start and for each hit inside, but not for its end.
    pub(crate) time: Nanos,
    /// Whether the hit stops its thread. If so, `What::Stop` events already include `time`.
    pub(crate) is_stop: bool,
}

/// The costs under one back end, on one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Costs {
    /// The cost of a hit, keyed by the probe type and by whether the hit captures a stack.
    pub(crate) hits: BTreeMap<(ProbeType, bool), HitCost>,
    /// The whole cost of a short stop. It is 0 under a back end that stops nothing.
    pub(crate) stop: Nanos,
    /// The part of a stop that the tracer cannot time: the kernel wakes the tracer before it, and
    /// the thread after it.
    pub(crate) wakeups: Nanos,
}

impl Costs {
    pub(crate) fn hit(&self, probe: ProbeType, has_stack: bool) -> Option<HitCost> {
        self.hits.get(&(probe, has_stack)).copied()
    }
}
