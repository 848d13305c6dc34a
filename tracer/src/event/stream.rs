//! [`Stream`], to which sources write events, and [`Sink`], which consumes them.

use super::{Context, Event, Kind, KindId, Provenance, Quality, What};
use crate::error::Result;
use crate::units::Nanos;

/// Consumes a stream of events. A closure that takes `(&Context, &Event)` is a sink too.
///
/// # Protocol
///
/// All calls come from the thread that called [`Capture::run`](crate::Capture::run),
/// [`Capture::attach`](crate::Capture::attach) or [`read`](crate::read), in this order:
///
/// 1. In a live run, [`ready`](Self::ready), once. A command has not started yet, so this is the
///    place to refuse it.
/// 2. [`event`](Self::event) for each event, in time order. Besides hits there are losses, forks,
///    execs, exits and mappings. The [`Event`] is refilled afterwards, so clone it to keep it.
///    A kind is in [`Context::kinds`] before its first hit, but more can be added at any time.
/// 3. In a live run, [`advance`](Self::advance) between events, also while the target is idle.
///
/// There is no call at the end. Instead, `run`, `attach` or `read` returns the final [`Context`].
/// Judge a result by that context's [`Quality`], because earlier ones may lack some gaps.
///
/// An error from any method ends the run and is returned; a launched command is killed. A slow
/// sink makes the target wait under ptrace, and loses events under perf, which are then counted.
pub trait Sink {
    /// Handles the next event. `cx` has already been updated for it.
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()>;

    /// Called once in a live run, when everything is armed and the target is about to run.
    fn ready(&mut self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// Called several times a second in a live run. Every event before `time` has been delivered.
    fn advance(&mut self, _cx: &Context, _time: Nanos) -> Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&Context, &Event) -> Result<()>> Sink for F {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self(cx, event)
    }
}

/// Takes events from a back end or reader, updates the [`Context`], and counts out-of-order hits.
pub(crate) struct Stream<'a> {
    cx: Context,
    sink: &'a mut dyn Sink,
    latest: Nanos,
    late: u64,
    sink_failed: bool,
}

impl<'a> Stream<'a> {
    pub(crate) fn new(sink: &'a mut dyn Sink) -> Self {
        Self { cx: Context::default(), sink, latest: Nanos(0), late: 0, sink_failed: false }
    }

    pub(crate) fn define(&mut self, kind: Kind) -> KindId {
        self.cx.kinds.push(kind);
        KindId(self.cx.kinds.len() as u32 - 1)
    }

    #[inline]
    pub(crate) fn emit(&mut self, event: &Event) -> Result<()> {
        if let What::Hit(_) = event.what {
            self.late += u64::from(event.time < self.latest);
            self.latest = self.latest.max(event.time);
        } else {
            self.cx.apply(event);
        }
        self.sink.event(&self.cx, event).inspect_err(|_| self.sink_failed = true)
    }

    /// Whether the run ended with an error from the sink, rather than from the source.
    pub(crate) fn sink_failed(&self) -> bool {
        self.sink_failed
    }

    pub(crate) fn ready(&mut self) -> Result<()> {
        self.sink.ready(&self.cx)
    }

    pub(crate) fn advance(&mut self, time: Nanos) -> Result<()> {
        self.sink.advance(&self.cx, time)
    }

    pub(crate) fn describe_run(&mut self, provenance: Provenance) {
        self.cx.provenance = Some(provenance);
    }

    pub(crate) fn context(&self) -> &Context {
        &self.cx
    }

    /// Use this to add gaps and notes. To report a number of lost events, emit [`What::Lost`].
    pub(crate) fn quality(&mut self) -> &mut Quality {
        &mut self.cx.quality
    }

    pub(crate) fn finish(mut self) -> Context {
        if self.late > 0 {
            let late = crate::text::count(self.late, "event");
            self.cx.quality.gap(format!("{late} came too far out of time order to be sorted"));
        }
        self.cx
    }
}
