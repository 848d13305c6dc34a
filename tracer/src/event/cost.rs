//! What a hit costs the traced program, as measured just before a live run.

use std::collections::BTreeMap;

use crate::units::Nanos;

/// The types of probe that may differ in cost. Do not renumber them: recordings store the numbers.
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
    /// The return of a function with an [`Self::EmulatedEntry`]. A return probe also traps at the
    /// entry, so its cost includes the first instruction unless the entry is probed too.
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
    /// The median time between hits in an otherwise empty loop. A span's duration includes this
    /// cost once for its start and once for each hit inside it, but not for its end.
    pub(crate) time: Nanos,
    /// Whether the hit stops its thread. If so, `What::Stop` events already include `time`.
    pub(crate) is_stop: bool,
}

/// The overhead of tracing, measured for one back end on one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Costs {
    /// The cost of a hit, keyed by the probe type and by whether the hit captures a stack.
    pub(crate) hits: BTreeMap<(ProbeType, bool), HitCost>,
    /// The total cost of a short stop. It is 0 if the back end never stops threads.
    pub(crate) stop: Nanos,
    /// The part of a stop that the tracer cannot time: the kernel's wake-up of the tracer at the
    /// start, and its wake-up of the thread at the end.
    pub(crate) wakeups: Nanos,
}

impl Costs {
    pub(crate) fn hit(&self, probe: ProbeType, has_stack: bool) -> Option<HitCost> {
        self.hits.get(&(probe, has_stack)).copied()
    }
}
