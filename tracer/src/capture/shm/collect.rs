//! A thread that empties the rings, so that the program need not wait for whatever reads events.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

use super::arena::Rings;
use super::clock::{Anchor, Clock, Interval};
use super::layout::{Header, SLOTS, stage};
use crate::error::{During, Error, Result};

/// How much may wait to be decoded: 8 rings, kept within 64 MiB to 1 GiB. Past that, the rings fill.
fn max_backlog(rings: &Rings) -> usize {
    (8 * rings.words(0) * size_of::<u64>()).clamp(64 << 20, 1 << 30)
}

/// What the collector took from one ring in one pass.
pub(crate) struct Part {
    pub(crate) slot: usize,
    /// Whole records.
    pub(crate) words: Vec<u64>,
    /// If the thread has ended: how many events it dropped in all.
    pub(crate) ended: Option<u64>,
    /// Whether the ring was corrupt, so that some records were skipped.
    pub(crate) damaged: bool,
}

/// Every record that was made in a stretch of time.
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
    /// Whether the collector has trouble keeping up with a ring.
    behind: AtomicBool,
}

pub(crate) struct Collector {
    batches: mpsc::Receiver<Batch>,
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
    /// Keeps the arena mapped, because the kernel writes to its robust mutex as the thread ends.
    _rings: Arc<Rings>,
}

impl Collector {
    pub(crate) fn start(rings: Arc<Rings>, clock: Clock) -> Result<Self> {
        let (sender, batches) = mpsc::channel();
        let control = Arc::<Control>::default();
        let theirs = Arc::clone(&control);
        let keep = Arc::clone(&rings);
        // Block all signals in the collector thread, since a back end may be waiting for one in
        // ours.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = thread::Builder::new().spawn(move || {
            if keep.lock_for_this_thread() {
                collect(&keep, clock, &theirs, &sender);
            }
        });
        mask.thread_set_mask()?;
        let thread = Some(thread.during(|| "cannot start a thread to read the target's buffers")?);
        let mut collector = Self { batches, control, thread, _rings: rings };
        // Wait for the first batch: the program must not start before the clock has its first
        // anchor.
        match collector.next() {
            Some(_) => Ok(collector),
            None => Err(Error::unavailable("this system has no robust mutexes to share")),
        }
    }

    /// The next batch, which may be empty. After [`Self::stop`], `None` follows the last one.
    pub(crate) fn next(&mut self) -> Option<Batch> {
        // With few processors, decoding would take the time that the collector needs.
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

    /// Asks the thread to make one last pass over the rings, and end.
    pub(crate) fn stop(&self) {
        self.control.stop.store(true, Release);
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.stop();
        // A panic in it has been printed, and has ended the batches early.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn collect(rings: &Rings, clock: Clock, control: &Control, batches: &mpsc::Sender<Batch>) {
    let mut start = clock.anchor();
    loop {
        let is_last = control.stop.load(Acquire);
        let mut is_behind = false;
        if is_last || control.backlog.load(Relaxed) < max_backlog(rings) {
            // Read the clock before the rings' heads, so that no record left in a ring is older
            // than `end`.
            let end = clock.anchor();
            let used = (rings.arena().used.load(Acquire) as usize).min(SLOTS);
            let parts = (0..used).filter_map(|slot| drain(rings, slot, end, is_last)).collect();
            let batch = Batch { interval: Interval::new(start, end), parts };
            is_behind =
                batch.parts.iter().any(|part| part.words.len() > rings.words(part.slot) / 32);
            start = end;
            control.backlog.fetch_add(batch.bytes(), Relaxed);
            if batches.send(batch).is_err() || is_last {
                return;
            }
        }
        control.behind.store(is_behind, Relaxed);
        thread::park_timeout(Duration::from_micros(if is_behind { 50 } else { 1000 }));
    }
}

/// Takes the records of one ring that were made by `end`, and frees it if its thread has ended.
fn drain(rings: &Rings, index: usize, end: Anchor, is_last: bool) -> Option<Part> {
    let slot = &rings.arena().slots[index];
    if slot.stage.load(Acquire) != stage::OPEN {
        return None;
    }
    let owner_has_died = is_last || slot.owner.owner_has_died();
    let ring = rings.ring(index);
    let size = rings.words(index);
    let head = slot.head.load(Acquire) as u32;
    let mut tail = slot.tail.0.load(Relaxed);
    let mut unread = head.wrapping_sub(tail) as usize;
    // The program can write anywhere in here, so nothing is trusted.
    let mut damaged = unread > size;
    let mut words: Vec<u64> = Vec::with_capacity(unread.min(size));
    // At most twice: up to the end of the ring, and on from its start.
    while unread > 0 && !damaged {
        let run = &ring[tail as usize % size..];
        let most = unread.min(size - tail as usize % size);
        let mut length: usize = 0;
        while length < most {
            let header = Header(run[length].load(Relaxed));
            if end.age(header) < 0 && !is_last {
                break;
            }
            length += header.words();
        }
        damaged = length > unread;
        if !damaged {
            words.extend(run[..length].iter().map(|word| word.load(Relaxed)));
            tail = tail.wrapping_add(length as u32);
            unread -= length;
        }
        if length < most {
            break;
        }
    }
    let ended = (owner_has_died && (unread == 0 || damaged)).then(|| slot.dropped.load(Relaxed));
    slot.tail.0.store(if damaged { head } else { tail }, Release);
    if ended.is_some() && !is_last {
        slot.head.store(0, Relaxed);
        slot.tail.0.store(0, Relaxed);
        slot.dropped.store(0, Relaxed);
        slot.stage.store(stage::FREE, Release);
    }
    (!words.is_empty() || ended.is_some() || damaged).then_some(Part {
        slot: index,
        words,
        ended,
        damaged,
    })
}
