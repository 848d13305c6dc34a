//! Converts the timestamps in the rings to `CLOCK_MONOTONIC`.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::{env, fs};

use super::layout::Header;
use crate::arch::time::{CLOCK_SOURCE, cycles};
use crate::units::Nanos;

/// The clock that hooks and trampolines read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    Cycles,
    Monotonic,
}

/// A reading of the rings' clock, paired with `CLOCK_MONOTONIC` at the same moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Anchor {
    ticks: u64,
    pub(crate) time: Nanos,
}

impl Clock {
    /// Picks the cycle counter if it is stable, so that hooks use the same clock as trampolines.
    pub(crate) fn pick() -> Self {
        if Self::has_steady_cycles() { Self::Cycles } else { Self::Monotonic }
    }

    /// Whether the kernel lists the cycle counter as an available clock source. It need not be the
    /// one in use, as in a VM: the kernel removes an unstable counter from the list.
    pub(crate) fn has_steady_cycles() -> bool {
        let sources =
            fs::read("/sys/devices/system/clocksource/clocksource0/available_clocksource");
        let has_it =
            |names: Vec<u8>| names.split(u8::is_ascii_whitespace).any(|it| it == CLOCK_SOURCE);
        sources.is_ok_and(has_it) && env::var_os("SDT_NO_TSC").is_none()
    }

    fn anchor(self) -> Anchor {
        let sample = |_| match self {
            Self::Cycles => {
                let before = cycles();
                let time = Nanos::now();
                let after = cycles();
                (after.wrapping_sub(before), Anchor { ticks: before.midpoint(after), time })
            }
            Self::Monotonic => {
                let time = Nanos::now();
                (0, Anchor { ticks: time.0, time })
            }
        };
        // Keep the sample that took the least time, since an interrupt may have delayed the others.
        let samples: [(u64, Anchor); 4] = std::array::from_fn(sample);
        samples.into_iter().min_by_key(|&(spread, _)| spread).unwrap_or(samples[0]).1
    }
}

impl Anchor {
    /// The ticks from a record's time to this anchor, negative if the record is newer. A header
    /// holds only the low bits of the time, which cover a day in either direction.
    #[inline]
    pub(crate) fn age(self, header: Header) -> i64 {
        let own = self.ticks << Header::TIME_SHIFT;
        let its = header.0 >> Header::TIME_SHIFT << Header::TIME_SHIFT;
        own.wrapping_sub(its).cast_signed() >> Header::TIME_SHIFT
    }
}

/// A node in the linked list of anchors. All collectors that use one clock share the list.
struct Link {
    anchor: Anchor,
    next: OnceLock<Arc<Link>>,
}

/// One collector's position in the shared list of anchors (paired readings of both clocks).
///
/// Each anchor is off by tens of nanoseconds. If two collectors used different anchors, one
/// thread's markers and calls could be reordered. With a shared list, they convert times alike.
pub(crate) struct Timeline {
    clock: Clock,
    at: Arc<Link>,
}

impl Timeline {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, at: add_anchor(clock) }
    }

    /// Reads both clocks to add an anchor, and returns the interval since the last call.
    pub(crate) fn advance(&mut self) -> Interval {
        let end = add_anchor(self.clock);
        let mut segments = Vec::new();
        while !Arc::ptr_eq(&self.at, &end)
            && let Some(next) = self.at.next.get().cloned()
        {
            segments.push(Segment::new(self.at.anchor, next.anchor));
            self.at = next;
        }
        Interval { end: end.anchor, segments }
    }
}

fn add_anchor(clock: Clock) -> Arc<Link> {
    static NEWEST: [Mutex<Weak<Link>>; 2] = [const { Mutex::new(Weak::new()) }; 2];
    let mut newest = NEWEST[clock as usize].lock().unwrap_or_else(PoisonError::into_inner);
    let link = Arc::new(Link { anchor: clock.anchor(), next: OnceLock::new() });
    if let Some(before) = newest.upgrade() {
        before.next.get_or_init(|| Arc::clone(&link));
    }
    *newest = Arc::downgrade(&link);
    link
}

/// The time between two consecutive passes of the collector over the rings.
#[derive(Debug)]
pub(crate) struct Interval {
    pub(crate) end: Anchor,
    segments: Vec<Segment>,
}

impl Interval {
    /// Returns the time of a record. A record can be stamped before the interval, if its hook was
    /// still running during the previous drain. Its time is then clamped to the interval's start.
    #[inline]
    pub(crate) fn time(&self, header: Header) -> Nanos {
        let at = self.segments.partition_point(|segment| segment.end.age(header) < 0);
        self.segments.get(at).map_or(self.end.time, |segment| segment.time(header))
    }
}

/// The time between two clock readings (anchors). Each segment has its own tick rate, so errors do
/// not accumulate.
#[derive(Clone, Copy, Debug)]
struct Segment {
    end: Anchor,
    ticks: i64,
    /// Nanoseconds per tick, times 2^32.
    scale: u64,
}

impl Segment {
    fn new(start: Anchor, end: Anchor) -> Self {
        let ticks = end.ticks.saturating_sub(start.ticks);
        let scale = (u128::from(end.time.since(start.time).0) << 32) / u128::from(ticks.max(1));
        Self { end, ticks: ticks.cast_signed(), scale: scale as u64 }
    }

    #[inline]
    fn time(&self, header: Header) -> Nanos {
        let age = self.end.age(header).min(self.ticks).max(0).cast_unsigned();
        self.end.time.since(Nanos(((u128::from(age) * u128::from(self.scale)) >> 32) as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_interpolated_across_the_wrap_of_a_header() {
        let wrap: u64 = 1 << (u64::BITS - Header::TIME_SHIFT);
        let start = Anchor { ticks: wrap - 1000, time: Nanos(5000) };
        let segment = Segment::new(start, Anchor { ticks: wrap + 3000, time: Nanos(6000) });
        let time = |ticks: u64| segment.time(Header(ticks << Header::TIME_SHIFT | 0x3fff)).0;
        assert_eq!([wrap - 600, wrap + 1000, wrap - 9000].map(time), [5100, 5500, 5000]);
    }

    #[test]
    fn two_collectors_give_one_reading_the_same_time() {
        let mut seldom = Timeline::new(Clock::Cycles);
        let mut often = Timeline::new(Clock::Cycles);
        let read = |_| {
            let header = Header(cycles() << Header::TIME_SHIFT);
            (header, often.advance().time(header))
        };
        let readings: Vec<(Header, Nanos)> = (0..1000).map(read).collect();
        let whole = seldom.advance();
        for &(header, time) in &readings {
            assert_eq!(whole.time(header), time);
        }
        assert!(readings.is_sorted_by_key(|&(_, time)| time) && readings[0].1 < readings[999].1);
    }
}
