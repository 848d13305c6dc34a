//! Implements `--from` and `--to`, which keep only the hits within a time range.

use std::ops::Range;

use super::values;
use crate::error::{Error, Result};
use crate::event::{Context, Event, Sink, What};
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Moment {
    /// A time measured from the first hit.
    Offset(Nanos),
    /// An absolute time, on the same clock as the events' timestamps.
    Timestamp(Nanos),
}

/// Parses an offset, which has a unit, or a timestamp, written `SECONDS.FRACTION` as in reports.
pub(super) fn moment(text: &str) -> Result<Moment> {
    let is_timestamp =
        text.contains('.') && text.bytes().all(|it| it == b'.' || it.is_ascii_digit());
    let moment = if is_timestamp {
        values::nanos(&format!("{text}s")).map(Moment::Timestamp)
    } else {
        values::nanos(text).map(Moment::Offset)
    };
    moment.map_err(|error| {
        error.with_remedy(
            "write the time since the first hit, such as 1.5s, or a timestamp as reports print \
             it, such as 2214.968853220",
        )
    })
}

/// A sink that drops hits outside a time range. Earlier forks and mappings are still passed on.
pub(super) struct Clipped<'a> {
    from: Option<Moment>,
    to: Option<Moment>,
    /// The range as timestamps. `None` until the first hit, since offsets count from that hit.
    range: Option<Range<Nanos>>,
    any_inside: bool,
    is_past_end: bool,
    sink: &'a mut dyn Sink,
}

impl<'a> Clipped<'a> {
    pub(super) fn new(
        from: Option<Moment>,
        to: Option<Moment>,
        sink: &'a mut dyn Sink,
    ) -> Result<Self> {
        match from.zip(to) {
            Some((Moment::Offset(from), Moment::Offset(to)))
            | Some((Moment::Timestamp(from), Moment::Timestamp(to)))
                if from >= to =>
            {
                Err(Error::new("--from is not before --to"))
            }
            _ => Ok(Self { from, to, range: None, any_inside: false, is_past_end: false, sink }),
        }
    }

    /// Stores the range in `cx`, and adds a note if no hit was in it. Call it after the last event.
    pub(super) fn finish(self, cx: &mut Context) {
        if self.range.is_some() && !self.any_inside {
            cx.quality.note(
                "no hit lies between --from and --to; a time with a unit counts from the first \
                 hit, and one without is a timestamp",
            );
        }
        cx.time_range = self.range;
    }

    fn resolve(&self, first_hit: Nanos) -> Range<Nanos> {
        let time = |moment: Moment| match moment {
            Moment::Offset(offset) => first_hit.plus(offset),
            Moment::Timestamp(time) => time,
        };
        self.from.map_or(Nanos(0), time)..self.to.map_or(Nanos(u64::MAX), time)
    }
}

impl Sink for Clipped<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if self.range.is_none() && event.kind().is_some() {
            self.range = Some(self.resolve(event.time));
        }
        let Some(Range { start, end }) = self.range else { return self.sink.event(cx, event) };
        if event.time >= end {
            return self.advance(cx, end);
        }
        match event.what {
            What::Hit(_) | What::Signal { .. } | What::Killed(_) if event.time < start => Ok(()),
            _ => {
                self.any_inside |= event.kind().is_some();
                self.sink.event(cx, event)
            }
        }
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.sink.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        if self.is_past_end {
            return Ok(());
        }
        let end = self.range.as_ref().map_or(Nanos(u64::MAX), |range| range.end);
        self.is_past_end = time >= end;
        self.sink.advance(cx, time.min(end))
    }
}
