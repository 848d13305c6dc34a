//! Merges the records of all rings and the events of a back end into one stream, in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::collect::{Batch, Collector};
use super::drain::Part;
use super::layout::Header;
use crate::error::Result;
use crate::event::{Context, Event, Kind, KindId, Quality, Sink, Stream, What};
use crate::units::Nanos;

/// One record from the ring in `slot`. `words` is the payload that follows the header.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) time: Nanos,
    pub(crate) slot: usize,
    pub(crate) tag: u64,
    pub(crate) words: &'a [u64],
}

/// The id for event kinds that only the decoder sees. They are left out of the merged stream.
pub(crate) const PRIVATE: KindId = KindId(u32::MAX);

/// Turns ring buffer records into events.
pub(crate) trait Decode {
    /// Whether events of this kind are only for the decoder, and must not reach the merged stream.
    fn is_private(&self, _kind: &Kind) -> bool {
        false
    }

    /// Handles an event from the back end. All older ring records have already been decoded.
    fn event(&mut self, event: &Event, stream: &mut Stream<'_>) -> Result<()> {
        stream.emit(event)
    }

    /// Called for each kind that the back end defines, with its id in the merged stream.
    fn define(&mut self, _kind: &Kind, _id: KindId) {}

    /// The back end name to report for the merged stream. `other` names the back end, if one ran.
    fn backend(&mut self, other: Option<&str>) -> Option<String> {
        other.map(str::to_owned)
    }

    fn record(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()>;

    fn end_part(&mut self, time: Nanos, part: &Part, stream: &mut Stream<'_>) -> Result<()>;
}

/// The minimum interval between calls to `Sink::advance`, because each may flush the output.
const PACE: Nanos = Nanos(20_000_000);

/// A sink that merges ring records into a back end's events, in time order.
pub(crate) struct Merge<'a, 'b, D> {
    collector: Collector,
    decoder: D,
    stream: &'a mut Stream<'b>,
    batch: Option<Batch>,
    /// A min-heap that merges the batch's parts by time. Each entry is a part's next record, as
    /// (time, part index, position).
    next: BinaryHeap<Reverse<(Nanos, usize, usize)>>,
    latest: Nanos,
    /// For each event kind id of the back end, the corresponding id in the merged stream.
    kinds: Vec<KindId>,
    advanced: Nanos,
    pace: Nanos,
    hit: Event,
}

impl<'a, 'b, D: Decode> Merge<'a, 'b, D> {
    pub(crate) fn new(collector: Collector, decoder: D, stream: &'a mut Stream<'b>) -> Self {
        Self {
            collector,
            decoder,
            stream,
            batch: None,
            next: BinaryHeap::new(),
            latest: Nanos(0),
            kinds: Vec::new(),
            advanced: Nanos(0),
            pace: PACE,
            hit: Event::new(Nanos(0), 0, 0, What::Exit),
        }
    }

    /// Turns off rate limiting of `advance` calls, for a sink that uses them as barriers.
    pub(crate) fn advance_at_once(&mut self) {
        self.pace = Nanos(0);
    }

    /// Emits the remaining records. `source` is the context that the back end returned.
    pub(crate) fn finish(mut self, source: &Context) -> Result<()> {
        self.collector.stop();
        self.catch_up(source, Nanos(u64::MAX))?;
        self.adopt(source.quality());
        Ok(())
    }

    fn catch_up(&mut self, source: &Context, limit: Nanos) -> Result<()> {
        for kind in &source.kinds()[self.kinds.len()..] {
            let is_private = self.decoder.is_private(kind);
            let id = if is_private { PRIVATE } else { self.stream.define(kind.clone()) };
            self.decoder.define(kind, id);
            self.kinds.push(id);
        }
        while let Some(batch) = self.batch.take().or_else(|| self.next_batch()) {
            self.emit_until(&batch, limit)?;
            if batch.interval.end.time >= limit {
                self.batch = Some(batch);
                break;
            }
            self.collector.give_back(batch);
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Option<Batch> {
        let batch = self.collector.next()?;
        let first = |(at, part): (usize, &Part)| Reverse((time_at(&batch, part, 0), at, 0));
        self.next.extend(batch.parts.iter().enumerate().map(first));
        Some(batch)
    }

    fn emit_until(&mut self, batch: &Batch, limit: Nanos) -> Result<()> {
        while let Some(&Reverse((mut time, at, mut position))) =
            self.next.peek().filter(|next| next.0.0 <= limit)
        {
            self.next.pop();
            // Emit this thread's records until another thread's is due, to save heap operations.
            let until = self.next.peek().map_or(limit, |next| limit.min(next.0.0));
            let part = &batch.parts[at];
            loop {
                self.latest = self.latest.max(time);
                let Some(&first) = part.words.get(position) else {
                    self.decoder.end_part(self.latest, part, self.stream)?;
                    break;
                };
                let end = position + Header(first).words();
                let words = part.words.get(position + 1..end).unwrap_or_default();
                let tag = first % (1 << Header::LENGTH_SHIFT);
                let record = Record { time: self.latest, slot: part.slot, tag, words };
                self.decoder.record(record, self.stream)?;
                position = end;
                time = time_at(batch, part, end);
                if time > until {
                    self.next.push(Reverse((time, at, position)));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Copies the back end's gaps and notes. Losses are not copied, as they arrive as events.
    fn adopt(&mut self, source: &Quality) {
        let quality = self.stream.quality();
        quality.backend = self.decoder.backend(source.backend.as_deref());
        quality.follow(source);
    }
}

/// The time of the record at `position` in `part`, or the batch's end time if there is none.
#[inline]
fn time_at(batch: &Batch, part: &Part, position: usize) -> Nanos {
    let interval = &batch.interval;
    part.words.get(position).map_or(interval.end.time, |&first| interval.time(Header(first)))
}

impl<D: Decode> Sink for Merge<'_, '_, D> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.catch_up(cx, event.time)?;
        let Some(kind) = event.kind() else { return self.decoder.event(event, self.stream) };
        if cx.quality().trapped.len() != self.stream.quality().trapped.len() {
            self.adopt(cx.quality());
        }
        self.hit.clone_from(event);
        self.hit.what = What::Hit(self.kinds[kind.index()]);
        self.decoder.event(&self.hit, self.stream)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.adopt(cx.quality());
        self.catch_up(cx, Nanos(0))?;
        self.stream.ready()
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.catch_up(cx, time)?;
        if time.since(self.advanced) < self.pace {
            return Ok(());
        }
        self.advanced = time;
        self.adopt(cx.quality());
        self.stream.advance(time)
    }
}
