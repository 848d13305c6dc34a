//! Decodes perf's output into records in time order, for both files and live runs.

use std::io::Read;
use std::time::Duration;

use nix::time::ClockId;

use super::attr::Attr;
use super::bytes::u64_at;
use super::catalog::Catalog;
use super::compressed::Inflater;
use super::emitter::{Consumer, Emitter, Outlet};
use super::limits::{PIPE_HEADER, damaged};
use super::loss::Loss;
use super::packed::{GAP, NOT_SAMPLE, Origin};
use super::record::{self, Record, Records};
use super::task;
use crate::error::Result;
use crate::event::{Stream, Topic};
use crate::read::order::Order;
use crate::sys::time_namespace::ClockOffset;
use crate::text;
use crate::units::Nanos;

/// The memory limit for records awaiting the sort, when samples hold no stack copies.
const SORT_WINDOW: u32 = 64 << 20;
/// The sort's memory limit when samples hold stack copies. 64 MiB would fit only 2,000 samples.
const SORT_WINDOW_WITH_STACKS: usize = 1 << 30;
/// Records are passed on once the sort's backlog has doubled, or has grown by this many bytes.
const MIN_RELEASE: usize = 256 << 10;
/// How much longer to hold records than perf's rounds require. The kernel timestamps a record
/// before writing it to the ring buffer, and a virtual CPU may stall in between.
const SLACK: Nanos = Nanos(10_000_000);

/// Buffers records as they arrive, and passes them to `outlet` in time order.
struct Sorter<O> {
    catalog: Catalog,
    outlet: O,
    /// The number of samples whose id matches no known event.
    strays: u64,
    order: Order,
    loss: Loss,
    newest: Nanos,
    /// The value of `newest` at the last PERF_RECORD_FINISHED_ROUND.
    newest_before: Nanos,
    /// The size in bytes of the records that the last release held back because they were too new.
    kept: usize,
}

impl<O: Outlet> Sorter<O> {
    fn take(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        match record.kind {
            record::SAMPLE => self.take_sample(record)?,
            _ => self.take_other(record, stream)?,
        }
        if self.order.is_full() && !self.has_room_for_stacks() {
            self.order.make_room(|records| self.outlet.take(&self.catalog, records, stream))?;
        }
        Ok(())
    }

    fn take_sample(&mut self, record: Record<'_>) -> Result<()> {
        let catalog = &self.catalog;
        let first = catalog.attrs.first().ok_or_else(|| damaged("its list of events"))?;
        let Some(index) = catalog.index(first.sample.id(record.body)) else {
            self.strays += 1;
            return Ok(());
        };
        let words = &catalog.attrs[usize::from(index)].sample;
        let time = words.time(record.body).unwrap_or_else(|| {
            self.order.drops_repeats = false;
            self.newest
        });
        let (pid, tid) = words.task(record.body);
        let origin = Origin { pid, tid, cpu: words.cpu(record.body) };
        self.loss.saw(origin.cpu, time, record.whole.len());
        self.newest = self.newest.max(time);
        match words.after(record.body) {
            Some(rest) => self.order.push(time, index, [origin.pack().as_flattened(), rest]),
            // The sample is too short. Push an empty record, which the emitter counts as damaged.
            None => self.order.push(time, index, []),
        }
        Ok(())
    }

    fn take_other(&mut self, record: Record<'_>, stream: &mut Stream<'_>) -> Result<()> {
        if record.kind == record::FINISHED_ROUND {
            // perf has drained every buffer since the previous round ended. So no future record can
            // be older than the newest one that we had seen when that round ended.
            let horizon = std::mem::replace(&mut self.newest_before, self.newest);
            self.loss.end_round();
            // Let records build up before releasing them, as each release allocates a new block.
            if self.order.size() > self.kept + self.kept.min(MIN_RELEASE) {
                self.release(horizon, stream)?;
            }
            return Ok(());
        }
        if record.kind >= record::ATTR {
            return self.catalog.add_record(record);
        }
        let catalog = &self.catalog;
        let Some(first) = catalog.attrs.first() else { return Ok(()) };
        let index = catalog.index(first.trailer.id(first.trailer.of(record.body))).unwrap_or(0);
        let attr = &catalog.attrs[usize::from(index)];
        let words = attr.trailer.of(record.body);
        let time = attr.trailer.time(words).unwrap_or(self.newest);
        let cpu = attr.trailer.cpu(words);
        // Skip records with time 0: perf synthesized them, so they came through no ring buffer.
        let before =
            if time > Nanos(0) { self.loss.saw(cpu, time, record.whole.len()) } else { None };
        match record.kind {
            record::LOST if self.loss.is_repeat(cpu, attr.trailer.time(words)) => {}
            record::LOST => {
                let count = u64_at(record.body, 8).unwrap_or(0);
                self.loss.add_told(count);
                self.push_gap(count, before.unwrap_or_default().min(time), time);
            }
            record::LOST_SAMPLES => {
                const FILTERED: u16 = 1 << 15;
                if record.misc & FILTERED == 0 {
                    self.loss.add_total(u64_at(record.body, 0).unwrap_or(0), !attr.is_dummy());
                }
            }
            record::THROTTLE => {
                let name = attr.label();
                let text = format!(
                    "the kernel throttled {name}, and dropped an unknown number of its events"
                );
                stream.quality().gap(Topic::Throttled.says(text).listed_as(name));
            }
            _ if task::is_change(record) => {
                self.newest = self.newest.max(time);
                self.order.push(time, index | NOT_SAMPLE, [record.whole]);
            }
            _ => {}
        }
        Ok(())
    }

    fn has_room_for_stacks(&self) -> bool {
        self.order.size() < SORT_WINDOW_WITH_STACKS
            && self.catalog.attrs.iter().any(|attr| attr.has_stack_copy)
    }

    fn push_gap(&mut self, count: u64, start: Nanos, until: Nanos) {
        self.order.push(start, GAP, [&count.to_le_bytes(), &until.0.to_le_bytes()]);
    }

    /// Passes on the records up to `SLACK` or more before `horizon`. Returns the cutoff it used.
    fn release(&mut self, horizon: Nanos, stream: &mut Stream<'_>) -> Result<Nanos> {
        let horizon = self.loss.hold(horizon.since(SLACK));
        self.order.release(horizon, |records| self.outlet.take(&self.catalog, records, stream))?;
        self.kept = self.order.size();
        Ok(horizon)
    }
}

pub(crate) struct Decoder<O> {
    records: Records,
    inflater: Option<Inflater>,
    sorter: Sorter<O>,
}

impl<C: Consumer> Decoder<Emitter<C>> {
    /// Makes a decoder for the output of `perf record -o -`, whose ring buffers hold `capacity`
    /// bytes each. `clock` converts perf's timestamps to our time namespace.
    pub(crate) fn live(consumer: C, capacity: u64, clock: ClockOffset) -> Self {
        let mut decoder = Self::new(Catalog::default(), Emitter::new(consumer), PIPE_HEADER);
        decoder.sorter.outlet.clock = clock;
        decoder.sorter.loss = Loss::new(Some(capacity));
        let tick = ClockId::CLOCK_MONOTONIC.res().map(Duration::from);
        decoder.sorter.order.drops_repeats = tick.is_ok_and(|tick| tick.as_nanos() < 1000);
        decoder
    }

    /// Whether records before `time` may be lost, although the kernel has not yet said so. It
    /// reports a loss only when it writes the next record to the same ring buffer.
    pub(crate) fn may_have_lost(&self, time: Nanos) -> bool {
        self.sorter.loss.is_overdue(self.sorter.outlet.clock.to_host(time))
    }

    /// Emits the events that are ready. Every record older than `time` must have been fed in.
    pub(crate) fn advance(&mut self, time: Nanos, stream: &mut Stream<'_>) -> Result<()> {
        let clock = self.sorter.outlet.clock;
        let reached = self.sorter.release(clock.to_host(time), stream)?;
        stream.advance(clock.to_ours(reached))
    }
}

impl<O: Outlet> Decoder<O> {
    pub(super) fn new(catalog: Catalog, outlet: O, skip: u64) -> Self {
        let sorter = Sorter {
            catalog,
            outlet,
            strays: 0,
            order: Order::new(SORT_WINDOW),
            loss: Loss::default(),
            newest: Nanos(0),
            newest_before: Nanos(0),
            kept: 0,
        };
        Self { records: Records::after(skip), inflater: None, sorter }
    }

    /// Reads `from` once and emits the events that are ready. Returns the bytes read, or 0 at EOF.
    pub(crate) fn feed(&mut self, from: &mut dyn Read, stream: &mut Stream<'_>) -> Result<usize> {
        let count = self.records.fill(from)?;
        while let Some(record) = self.records.next()? {
            match record.kind {
                record::COMPRESSED | record::COMPRESSED2 => self
                    .inflater
                    .get_or_insert_with(Inflater::new)
                    .add(record, &mut |record| self.sorter.take(record, stream))?,
                // Ignore round markers in compressed input: the zstd decoder buffers its output, so
                // records from that round may still be to come.
                record::FINISHED_ROUND if self.inflater.is_some() => {}
                _ => self.sorter.take(record, stream)?,
            }
        }
        Ok(count)
    }

    pub(crate) fn outlet(&self) -> &O {
        &self.sorter.outlet
    }

    pub(crate) fn finish(self, stream: &mut Stream<'_>) -> Result<(Catalog, O)> {
        let (catalog, outlet, loss) = self.drain(stream)?;
        loss.settle(stream.quality());
        Ok((catalog, outlet))
    }

    /// Like [`Self::finish`], but for events that go to a stream other than `stream`. After
    /// emitting them all, the caller must pass the other stream's `Quality` to `Loss::settle`.
    pub(super) fn drain(self, stream: &mut Stream<'_>) -> Result<(Catalog, O, Loss)> {
        let Self { records, inflater, mut sorter } = self;
        let inflated = inflater.map(|it| it.finish(&mut |record| sorter.take(record, stream)));
        if inflated.transpose()? == Some(false) || records.is_cut() {
            stream.quality().gap("the perf data is cut short, in the middle of a record");
        }
        if let Some((count, start)) = sorter.loss.untold() {
            sorter.push_gap(count, start, sorter.newest);
        } else if let Some(start) = sorter.loss.uncounted()
            && !sorter.catalog.attrs.iter().all(Attr::counts_loss)
        {
            sorter.push_gap(0, start, sorter.newest);
        }
        let Sorter { catalog, mut outlet, strays, mut order, loss, .. } = sorter;
        order.release(Nanos(u64::MAX), |records| outlet.take(&catalog, records, stream))?;
        // Say that we dropped duplicates, because `perf script` keeps them and so counts more.
        if order.repeats > 0 && !loss.is_live() {
            let records = text::count(order.repeats, "record");
            stream.quality().note(format!("left out {records} that perf wrote twice"));
        }
        if strays > 0 {
            let records = text::count(strays, "sample");
            stream.quality().gap(format!("left out {records} of no known event"));
        }
        Ok((catalog, outlet, loss))
    }
}
