//! Converts the timestamps in the rings to `CLOCK_MONOTONIC`.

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

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Anchor {
    ticks: u64,
    pub(crate) time: Nanos,
}

impl Clock {
    /// The cycle counter, where the kernel trusts it: it has then checked that the counter is
    /// steady, and the same on every processor.
    pub(crate) fn pick() -> Self {
        let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let is_trusted = source.is_ok_and(|name| name.trim_ascii() == CLOCK_SOURCE);
        if is_trusted && env::var_os("SDT_NO_TSC").is_none() {
            Self::Cycles
        } else {
            Self::Monotonic
        }
    }

    /// Whether the cycle counter is an available clock source. A VM may prefer another, but the
    /// kernel takes the counter off that list if it finds it unstable.
    pub(crate) fn has_steady_cycles() -> bool {
        let sources =
            fs::read("/sys/devices/system/clocksource/clocksource0/available_clocksource");
        let has_it =
            |names: Vec<u8>| names.split(u8::is_ascii_whitespace).any(|it| it == CLOCK_SOURCE);
        sources.is_ok_and(has_it) && env::var_os("SDT_NO_TSC").is_none()
    }

    pub(crate) fn anchor(self) -> Anchor {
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
        // Take the closest of a few pairs of readings, since an interrupt may fall between the two.
        let samples: [(u64, Anchor); 4] = std::array::from_fn(sample);
        samples.into_iter().min_by_key(|&(spread, _)| spread).unwrap_or(samples[0]).1
    }
}

impl Anchor {
    /// How many ticks before this moment a record was made; negative if it was made after. A
    /// header has only the low bits of its time, which is enough for a day either way.
    #[inline]
    pub(crate) fn age(self, header: Header) -> i64 {
        let own = self.ticks << Header::TIME_SHIFT;
        let its = header.0 >> Header::TIME_SHIFT << Header::TIME_SHIFT;
        own.wrapping_sub(its).cast_signed() >> Header::TIME_SHIFT
    }
}

/// The time between two anchors. Each interval has its own scale, so the clocks cannot drift apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub(crate) end: Anchor,
    ticks: i64,
    /// Nanoseconds per tick, times 2^32.
    scale: u64,
}

impl Interval {
    pub(crate) fn new(start: Anchor, end: Anchor) -> Self {
        let ticks = end.ticks.saturating_sub(start.ticks);
        let scale = (u128::from(end.time.since(start.time).0) << 32) / u128::from(ticks.max(1));
        Self { end, ticks: ticks.cast_signed(), scale: scale as u64 }
    }

    /// When a record was made. One from before the interval gets the interval's start: it was not
    /// yet in its ring then, so its hook was still running.
    #[inline]
    pub(crate) fn time(&self, header: Header) -> Nanos {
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
        let interval = Interval::new(start, Anchor { ticks: wrap + 3000, time: Nanos(6000) });
        let time = |ticks: u64| interval.time(Header(ticks << Header::TIME_SHIFT | 0x3fff)).0;
        assert_eq!([wrap - 600, wrap + 1000, wrap - 9000].map(time), [5100, 5500, 5000]);
    }
}
