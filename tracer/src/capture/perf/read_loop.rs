//! Moves events from perf's pipe to the stream, until the target has finished.
//!
//! perf drains the kernel's buffers only when they fill or it is woken, so we ping it regularly. It
//! always drains them between answering one ping and the next. So once a ping is answered, every
//! event older than the previous ping is in the pipe.

use std::time::{Duration, Instant};

use super::hits::Hits;
use super::process::{Perf, TICK};
use crate::capture::remote::Remote;
use crate::capture::target::Target;
use crate::error::Result;
use crate::event::Stream;
use crate::read::perfdata::{Decoder, Emitter};
use crate::sys::time_namespace::ClockOffset;
use crate::units::Nanos;

/// How long to sleep while events are flowing. It is short so that the pipe does not fill.
const BUSY_WAIT: Duration = Duration::from_millis(2);
/// How long we keep pinging perf, every [`BUSY_WAIT`], after a flush request. It is longer than the
/// decoder's sorting delay, so that the decoder releases the events that it holds back.
const HURRY: Duration = Duration::from_millis(30);
/// The most bytes to read from perf between two checks of the target's state.
const MAX_READ: usize = 1 << 20;

/// Forwards perf's events to `stream`, starting with `early`, the output that perf wrote while
/// arming. `is_done` is told whether the target has ended, and returns true to stop perf. If perf
/// fails, the inner error holds perf's message.
#[allow(clippy::too_many_arguments)]
pub(super) fn run<'a>(
    mut perf: Perf,
    mut early: &[u8],
    hits: Hits<'a>,
    capacity: u64,
    target: &mut Target,
    is_done: &mut dyn FnMut(bool) -> bool,
    remote: Option<&Remote>,
    stream: &mut Stream<'_>,
) -> Result<(Hits<'a>, Result<(), String>)> {
    let mut decoder = Decoder::live(hits, capacity, ClockOffset::read()?);
    while decoder.feed(&mut early, stream)? > 0 {}
    let followed = follow(&mut perf, &mut decoder, target, is_done, remote, stream);
    target.disarmed();
    followed?;
    // Finish decoding before waiting for perf, which is slow to exit while its events close.
    let (_, emitter) = decoder.finish(stream)?;
    Ok((emitter.finish(stream), perf.finish()?))
}

/// Decodes perf's output until it ends, pinging perf so that events arrive promptly.
fn follow(
    perf: &mut Perf,
    decoder: &mut Decoder<Emitter<Hits<'_>>>,
    target: &mut Target,
    is_done: &mut dyn FnMut(bool) -> bool,
    remote: Option<&Remote>,
    stream: &mut Stream<'_>,
) -> Result<()> {
    let mut ping_before = Nanos(0);
    let mut last_ping = Nanos(0);
    let mut answered = true;
    // `(time, count)`: once we have read `count` more bytes, we have every event before `time`.
    let mut promise: Option<(Nanos, usize)> = None;
    let mut stopping = false;
    let mut told = Instant::now();
    let mut order = Vec::new();
    let mut hurry_until = Instant::now();
    loop {
        // Treat every request as a flush, since this back end supports no other request.
        while remote.is_some_and(|remote| remote.receive(&mut order).is_some()) {
            hurry_until = Instant::now() + HURRY;
        }
        let pace = if Instant::now() < hurry_until { BUSY_WAIT } else { TICK };
        let is_over = target.is_over()?;
        if !stopping && is_done(is_over) {
            stopping = true;
            perf.stop();
        }
        let just_answered = perf.has_answered() && !stopping;
        let (pending, ended) = perf.pending()?;
        if just_answered {
            answered = true;
            promise = promise.or(Some((ping_before, pending)));
        }
        let mut read = 0;
        while read < pending.min(MAX_READ) {
            read += decoder.feed(&mut perf.output, stream)?.max(1);
        }
        if ended && read >= pending {
            return Ok(());
        }
        promise = promise.map(|(time, left)| (time, left.saturating_sub(read)));
        if let Some((time, _)) = promise.take_if(|(_, left)| *left == 0) {
            // Report possible loss now, because a live test judges events before the run ends.
            if remote.is_some() && decoder.may_have_lost(time) {
                stream.quality().gap("a buffer of perf's was full, so hits may have been lost");
            }
            decoder.advance(time, stream)?;
            told = Instant::now();
        } else if told.elapsed() > TICK * 4 {
            // A busy perf answers no pings, so advance to the latest event seen instead.
            stream.advance(decoder.outlet().latest())?;
            told = Instant::now();
        }
        if !stopping && answered && Nanos::now().since(last_ping) >= pace.into() {
            ping_before = last_ping;
            last_ping = Nanos::now();
            answered = false;
            perf.send("ping");
        }
        if read >= pending {
            let time = if read > 0 { BUSY_WAIT } else { pace };
            let also = remote.map(Remote::fd).or(target.fd());
            perf.wait(time, if stopping { None } else { also })?;
        }
    }
}
