//! Parses `/proc/self/timens_offsets`. Both the hooks and the tracer compile this file.

/// How many nanoseconds our `CLOCK_MONOTONIC` is ahead of the host's. The first line of `file`
/// holds the clock's name, then the offset's seconds and nanoseconds.
pub(crate) fn monotonic_offset(file: &[u8]) -> Option<i64> {
    let mut words = core::str::from_utf8(file).ok()?.split_ascii_whitespace().skip(1);
    let seconds: i64 = words.next()?.parse().ok()?;
    let nanos: i64 = words.next()?.parse().ok()?;
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
}
