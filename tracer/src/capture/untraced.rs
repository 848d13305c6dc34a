//! Runs a command the way a capture does, but untraced, as a baseline for a traced run.

use std::time::Duration;

use super::target::{Limits, Target};
use crate::error::Result;
use crate::event::{Context, Sink, Stream, add_crash};
use crate::sys::helper::wait_for_any;
use crate::sys::launch::Launch;
use crate::units::Nanos;

/// Runs `launch` untraced for at most `duration`, leaving no descendants. `sink` gets no events.
pub fn run_untraced(launch: Launch, duration: Duration, sink: &mut dyn Sink) -> Result<Context> {
    run(launch, Limits { duration: Some(duration), stop: None }, 20, sink)
}

/// Runs the command untraced, advancing the sink's time at least every `millis` milliseconds.
pub(super) fn run(
    launch: Launch,
    limits: Limits,
    millis: u8,
    sink: &mut dyn Sink,
) -> Result<Context> {
    let mut stream = Stream::new(sink);
    let mut target = Target::launch(launch, limits)?;
    target.release(&mut stream)?;
    while !target.is_over()? {
        stream.advance(Nanos::now())?;
        wait_for_any(target.fd(), millis)?;
    }
    let orphans = std::mem::take(&mut target.crashed_orphans);
    target.finish(stream.quality());
    let mut cx = stream.finish();
    for (pid, signal) in orphans {
        add_crash(&mut cx, signal, Some(pid));
    }
    Ok(cx)
}
