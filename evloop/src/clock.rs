//! A loop's clock: nanoseconds since an origin in the past.

use std::time::{Duration, Instant};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[inline]
pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(NANOS_PER_SECOND);
    whole.saturating_add(duration.subsec_nanos().into())
}

pub(crate) struct Clock {
    origin: Instant,
}

impl Clock {
    pub(crate) fn new() -> Self {
        // Put the origin far in the past, so that deadlines from before the loop was created do not
        // saturate to 0.
        const LEAD: Duration = Duration::from_secs(1 << 30);
        let now = Instant::now();
        Self { origin: now.checked_sub(LEAD).unwrap_or(now) }
    }

    #[inline]
    pub(crate) fn time_of(&self, instant: Instant) -> u64 {
        nanoseconds(instant.saturating_duration_since(self.origin))
    }

    pub(crate) fn now(&self) -> u64 {
        self.time_of(Instant::now())
    }

    pub(crate) fn after(&self, delay: Duration) -> u64 {
        self.now().saturating_add(nanoseconds(delay))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact_in_range_and_saturate_outside_it() {
        let clock = Clock::new();
        for seconds in [0, 1, 2, 1 << 30, (1 << 33) - 1, 1 << 33, 1 << 34, 1 << 35, 1 << 60] {
            for nanos in [0, 1, 500_000_000, 999_999_999] {
                let span = Duration::new(seconds, nanos);
                let expected = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
                assert_eq!(clock.time_of(clock.origin + span), expected, "{span:?}");
                assert_eq!(clock.time_of(clock.origin - span), 0, "{span:?}");
            }
        }
    }
}
