//! Puts records in time order, in bounded memory.
//!
//! Each CPU has its own ring buffer, and perf drains them in turn, so records arrive as sorted runs
//! that overlap. They wait here until the caller knows that nothing earlier can come. The runs are
//! merged in place, and handed to the caller as slices (`Stretch`).
//!
//! ```text
//! pushed    1 4 7 | 2 3 8 | 9 12 | 10
//! release(7)    -> 1 2 3 4 7          8 9 12 10 still wait
//! ```
//!
//! `perf record` reads a ring buffer's head twice, and records that arrive between the two reads
//! are written again in the next round. Merging puts both copies together, and we drop the second.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use crate::units::Nanos;

/// The memory limit is split into this many blocks, because memory is freed a block at a time.
const BLOCKS: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Nanos,
    start: u32,
    length: u16,
    tag: u16,
}

impl Entry {
    fn record<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start as usize..][..self.length.into()]
    }
}

#[derive(Debug, Default)]
struct Block {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

impl Block {
    fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }
}

/// Consecutive records of one block, in time order. They can be sent to another thread.
#[derive(Clone, Debug)]
pub(crate) struct Stretch {
    block: Arc<Block>,
    entries: Range<usize>,
}

impl Stretch {
    pub(super) fn records(&self) -> impl Iterator<Item = (Nanos, u16, &[u8])> {
        let bytes: &[u8] = &self.block.bytes;
        let entries = &self.block.entries[self.entries.clone()];
        entries.iter().map(|entry| (entry.time, entry.tag, entry.record(bytes)))
    }

    pub(super) fn size(&self) -> usize {
        let first = self.block.entries[self.entries.start];
        let last = self.block.entries[self.entries.end - 1];
        (last.start - first.start) as usize
            + usize::from(last.length)
            + self.entries.len() * size_of::<Entry>()
    }
}

/// The unreleased part of a run, which is a sorted sequence of records in one block.
#[derive(Debug)]
struct Run {
    /// The sort key: the first entry's time, then a serial number to keep the sort stable.
    rank: (Nanos, u64),
    /// All runs of a block share this `Rc`, so its count shows when the last run is finished.
    #[allow(clippy::redundant_allocation)]
    block: Rc<Arc<Block>>,
    entries: Range<usize>,
}

/// The order is reversed, because `BinaryHeap` is a max-heap and we want the earliest run first.
impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Run {}

/// Buffers records and releases them in time order. Equal times keep their arrival order.
#[derive(Debug, Default)]
pub(super) struct Order {
    open: Block,
    runs: BinaryHeap<Run>,
    runs_made: u64,
    /// The memory used by `runs` and their blocks, in bytes.
    sealed_size: usize,
    limit: usize,
    /// Records already released with the same time as the next record, kept to detect duplicates.
    same_time: VecDeque<Stretch>,
    /// Whether to drop duplicates. False if timestamps are too coarse to tell real records apart.
    pub(super) drops_repeats: bool,
    pub(super) repeats: u64,
}

impl Order {
    /// `limit` is the memory use, in bytes, at which [`Self::is_full`] becomes true.
    pub(super) fn new(limit: u32) -> Self {
        Self { limit: limit as usize, drops_repeats: true, ..Self::default() }
    }

    /// Concatenates `parts` into one record of at most 64 KiB, and stores it along with `tag`.
    pub(super) fn push<const N: usize>(&mut self, time: Nanos, tag: u16, parts: [&[u8]; N]) {
        if self.open.size() >= self.limit / BLOCKS {
            self.seal();
        }
        let start = self.open.bytes.len();
        for part in parts {
            self.open.bytes.extend_from_slice(part);
        }
        let length = u16::try_from(self.open.bytes.len() - start).unwrap_or(u16::MAX);
        self.open.entries.push(Entry { time, start: start as u32, length, tag });
    }

    pub(super) fn size(&self) -> usize {
        self.sealed_size + self.open.size()
    }

    /// Whether the memory limit is reached, so that the caller should call [`Self::make_room`].
    pub(super) fn is_full(&self) -> bool {
        self.size() >= self.limit
    }

    /// Passes every record up to and including `time` to `take`, in time order.
    pub(super) fn release<E>(
        &mut self,
        time: Nanos,
        mut take: impl FnMut(Stretch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.seal();
        while self.runs.peek().is_some_and(|run| run.rank.0 <= time) {
            if let Some(stretch) = self.next_stretch(time) {
                take(stretch)?;
            }
        }
        Ok(())
    }

    /// Frees a quarter of the memory by releasing the oldest records early. A record that arrives
    /// later may then be out of order.
    pub(super) fn make_room<E>(
        &mut self,
        mut take: impl FnMut(Stretch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.seal();
        let goal = self.size() / 4 * 3;
        while self.size() > goal {
            if let Some(stretch) = self.next_stretch(Nanos(u64::MAX)) {
                take(stretch)?;
            }
        }
        Ok(())
    }

    fn seal(&mut self) {
        if self.open.entries.is_empty() {
            return;
        }
        let empty = Block {
            entries: Vec::with_capacity(self.open.entries.len()),
            bytes: Vec::with_capacity(self.open.bytes.len()),
        };
        let block = Rc::new(Arc::new(std::mem::replace(&mut self.open, empty)));
        self.sealed_size += block.size();
        let mut start = 0;
        for sorted in block.entries.chunk_by(|one, next| one.time <= next.time) {
            let rank = (sorted[0].time, self.runs_made);
            self.runs.push(Run {
                rank,
                block: Rc::clone(&block),
                entries: start..start + sorted.len(),
            });
            self.runs_made += 1;
            self.sealed_size += size_of::<Run>();
            start += sorted.len();
        }
    }

    /// Takes records from the earliest run, stopping after `until` or where the next run starts. If
    /// the first record is a duplicate, drops it and returns `None`.
    fn next_stretch(&mut self, until: Nanos) -> Option<Stretch> {
        let mut run = self.runs.pop()?;
        let entries = &run.block.entries[run.entries.clone()];
        let is_repeat = self.is_repeat(&run.block, &entries[0]);
        let next_run = self.runs.peek().map_or(Nanos(u64::MAX), |next| next.rank.0);
        // Stop before any record that has the same time as its predecessor, so that only the first
        // record that we take can be a duplicate.
        let continues = |pair: &&[Entry]| {
            pair[0].time < pair[1].time && pair[1].time < next_run && pair[1].time <= until
        };
        let length =
            if is_repeat { 1 } else { 1 + entries.windows(2).take_while(continues).count() };
        let last_time = entries[length - 1].time;
        let next_time = entries.get(length).map(|entry| entry.time);
        let start = run.entries.start;
        let stretch = Stretch { block: Arc::clone(&run.block), entries: start..start + length };
        if length > 1 || (next_time != Some(last_time) && next_run != last_time) {
            self.same_time.clear();
        }
        if !is_repeat && (next_time == Some(last_time) || next_run == last_time) {
            self.remember(Stretch {
                entries: start + length - 1..start + length,
                ..stretch.clone()
            });
        }
        match next_time {
            Some(time) => {
                run.rank.0 = time;
                run.entries.start += length;
                self.runs.push(run);
            }
            None => self.retire(run),
        }
        self.repeats += u64::from(is_repeat);
        (!is_repeat).then_some(stretch)
    }

    /// Whether `entry` duplicates a record just released. Records that perf synthesizes, which have
    /// time 0, never count as duplicates.
    fn is_repeat(&self, block: &Block, entry: &Entry) -> bool {
        let mut earlier = self.same_time.iter().flat_map(Stretch::records);
        let own = (entry.time, entry.tag, entry.record(&block.bytes));
        self.drops_repeats && entry.time > Nanos(0) && earlier.any(|record| record == own)
    }

    fn remember(&mut self, record: Stretch) {
        /// We assume that at most this many CPUs write a record in the same nanosecond.
        const REACH: usize = 16;
        self.same_time.truncate(REACH - 1);
        self.same_time.push_front(record);
    }

    fn retire(&mut self, run: Run) {
        self.sealed_size -= size_of::<Run>();
        if let Some(block) = Rc::into_inner(run.block) {
            self.sealed_size -= block.size();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    type Taken = Vec<(Nanos, u16, Vec<u8>)>;

    fn into(taken: &mut Taken) -> impl FnMut(Stretch) -> Result<(), ()> {
        |stretch| {
            taken.extend(stretch.records().map(|(time, tag, record)| (time, tag, record.to_vec())));
            Ok(())
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn releases_what_a_stable_sort_would(
            steps in prop::collection::vec((0..20_u64, 1..9_usize, prop::option::weighted(0.2, 0..20_u64)), 0..80),
            limit in prop::sample::select(vec![1 << 14, u32::MAX]),
        ) {
            let mut order = Order::new(limit);
            let mut model = Taken::new();
            for (tag, (time, length, release)) in (0_u16..).zip(steps) {
                let record = vec![tag as u8; length];
                order.push(Nanos(time), tag, [&record]);
                model.push((Nanos(time), tag, record));
                if let Some(until) = release.map(Nanos) {
                    let mut taken = Taken::new();
                    order.release(until, into(&mut taken)).unwrap();
                    model.sort();
                    let due: Taken = model.extract_if(.., |entry| entry.0 <= until).collect();
                    prop_assert_eq!(taken, due);
                }
            }
        }
    }

    #[test]
    fn only_a_record_with_the_same_time_and_bytes_is_a_repeat() {
        let mut order = Order::new(u32::MAX);
        let pushed = [
            (1, b"a"),
            (2, b"b"),
            (2, b"c"),
            (3, b"b"),
            (2, b"b"),
            (2, b"c"),
            (3, b"b"),
            (4, b"b"),
        ];
        for (time, record) in pushed {
            order.push(Nanos(time), 0, [record]);
        }
        let mut taken = Taken::new();
        order.release(Nanos(u64::MAX), into(&mut taken)).unwrap();
        let kept: Vec<_> = taken.iter().map(|(time, _, record)| (time.0, record[0])).collect();
        assert_eq!(kept, [(1, b'a'), (2, b'b'), (2, b'c'), (3, b'b'), (4, b'b')]);
        assert_eq!(order.repeats, 3);
    }

    #[test]
    fn samples_of_two_events_can_be_alike() {
        let mut order = Order::new(u32::MAX);
        for tag in [0, 1, 0] {
            order.push(Nanos(1), tag, [b"a"]);
        }
        let mut taken = Taken::new();
        order.release(Nanos(u64::MAX), into(&mut taken)).unwrap();
        assert_eq!(taken, [(Nanos(1), 0, b"a".to_vec()), (Nanos(1), 1, b"a".to_vec())]);
    }

    #[test]
    fn stays_within_its_limit_and_still_sorts_near_neighbours() {
        let mut order = Order::new(2000);
        let mut taken = Taken::new();
        for time in 0..1000 {
            order.push(Nanos(time ^ 7), 0, [&[0; 8]]);
            if order.is_full() {
                order.make_room(into(&mut taken)).unwrap();
            }
            assert!(order.size() < 2000);
        }
        order.release(Nanos(u64::MAX), into(&mut taken)).unwrap();
        assert!(taken.iter().map(|entry| entry.0.0).eq(0..1000));
    }
}
