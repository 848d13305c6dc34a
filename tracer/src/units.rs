//! Addresses, file offsets and nanoseconds, each with its own type so that they cannot be mixed.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// A virtual address. It is a link-time address in an ELF file, and a run-time address in an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Address(pub u64);

/// A position in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct FileOffset(pub u64);

/// A duration or a timestamp, in nanoseconds. Live events use `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Nanos(pub u64);

impl Nanos {
    /// The current `CLOCK_MONOTONIC` time, which is the clock that every back end uses.
    pub(crate) fn now() -> Self {
        let now = nix::time::ClockId::CLOCK_MONOTONIC.now();
        now.map_or(Self(0), |time| Duration::from(time).into())
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    #[inline]
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }

    /// The sum, saturating at the largest value.
    #[inline]
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

/// Prints a duration in the largest unit that fits, such as `1.250 ms` or `40 ns`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (thousandth, unit): (u64, &str) = match self.0 {
            0..1_000 => return f.pad(&format!("{} ns", self.0)),
            1_000..1_000_000 => (1, "us"),
            1_000_000..999_999_500 => (1_000, "ms"),
            _ => (1_000_000, "s"),
        };
        let rounded = self.0.saturating_add(thousandth / 2) / thousandth;
        f.pad(&format!("{}.{:03} {unit}", rounded / 1000, rounded % 1000))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for FileOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
