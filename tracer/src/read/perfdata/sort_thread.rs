//! Reads and sorts perf.data on a second thread, as this takes about half of the total time.

use std::io::Read;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{mem, panic, thread};

use super::catalog::Catalog;
use super::decoder::Decoder;
use super::emitter::Outlet;
use super::loss::Loss;
use crate::error::{Error, Result};
use crate::event::{Context, Event, Quality, Stream};
use crate::read::order::Stretch;

const BATCH: usize = 256 << 10;
/// The channel's capacity. It must keep the main thread busy while the sorter reads a perf round.
const BATCHES_AHEAD: usize = 64;

struct BatchSender {
    batch: Vec<Stretch>,
    size: usize,
    full: SyncSender<Vec<Stretch>>,
}

impl BatchSender {
    fn send(&mut self) -> Result<()> {
        self.size = 0;
        let sent = self.full.send(mem::take(&mut self.batch));
        sent.map_err(|_| Error::new("the events are no longer wanted"))
    }
}

impl Outlet for BatchSender {
    fn take(&mut self, _: &Catalog, records: Stretch, _: &mut Stream<'_>) -> Result<()> {
        self.size += records.size();
        self.batch.push(records);
        if self.size < BATCH { Ok(()) } else { self.send() }
    }
}

fn sort(
    catalog: Catalog,
    skip: u64,
    bytes: &mut dyn Read,
    sender: BatchSender,
) -> Result<(Quality, Loss)> {
    let mut nowhere = |_: &Context, _: &Event| Ok(());
    let mut stream = Stream::new(&mut nowhere);
    let mut decoder = Decoder::new(catalog, sender, skip);
    while decoder.feed(bytes, &mut stream)? > 0 {}
    let (_, mut sender, loss) = decoder.drain(&mut stream)?;
    sender.send()?;
    Ok((stream.quality().clone(), loss))
}

/// Skips `skip` bytes, sorts the records on a new thread, and passes them to `outlet`. Reading from
/// `bytes` must never block, because we wait for that thread to end even after an error.
pub(super) fn run(
    catalog: &Catalog,
    skip: u64,
    bytes: &mut (dyn Read + Send),
    outlet: &mut impl Outlet,
    stream: &mut Stream<'_>,
) -> Result<()> {
    let (full, batches) = sync_channel(BATCHES_AHEAD);
    let sender = BatchSender { batch: Vec::new(), size: 0, full };
    let (found, loss) = thread::scope(|scope| {
        let sorter = || sort(catalog.clone(), skip, bytes, sender);
        let sorter = thread::Builder::new().spawn_scoped(scope, sorter)?;
        for records in batches.into_iter().flatten() {
            outlet.take(catalog, records, stream)?;
        }
        sorter.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })?;
    stream.quality().copy_remarks(&found);
    loss.settle(stream.quality());
    Ok(())
}
