//! A thread that drains the rings, so that a slow event consumer does not block the program.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use super::arena::Rings;
use super::clock::{Clock, Interval, Timeline};
use super::drain::{Drainer, Part};
use super::spare::SpareBuffers;
use crate::error::{During, Error, Result};

/// The most bytes that may wait to be decoded: 8 large rings, but between 64 MiB and 1 GiB.
fn max_backlog(rings: &Rings) -> usize {
    (8 * rings.sizes.large as usize * size_of::<u64>()).clamp(64 << 20, 1 << 30)
}

/// The records that were written to all the rings during one interval.
pub(crate) struct Batch {
    pub(crate) interval: Interval,
    pub(crate) parts: Vec<Part>,
}

impl Batch {
    fn bytes(&self) -> usize {
        let part = |part: &Part| size_of::<Part>() + size_of_val(&*part.words);
        size_of::<Self>() + self.parts.iter().map(part).sum::<usize>()
    }
}

#[derive(Default)]
struct Control {
    backlog: AtomicUsize,
    stop: AtomicBool,
    /// Whether decoding should wait, because the collector has trouble keeping up with a ring.
    behind: AtomicBool,
    spare: SpareBuffers,
}

pub(crate) struct Collector {
    batches: mpsc::Receiver<Batch>,
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
    /// Keeps the arena mapped: when `thread` exits, the kernel writes to a robust mutex in it.
    _rings: Arc<Rings>,
}

impl Collector {
    pub(crate) fn start(rings: Arc<Rings>, clock: Clock) -> Result<Self> {
        let (sender, batches) = mpsc::channel();
        let control = Arc::<Control>::default();
        let theirs = Arc::clone(&control);
        let keep = Arc::clone(&rings);
        // The collector thread blocks all signals, so it cannot take one that a back end awaits.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = thread::Builder::new().spawn(move || {
            if keep.lock_for_this_thread() {
                collect(&keep, clock, &theirs, &sender);
            }
        });
        mask.thread_set_mask()?;
        let thread = Some(thread.during(|| "cannot start a thread to read the target's buffers")?);
        let mut collector = Self { batches, control, thread, _rings: rings };
        // Wait for the first batch: the clock needs a reference reading before the program starts.
        match collector.next() {
            Some(_) => Ok(collector),
            None => Err(Error::unavailable("this system has no robust mutexes to share")),
        }
    }

    /// Returns the next batch, which may be empty, or `None` once drained after [`Self::stop`].
    pub(crate) fn next(&mut self) -> Option<Batch> {
        // Wait while the collector is behind, so that decoding does not compete for its CPU.
        let is_running = || self.thread.iter().any(|thread| !thread.is_finished());
        while self.control.behind.load(Relaxed) && is_running() {
            thread::sleep(Duration::from_micros(500));
        }
        let batch = self.batches.try_recv().or_else(|_| {
            for thread in self.thread.iter() {
                thread.thread().unpark();
            }
            self.batches.recv()
        });
        batch.ok().inspect(|batch| {
            self.control.backlog.fetch_sub(batch.bytes(), Relaxed);
        })
    }

    /// Takes back a batch that has been read, to reuse its memory.
    pub(crate) fn give_back(&self, batch: Batch) {
        for part in batch.parts {
            self.control.spare.put(part.words);
        }
    }

    /// Asks the thread to make one last pass over the rings, and end.
    pub(crate) fn stop(&self) {
        self.control.stop.store(true, Release);
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.stop();
        // Ignore a panic in the thread: its message was already printed.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn collect(rings: &Rings, clock: Clock, control: &Control, batches: &mpsc::Sender<Batch>) {
    let mut timeline = Timeline::new(clock);
    let mut drainer = Drainer::new(rings, &control.spare);
    loop {
        let is_last = control.stop.load(Acquire);
        let mut is_behind = false;
        if is_last || control.backlog.load(Relaxed) < max_backlog(rings) {
            // Read the clock before the rings' heads, so that no record left in a ring is older
            // than the interval's end.
            let interval = timeline.advance();
            let parts = drainer.drain(interval.end, is_last);
            is_behind = parts.iter().any(|part| part.is_busy);
            let batch = Batch { interval, parts };
            control.backlog.fetch_add(batch.bytes(), Relaxed);
            if batches.send(batch).is_err() || is_last {
                return;
            }
        } else {
            drainer.attach_new_rings();
        }
        // Never pause decoding when the backlog is nearly full, since only decoding can make room.
        let has_room = control.backlog.load(Relaxed) < max_backlog(rings) / 8 * 7;
        control.behind.store(is_behind && has_room, Relaxed);
        thread::park_timeout(Duration::from_micros(if is_behind { 50 } else { 1000 }));
    }
}
