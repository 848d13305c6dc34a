//! Turns the exits of functions into the hits of `ret:` probes.
//!
//! An exit does not say which function returned: tail calls share a `ret`, and a call may have
//! begun before we attached. So entries and exits are paired here, in the one place that sees them
//! all in order. Trampolines report them as records, and the agent as [`Step`]s.
//!
//! Among probes that read the return value in the same way, only the first reads it: the *reader*.
//! An exit carries one hit per reader, and each waiting probe gets a copy of its reader's hit.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::capture::open_calls::{Frame, OpenCalls, Overlap, Unwound};
use crate::error::Result;
use crate::event::{Args, Event, Field, Kind, KindId, Stream, Type, Value, What};
use crate::units::Nanos;

/// A `ret:` probe that is waiting for its function to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::capture) struct Waiter {
    pub(in crate::capture) kind: KindId,
    pub(in crate::capture) reader: KindId,
    /// Whether the probe's function can reach itself again through direct tail calls.
    pub(in crate::capture) is_in_cycle: bool,
}

impl Waiter {
    const IS_IN_CYCLE: u64 = 1 << 63;

    pub(super) fn word(self) -> u64 {
        let flag = if self.is_in_cycle { Self::IS_IN_CYCLE } else { 0 };
        flag | u64::from(self.reader.0) << 32 | u64::from(self.kind.0)
    }

    /// Reads what [`Self::word`] made. `kind` translates the agent's kind ids to ours.
    #[inline]
    pub(super) fn read(word: u64, kind: impl Fn(u32) -> Option<KindId>) -> Option<Self> {
        Some(Self {
            kind: kind(word as u32)?,
            reader: kind(((word & !Self::IS_IN_CYCLE) >> 32) as u32)?,
            is_in_cycle: word & Self::IS_IN_CYCLE != 0,
        })
    }
}

/// A step in a function call, which the agent saw at a trap. The agent sends it as an internal hit
/// of [`Step::kind`], and that hit never reaches a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::capture) enum Step {
    Enter(Frame, Waiter),
    /// A function exit, and the number of hits that follow: one per way to read the return value.
    Exit(Frame, usize),
    /// An exception or `longjmp` skips the calls whose return slots are in this range.
    Abandon {
        lowest: u64,
        highest: u64,
    },
    /// The call with this return slot faulted at its first instruction.
    FaultAtEntry(u64),
}

impl Step {
    /// This name has no colon, so it cannot clash with a marker, function or tracepoint.
    const NAME: &str = "step of a call";

    pub(in crate::capture) fn kind() -> Kind {
        let field = |at| Field::new(Field::default_name(at), Type::Unsigned(8));
        Kind::new(Self::NAME, (0..4).map(field).collect())
    }

    pub(super) fn is_kind(kind: &Kind) -> bool {
        kind.name == Self::NAME
    }

    pub(in crate::capture) fn write(self, args: &mut Args) {
        let words: [u64; 4] = match self {
            Self::Enter(Frame { slot, returns_to }, waiter) => [0, slot, returns_to, waiter.word()],
            Self::Exit(Frame { slot, returns_to }, readers) => {
                [1, slot, returns_to, readers as u64]
            }
            Self::Abandon { lowest, highest } => [2, lowest, highest, 0],
            Self::FaultAtEntry(slot) => [3, slot, 0, 0],
        };
        for word in words {
            args.push(Value::Unsigned(word));
        }
    }

    /// Reads what [`Self::write`] wrote. `kind` translates the agent's kind ids to ours.
    pub(super) fn read(args: &Args, kind: impl Fn(u32) -> Option<KindId>) -> Option<Self> {
        let word = |at: usize| args.bits(at);
        let frame = Frame { slot: word(1)?, returns_to: word(2)? };
        Some(match word(0)? {
            0 => Self::Enter(frame, Waiter::read(word(3)?, kind)?),
            1 => Self::Exit(frame, word(3)? as usize),
            2 => Self::Abandon { lowest: word(1)?, highest: word(2)? },
            _ => Self::FaultAtEntry(frame.slot),
        })
    }
}

#[derive(Default)]
pub(super) struct Matcher {
    /// The open calls of each process. A vfork child gets its own copy, since the child and the
    /// parent each return from the calls that were open at the vfork.
    processes: IndexMap<u32, OpenCalls<Waiter>, RandomState>,
    /// The index in `processes` from the last look-up, cached as the next pid is usually the same.
    latest: usize,
    /// The frame of the latest exit that the agent reported, and how many hits belong to that exit.
    /// It is kept until all those hits have arrived in `results`.
    exit: Option<(Frame, usize)>,
    results: Vec<Event>,
}

impl Matcher {
    #[inline]
    fn calls_of(&mut self, pid: u32) -> &mut OpenCalls<Waiter> {
        if self.processes.get_index(self.latest).is_none_or(|(&known, _)| known != pid) {
            self.switch_to(pid);
        }
        &mut self.processes[self.latest]
    }

    #[inline(never)]
    fn switch_to(&mut self, pid: u32) {
        let entry = self.processes.entry(pid);
        self.latest = entry.index();
        entry.or_default();
    }

    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        [pid, tid]: [u32; 2],
        time: Nanos,
        frame: Frame,
        waiter: Waiter,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        match self.calls_of(pid).enter(tid, frame, waiter, time) {
            None => Ok(()),
            Some(overlap) => report_overlap(overlap, waiter, pid, time, stream),
        }
    }

    /// Emits a hit for each `ret:` probe that waits for `frame` to return. The hit is copied from
    /// `results`, which has one hit for each distinct way of reading the return value.
    #[inline(always)]
    pub(super) fn exit(
        &mut self,
        frame: Frame,
        results: &mut [Event],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let Some(&Event { pid, tid, .. }) = results.first() else { return Ok(()) };
        let mut outcome = Ok(());
        let is_out_of_order =
            self.calls_of(pid).leave(tid, frame, |Waiter { kind, reader, .. }| {
                // If `results` has no hit of kind `reader`, this exit was reached by an indirect tail
                // call. The agent will report another exit for the call, at its return address.
                let Some(hit) = results.iter_mut().find(|it| it.kind() == Some(reader)) else {
                    return false;
                };
                set_kind(hit, kind);
                outcome = stream.emit(hit);
                set_kind(hit, reader);
                outcome.is_ok()
            });
        if is_out_of_order {
            stream.quality().note_interleaving();
        }
        outcome
    }

    pub(super) fn step(
        &mut self,
        step: Step,
        event: &Event,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let Event { pid, tid, time, .. } = *event;
        match step {
            Step::Enter(frame, waiter) => self.enter([pid, tid], time, frame, waiter, stream)?,
            Step::Exit(frame, readers) => self.exit = Some((frame, readers)),
            Step::Abandon { lowest, highest } => {
                let calls = self.calls_of(pid).abandon(tid, lowest..=highest);
                emit_unwound(&calls, pid, time, stream)?;
            }
            Step::FaultAtEntry(slot) => self.calls_of(pid).fault_at_entry(slot),
        }
        Ok(())
    }

    /// Passes on an event from the agent, unless it is a hit that belongs to a function exit.
    pub(super) fn event(&mut self, event: &Event, stream: &mut Stream<'_>) -> Result<()> {
        match (&event.what, self.exit) {
            (What::Hit(_), Some((frame, readers))) => {
                self.results.push(event.clone());
                if self.results.len() < readers {
                    return Ok(());
                }
                self.exit = None;
                let mut results = std::mem::take(&mut self.results);
                return self.exit(frame, &mut results, stream);
            }
            (&What::Fork { parent_pid, parent_tid }, _) if parent_pid != event.pid => {
                let parent = self.processes.get(&parent_pid);
                let calls = parent.map(|calls| calls.inherited(parent_tid, event.tid));
                self.processes.insert(event.pid, calls.unwrap_or_default());
            }
            (What::Exec(_), _) => drop(self.processes.swap_remove(&event.pid)),
            (What::Exit, _) => self.end_thread(event.pid, event.tid),
            _ => {}
        }
        stream.emit(event)
    }

    fn end_thread(&mut self, pid: u32, tid: u32) {
        let Some(calls) = self.processes.get_mut(&pid) else { return };
        calls.abandon(tid, 0..=u64::MAX);
        if calls.is_empty() {
            self.processes.swap_remove(&pid);
        }
    }
}

/// Makes `event` a hit of `kind`. Assigning to `what` is slower, as that first drops the old value.
#[inline]
pub(super) fn set_kind(event: &mut Event, kind: KindId) {
    match &mut event.what {
        What::Hit(own) => *own = kind,
        other => *other = What::Hit(kind),
    }
}

#[cold]
fn report_overlap(
    overlap: Overlap<Waiter>,
    waiter: Waiter,
    pid: u32,
    time: Nanos,
    stream: &mut Stream<'_>,
) -> Result<()> {
    if let Some(gap) = overlap.gap(&stream.context().kind(waiter.kind).name, waiter.is_in_cycle) {
        stream.quality().gap(gap);
    }
    let Overlap::Replaced(calls) = overlap else { return Ok(()) };
    emit_unwound(&calls, pid, time, stream)
}

fn emit_unwound(
    calls: &[Unwound<Waiter>],
    pid: u32,
    time: Nanos,
    stream: &mut Stream<'_>,
) -> Result<()> {
    for call in calls {
        let what = call.what(&stream.context().kind(call.probe.kind).name);
        stream.emit(&Event::new(time, pid, call.tid, what))?;
    }
    Ok(())
}
