//! Puts records in time order, in bounded memory.
//!
//! Each processor has a buffer of its own, and perf empties them in turn, so records arrive as
//! sorted runs that overlap. They wait here until the caller knows that nothing earlier can come.
//!
//! ```text
//! pushed    1 4 7 | 2 3 8 | 9 12 | 10
//! release(7)    -> 1 2 3 4 7          8 9 12 10 still wait
//! ```
//!
//! `perf record` looks twice at how far a buffer is filled, and writes what came between the two
//! looks again in its next round. Sorting brings both copies together, so the second is dropped here.

use crate::units::Nanos;

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Nanos,
    start: u32,
    length: u16,
    tag: u16,
}

/// Records that wait for their turn. Those with equal times keep the order in which they came.
#[derive(Debug)]
pub(super) struct Order {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    limit: usize,
    /// False where times are missing or coarse, so that two true records can be alike.
    pub(super) drops_repeats: bool,
    pub(super) repeats: u64,
}

impl Order {
    /// [`Self::is_full`] once records and their index take `limit` bytes.
    pub(super) fn new(limit: u32) -> Self {
        let entries = Vec::new();
        let bytes = Vec::new();
        Self { entries, bytes, limit: limit as usize, drops_repeats: true, repeats: 0 }
    }

    /// Keeps a copy of `record`, which is shorter than 64 KiB. `tag` comes back with it.
    #[inline]
    pub(super) fn push(&mut self, time: Nanos, tag: u16, record: &[u8]) {
        let start = self.bytes.len() as u32;
        let length = record.len() as u16;
        self.entries.push(Entry { time, start, length, tag });
        self.bytes.extend_from_slice(record);
    }

    /// The memory in use.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    /// Whether [`Self::make_room`] is due.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.size() >= self.limit
    }

    /// Hands over every record up to and including `time`.
    pub(super) fn release<E>(
        &mut self,
        time: Nanos,
        take: impl FnMut(Nanos, u16, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.entries.sort_by_key(|entry| entry.time);
        self.hand_over(self.entries.partition_point(|entry| entry.time <= time), take)
    }

    /// Hands over the oldest quarter, although something older may yet come.
    pub(super) fn make_room<E>(
        &mut self,
        take: impl FnMut(Nanos, u16, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.entries.sort_by_key(|entry| entry.time);
        let goal = self.size().div_ceil(4);
        let mut freed = 0;
        let needed = self.entries.iter().take_while(|entry| {
            let more = freed < goal;
            freed += usize::from(entry.length) + size_of::<Entry>();
            more
        });
        let last = needed.last().map_or(Nanos(0), |entry| entry.time);
        self.hand_over(self.entries.partition_point(|entry| entry.time <= last), take)
    }

    #[inline]
    fn record(&self, entry: &Entry) -> &[u8] {
        &self.bytes[entry.start as usize..][..entry.length.into()]
    }

    /// Whether the sorted entry `at` equals an earlier one. Records that perf synthesizes have time
    /// 0, and never count.
    #[cold]
    fn is_repeat(&self, at: usize) -> bool {
        /// More processors than this do not write in one nanosecond.
        const REACH: usize = 16;
        let entry = &self.entries[at];
        let mut near = self.entries[..at].iter().rev().take(REACH);
        self.drops_repeats
            && entry.time > Nanos(0)
            && near.any(|it| it.time == entry.time && self.record(it) == self.record(entry))
    }

    fn hand_over<E>(
        &mut self,
        count: usize,
        mut take: impl FnMut(Nanos, u16, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if count == 0 {
            return Ok(());
        }
        let mut before = None;
        for (at, entry) in self.entries[..count].iter().enumerate() {
            if before.replace(entry.time) == Some(entry.time) && self.is_repeat(at) {
                self.repeats += 1;
            } else {
                take(entry.time, entry.tag, self.record(entry))?;
            }
        }
        self.entries.drain(..count);
        // In order of arrival, each record moves down over space that is free already.
        self.entries.sort_by_key(|entry| entry.start);
        let mut end: usize = 0;
        for run in self.entries.chunk_by_mut(|a, b| a.start + u32::from(a.length) == b.start) {
            let first = run[0];
            let last = run[run.len() - 1];
            let from = first.start as usize..last.start as usize + usize::from(last.length);
            for entry in run.iter_mut() {
                entry.start -= first.start - end as u32;
            }
            self.bytes.copy_within(from.clone(), end);
            end += from.len();
        }
        self.bytes.truncate(end);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    type Taken = Vec<(Nanos, u16, Vec<u8>)>;

    fn into(taken: &mut Taken) -> impl FnMut(Nanos, u16, &[u8]) -> Result<(), ()> {
        |time, tag, record| {
            taken.push((time, tag, record.to_vec()));
            Ok(())
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn releases_what_a_stable_sort_would(
            steps in prop::collection::vec((0..20_u64, 1..9_usize, prop::option::weighted(0.2, 0..20_u64)), 0..80),
        ) {
        let mut order = Order::new(u32::MAX);
        let mut model = Taken::new();
            for (tag, (time, length, release)) in (0_u16..).zip(steps) {
                let record = vec![tag as u8; length];
                order.push(Nanos(time), tag, &record);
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
    fn stays_within_its_limit_and_still_sorts_near_neighbours() {
        let mut order = Order::new(1000);
        let mut taken = Taken::new();
        for time in 0..1000 {
            order.push(Nanos(time ^ 7), 0, &[0; 8]);
            if order.is_full() {
                order.make_room(into(&mut taken)).unwrap();
            }
            assert!(order.size() < 1000);
        }
        order.release(Nanos(u64::MAX), into(&mut taken)).unwrap();
        assert!(taken.iter().map(|entry| entry.0.0).eq(0..1000));
    }
}
