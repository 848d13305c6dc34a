//! Reads and sorts a file on a second thread, which is half the work, while events are consumed.

use std::io::Read;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::{mem, panic, thread};

use super::catalog::Catalog;
use super::decoder::Decoder;
use super::emitter::Outlet;
use crate::error::{Error, Result};
use crate::event::{Context, Event, Quality, Stream};
use crate::units::Nanos;

const BATCH: usize = 256 << 10;
/// Enough batches to keep the consumer busy while the sorter reads a whole round of perf's.
const BATCHES_AHEAD: usize = 64;

/// Records end to end, each with its time, tag and length.
#[derive(Default)]
struct Batch {
    entries: Vec<(Nanos, u16, u16)>,
    bytes: Vec<u8>,
}

struct BatchSender {
    batch: Batch,
    full: SyncSender<Batch>,
    empty: Receiver<Batch>,
}

impl BatchSender {
    fn send(&mut self) -> Result<()> {
        let batch = mem::replace(&mut self.batch, self.empty.try_recv().unwrap_or_default());
        self.full.send(batch).map_err(|_| Error::new("the events are no longer wanted"))
    }
}

impl Outlet for BatchSender {
    #[inline]
    fn take(
        &mut self,
        _: &Catalog,
        time: Nanos,
        tag: u16,
        bytes: &[u8],
        _: &mut Stream<'_>,
    ) -> Result<()> {
        self.batch.entries.push((time, tag, bytes.len() as u16));
        self.batch.bytes.extend_from_slice(bytes);
        if self.batch.bytes.len() < BATCH { Ok(()) } else { self.send() }
    }
}

fn sort(catalog: Catalog, skip: u64, bytes: &mut dyn Read, sender: BatchSender) -> Result<Quality> {
    let mut nowhere = |_: &Context, _: &Event| Ok(());
    let mut stream = Stream::new(&mut nowhere);
    let mut decoder = Decoder::new(catalog, sender, skip);
    while decoder.feed(bytes, &mut stream)? > 0 {}
    decoder.finish(&mut stream)?.1.send()?;
    Ok(stream.quality().clone())
}

/// Gives `outlet` the records that start after `skip` bytes. Reading `bytes` must never block.
pub(super) fn run(
    catalog: &Catalog,
    skip: u64,
    bytes: &mut (dyn Read + Send),
    outlet: &mut impl Outlet,
    stream: &mut Stream<'_>,
) -> Result<()> {
    let (full, batches) = sync_channel(BATCHES_AHEAD);
    let (used, empty) = channel();
    let sender = BatchSender { batch: Batch::default(), full, empty };
    let found = thread::scope(|scope| {
        let sorter = || sort(catalog.clone(), skip, bytes, sender);
        let sorter = thread::Builder::new().spawn_scoped(scope, sorter)?;
        for mut batch in batches {
            let mut rest = &batch.bytes[..];
            for (time, tag, length) in batch.entries.drain(..) {
                let record;
                (record, rest) = rest.split_at(length.into());
                outlet.take(catalog, time, tag, record, stream)?;
            }
            batch.bytes.clear();
            // The sorter may be done already.
            let _ = used.send(batch);
        }
        sorter.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })?;
    for gap in found.gaps {
        stream.quality().gap(gap);
    }
    for note in found.notes {
        stream.quality().note(note);
    }
    stream.quality().discount(found.not_hits);
    Ok(())
}
