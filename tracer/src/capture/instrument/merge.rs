//! Puts calls in time order with the events of whatever runs the command.

use super::decode::Decoder;
use super::mode::Instrument;
use crate::capture::shm::collect::Collector;
use crate::error::Result;
use crate::event::{Context, Event, KindId, Quality, Sink, Stream, What};
use crate::units::Nanos;

/// The sink of another source. Before it passes an event on, it emits the calls that are older.
pub(super) struct Merge<'a> {
    mode: Instrument,
    collector: Collector,
    decoder: Decoder,
    stream: Stream<'a>,
    /// Our id for each of the source's kinds.
    kinds: Vec<KindId>,
    advanced: Nanos,
    hit: Event,
}

impl<'a> Merge<'a> {
    pub(super) fn new(mode: Instrument, collector: Collector, mut stream: Stream<'a>) -> Self {
        let decoder = Decoder::new(mode, &mut stream);
        let hit = Event::new(Nanos(0), 0, 0, What::Exit);
        Self { mode, collector, decoder, stream, kinds: Vec::new(), advanced: Nanos(0), hit }
    }

    /// Emits the last calls. `source` is what the other source returned.
    pub(super) fn finish(mut self, source: &Context) -> Result<Context> {
        self.collector.stop();
        self.emit_calls(Nanos(u64::MAX))?;
        self.define(source);
        self.adopt(source.quality());
        Ok(self.stream.finish())
    }

    fn emit_calls(&mut self, until: Nanos) -> Result<()> {
        while !self.decoder.emit_until(until, &mut self.stream)? {
            let Some(batch) = self.collector.next() else { break };
            self.decoder.load(batch);
        }
        Ok(())
    }

    fn define(&mut self, source: &Context) {
        let new = &source.kinds()[self.kinds.len()..];
        self.kinds.extend(new.iter().map(|kind| self.stream.define(kind.clone())));
    }

    /// Copies the gaps and notes of the source. Its losses have already come as events.
    fn adopt(&mut self, source: &Quality) {
        let quality = self.stream.quality();
        quality.backend = Some(match &source.backend {
            Some(backend) => format!("{} and {backend}", self.mode),
            None => self.mode.to_string(),
        });
        quality.distorted = source.distorted;
        quality.status = source.status;
        quality.stopped = source.stopped;
        for gap in source.gaps.iter() {
            quality.gap(gap);
        }
        for note in source.notes.iter() {
            quality.note(note);
        }
    }
}

impl Sink for Merge<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.emit_calls(event.time)?;
        let Some(kind) = event.kind() else { return self.stream.emit(event) };
        self.define(cx);
        let hit = &mut self.hit;
        hit.time = event.time;
        hit.pid = event.pid;
        hit.tid = event.tid;
        hit.cpu = event.cpu;
        hit.what = What::Hit(self.kinds[kind.index()]);
        hit.args.copy_from(&event.args);
        hit.stack.clone_from(&event.stack);
        hit.stack_cut = event.stack_cut;
        self.stream.emit(hit)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.decoder.emits_task_events = cx.quality().backend.is_none();
        self.define(cx);
        self.adopt(cx.quality());
        self.stream.ready()
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        /// The least time between two calls of `Sink::advance`, which may flush its output.
        const PACE: Nanos = Nanos(20_000_000);
        self.emit_calls(time)?;
        if time.since(self.advanced) < PACE {
            return Ok(());
        }
        self.advanced = time;
        self.adopt(cx.quality());
        self.stream.advance(time)
    }
}
