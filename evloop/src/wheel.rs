//! The pending timers: a hierarchical timing wheel with nanosecond resolution.
//!
//! The cursor is a past time that the wheel has reached. With times written in base 64, a timer's
//! level is the highest digit in which its deadline differs from the cursor. Its bucket is the
//! value of that digit in the deadline:
//!
//! ```text
//! cursor    5 17 40
//! deadline  5 17 52    level 0, bucket 52
//! deadline  5 20  3    level 1, bucket 20
//! deadline  9  0  0    level 2, bucket  9
//! ```
//!
//! So buckets are in order of time, level by level, and adding or cancelling takes constant time. A
//! bucket's timers move down to lower levels only when its earliest timer is due. Most time-outs
//! are cancelled long before that.

const DIGIT_BITS: u32 = 6;
const RADIX: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;
const BUCKETS: usize = LEVELS * RADIX;

/// A node in a bucket's circular list. Empty list heads and expired timers link to themselves.
#[derive(Clone, Copy)]
struct Link {
    previous: u32,
    next: u32,
    /// The timer's deadline. In a list head, it is the earliest deadline added to that bucket since
    /// the bucket was last empty.
    deadline: u64,
}

impl Link {
    fn alone(position: usize) -> Self {
        Self { previous: position as u32, next: position as u32, deadline: u64::MAX }
    }
}

/// A timer wheel. It holds each timer's slab index until the timer's deadline.
pub(crate) struct Wheel {
    /// The list head of each bucket, followed by one node for each slab index.
    links: Vec<Link>,
    /// For each level, a bit for each bucket that is not empty.
    occupied: [u64; LEVELS],
    /// A bit for each level that is not empty.
    occupied_levels: u32,
    cursor: u64,
}

impl Wheel {
    pub(crate) fn new(now: u64) -> Self {
        Self {
            links: (0..BUCKETS).map(Link::alone).collect(),
            occupied: [0; LEVELS],
            occupied_levels: 0,
            cursor: now,
        }
    }

    /// A lower bound on the earliest deadline. It is exact unless a timer was cancelled.
    #[inline]
    pub(crate) fn first_deadline(&self) -> Option<u64> {
        self.first_bucket().map(|bucket| self.links[bucket].deadline)
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, index: u32, deadline: u64) {
        let position = BUCKETS + index as usize;
        if self.links.len() <= position {
            self.grow(position);
        }
        self.link(position, deadline);
    }

    /// Cancels a timer, unless it has already expired. Call this at most once per insertion.
    #[inline]
    pub(crate) fn remove(&mut self, index: u32) {
        let position = BUCKETS + index as usize;
        let links = &mut self.links[..];
        let Link { previous, next, .. } = links[position];
        links[previous as usize].next = next;
        links[next as usize].previous = previous;
        if previous == next && (next as usize) < BUCKETS {
            self.clear(next as usize);
        }
    }

    /// Removes every timer that is due at `now`, and calls `due` with its index and deadline, in no
    /// particular order.
    pub(crate) fn take_due(&mut self, now: u64, mut due: impl FnMut(u32, u64)) {
        while let Some(bucket) = self.first_bucket()
            && self.links[bucket].deadline <= now
        {
            // The new cursor lies within this bucket's time range, so no other bucket is affected.
            self.cursor = self.cursor.max(self.links[bucket].deadline);
            let mut position = self.links[bucket].next as usize;
            self.clear(bucket);
            while position != bucket {
                let link = std::mem::replace(&mut self.links[position], Link::alone(position));
                if link.deadline <= now {
                    due((position - BUCKETS) as u32, link.deadline);
                } else {
                    self.link(position, link.deadline);
                }
                position = link.next as usize;
            }
        }
    }

    #[cold]
    fn grow(&mut self, position: usize) {
        assert!(u32::try_from(position).is_ok(), "a loop holds fewer than 2^32 timers");
        self.links.extend((self.links.len()..=position).map(Link::alone));
    }

    #[inline]
    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied_levels.trailing_zeros() as usize;
        self.occupied.get(level).map(|buckets| level * RADIX + buckets.trailing_zeros() as usize)
    }

    #[inline(always)]
    fn link(&mut self, position: usize, deadline: u64) {
        // An overdue timer goes in the cursor's own bucket, which expires first.
        let time = deadline.max(self.cursor);
        let level = ((time ^ self.cursor) | 1).ilog2() / DIGIT_BITS;
        let digit = (time >> (level * DIGIT_BITS)) as usize % RADIX;
        let bucket = level as usize * RADIX + digit;
        let links = &mut self.links[..];
        let head = &mut links[bucket];
        head.deadline = head.deadline.min(deadline);
        let previous = std::mem::replace(&mut head.previous, position as u32);
        if previous as usize == bucket {
            self.occupied[level as usize] |= 1 << digit;
            self.occupied_levels |= 1 << level;
        }
        links[previous as usize].next = position as u32;
        links[position] = Link { previous, next: bucket as u32, deadline };
    }

    fn clear(&mut self, bucket: usize) {
        self.links[bucket] = Link::alone(bucket);
        let level = bucket / RADIX;
        self.occupied[level] &= !(1 << (bucket % RADIX));
        if self.occupied[level] == 0 {
            self.occupied_levels &= !(1 << level);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Wheel;

    /// Generates time spans of every magnitude, so that every level of the wheel is used.
    fn span() -> impl Strategy<Value = u64> {
        (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

            #[test]
            fn agrees_with_a_plain_map(
                mut now in span(),
                cancels: bool,
                steps in prop::collection::vec((0..6, 0..40_u32, span()), 0..200),
            ) {
                let mut wheel = Wheel::new(now);
                let mut model = BTreeMap::new();
                for (op, index, span) in steps {
                    match op {
                        0..=2 if !model.contains_key(&index) => {
                            let deadline = if op == 0 { now.saturating_sub(span) } else { now.saturating_add(span) };
                            wheel.insert(index, deadline);
                            model.insert(index, deadline);
                        }
                        3 if cancels && model.remove(&index).is_some() => wheel.remove(index),
                        4 | 5 => {
                            let until_first = wheel.first_deadline().unwrap_or(0).saturating_sub(now);
                            now = now.saturating_add(if op == 4 { span >> 8 } else { until_first.min(1 << 56) });
                            let mut due = BTreeMap::new();
                            wheel.take_due(now, |index, deadline| assert_eq!(due.insert(index, deadline), None));
                            // A callback may remove an expired timer, so that must be harmless.
    for &index in due.keys() { wheel.remove(index); }
                            prop_assert_eq!(due, model.extract_if(.., |_, deadline| *deadline <= now).collect());
                            prop_assert!(wheel.first_deadline().is_none_or(|first| first > now));
                        }
                        _ => {}
                    }
            let first = wheel.first_deadline();
            let expected = model.values().min().copied();
                    prop_assert!(first == expected || (cancels && first.is_some() && first < expected));
                }
            }
        }
}
