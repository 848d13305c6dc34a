//! Turns time-ordered perf records into events.

use super::bytes::u64_at;
use super::catalog::Catalog;
use super::packed::{GAP, NOT_SAMPLE};
use super::record::Record;
use super::task;
use super::task::MapDetails;
use super::user_stack::UserStack;
use crate::arch::syscall::PERF_REGISTER_MASK;
use crate::error::Result;
use crate::event::{Event, Stream, What};
use crate::read::order::Stretch;
use crate::sys::time_namespace::ClockOffset;
use crate::text;
use crate::units::{Address, Nanos};
use crate::unwind::Unwinder;

pub(crate) trait Outlet {
    fn take(&mut self, catalog: &Catalog, records: Stretch, stream: &mut Stream<'_>) -> Result<()>;
}

/// The parts of a sample that the decoder leaves for a [`Consumer`] to parse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample<'a> {
    /// The index of the sample's event in `Catalog::attrs`.
    pub(crate) attr: usize,
    pub(crate) raw: &'a [u8],
    /// The bytes after the raw data, such as registers.
    pub(crate) rest: &'a [u8],
}

/// Turns samples into hits, and decides which other events, such as forks and mmaps, are emitted.
pub(crate) trait Consumer {
    /// Handles a sample. `event` is already filled in, except for its kind and arguments.
    fn sample(
        &mut self,
        catalog: &Catalog,
        sample: Sample<'_>,
        event: &mut Event,
        stream: &mut Stream<'_>,
    ) -> Result<()>;

    /// Handles an event that is not a sample. `details` is `None` unless the event is an mmap.
    fn other(
        &mut self,
        catalog: &Catalog,
        event: &mut Event,
        details: Option<MapDetails>,
        stream: &mut Stream<'_>,
    ) -> Result<()>;
}

/// An [`Outlet`] that turns records into events, and passes them to a [`Consumer`].
pub(crate) struct Emitter<C> {
    consumer: C,
    event: Event,
    latest: Nanos,
    /// Converts perf's timestamps to our time namespace.
    pub(super) clock: ClockOffset,
    unusable: u64,
    unwinder: Unwinder,
    /// A buffer for [`Sample::rest`], used if the sample's registers are not `PERF_REGISTER_MASK`.
    registers: Vec<u8>,
}

impl<C: Consumer> Outlet for Emitter<C> {
    fn take(&mut self, catalog: &Catalog, records: Stretch, stream: &mut Stream<'_>) -> Result<()> {
        for (time, tag, bytes) in records.records() {
            self.emit(catalog, time, tag, bytes, stream)?;
        }
        Ok(())
    }
}

impl<C: Consumer> Emitter<C> {
    fn emit(
        &mut self,
        catalog: &Catalog,
        time: Nanos,
        tag: u16,
        bytes: &[u8],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let time = self.clock.to_ours(time);
        self.latest = self.latest.max(time);
        self.event.args.clear();
        self.event.stack.clear();
        self.event.stack_cut = false;
        let Some(attr) = catalog.attrs.get(usize::from(tag)) else {
            return self.emit_other(catalog, tag, bytes, stream);
        };
        self.event.time = time;
        let Some((raw, mut rest)) = attr.read_sample(bytes, &mut self.event) else {
            self.unusable += 1;
            return Ok(());
        };
        if !self.event.stack.is_empty() && !attr.has_stack_copy {
            self.unwinder.check(stream, &mut self.event);
        }
        if let Some(mask) = attr.user_registers.filter(|&mask| mask != PERF_REGISTER_MASK) {
            let Some(mut stack) = UserStack::parse(catalog.isa(), mask, attr.has_stack_copy, rest)
            else {
                self.unusable += 1;
                return Ok(());
            };
            if attr.has_stack_copy {
                self.unwind(&mut stack, stream);
            }
            stack.write_syscall_registers(&mut self.registers);
            rest = &self.registers;
        }
        let sample = Sample { attr: tag.into(), raw, rest };
        self.consumer.sample(catalog, sample, &mut self.event, stream)
    }

    pub(crate) fn new(consumer: C) -> Self {
        Self {
            consumer,
            event: Event::new(Nanos(0), 0, 0, What::Exit),
            latest: Nanos(0),
            clock: ClockOffset::default(),
            unusable: 0,
            unwinder: Unwinder::default(),
            registers: Vec::new(),
        }
    }

    pub(crate) fn latest(&self) -> Nanos {
        self.latest
    }

    pub(crate) fn finish(self, stream: &mut Stream<'_>) -> C {
        if self.unusable > 0 {
            stream
                .quality()
                .gap(format!("left out {}", text::count(self.unusable, "damaged record")));
        }
        self.consumer
    }

    fn unwind(&mut self, stack: &mut UserStack<'_>, stream: &mut Stream<'_>) {
        // Drop any user frames from the frame-pointer call chain, or they would appear twice.
        self.event.stack.retain(|&address| crate::symbols::is_kernel(address));
        match stack.frame() {
            Some(frame) if stack.is_64_bit() => {
                self.unwinder.walk(stream, &mut self.event, frame, stack)
            }
            frame => {
                self.event.stack.extend(frame.map(|frame| Address(frame.pc)));
                self.unwinder.give_up(stream, &mut self.event);
            }
        }
    }

    fn emit_other(
        &mut self,
        catalog: &Catalog,
        tag: u16,
        bytes: &[u8],
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let (mut event, details) = if tag == GAP {
            let [count, until] = [0, 8].map(|at| u64_at(bytes, at).unwrap_or(0));
            let what =
                What::Lost { count, until: self.clock.to_ours(Nanos(until)).max(self.latest) };
            (Event::new(self.latest, 0, 0, what), None)
        } else {
            let Some((record, _)) = Record::parse(bytes)? else { return Ok(()) };
            let trailer =
                catalog.attrs.get(usize::from(tag & !NOT_SAMPLE)).map(|attr| attr.trailer);
            let Some((change, trailer)) =
                trailer.and_then(|it| task::parse(record, &it)).zip(trailer)
            else {
                self.unusable += 1;
                return Ok(());
            };
            let event = Event::new(self.latest, change.pid, change.tid, change.what);
            (Event { cpu: trailer.cpu(trailer.of(record.body)), ..event }, change.details)
        };
        self.unwinder.other(&event);
        self.consumer.other(catalog, &mut event, details, stream)
    }
}
