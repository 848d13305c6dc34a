//! Ends tracing before `ulimit -t` kills the process that reads the events, and its report with it.

use std::cell::Cell;

use crate::error::{Error, Result};
use crate::event::{Context, Event, Sink};
use crate::sys::cpu_limit::CpuLimit;
use crate::units::Nanos;

/// Reading the CPU clock is a system call, so it is not done for every event.
const EVENTS_PER_CHECK: u32 = 1024;

/// A sink that passes events on, and fails once the CPU limit is near. Asking the back end to stop
/// would be too slow: decoding the events that it has buffered could use up the remaining time.
pub(super) struct CpuWatch<'a> {
    sink: &'a mut dyn Sink,
    limit: CpuLimit,
    /// Set when this sink fails because of the limit.
    has_fired: &'a Cell<bool>,
    /// Whether the target has been released. Until then we never fail, as a command has yet to run.
    is_ready: bool,
    events: u32,
}

impl<'a> CpuWatch<'a> {
    pub(super) fn new(sink: &'a mut dyn Sink, limit: CpuLimit, has_fired: &'a Cell<bool>) -> Self {
        Self { sink, limit, has_fired, is_ready: false, events: 0 }
    }

    fn check(&self) -> Result<()> {
        if self.is_ready && self.limit.is_near() {
            self.has_fired.set(true);
            return Err(Error::new(
                "tracing ended early, because it was near its limit on CPU time (ulimit -t)",
            ));
        }
        Ok(())
    }
}

impl Sink for CpuWatch<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.sink.event(cx, event)?;
        self.events = (self.events + 1) % EVENTS_PER_CHECK;
        if self.events == 0 { self.check() } else { Ok(()) }
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.is_ready = true;
        self.sink.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.sink.advance(cx, time)?;
        self.check()
    }
}
