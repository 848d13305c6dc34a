//! The format of `/proc/self/timens_offsets`. The tracer compiles this file too.

/// How many nanoseconds `CLOCK_MONOTONIC` is ahead of the host's. The first line holds the clock's
/// name, seconds and nanoseconds.
pub(crate) fn monotonic_offset(file: &[u8]) -> Option<i64> {
    let mut words = core::str::from_utf8(file).ok()?.split_ascii_whitespace().skip(1);
    let seconds: i64 = words.next()?.parse().ok()?;
    let nanos: i64 = words.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
}
