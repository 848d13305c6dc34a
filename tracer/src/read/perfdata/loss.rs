//! Works out when events were lost, and how many.
//!
//! The kernel writes PERF_RECORD_LOST only once the ring buffer has room again, so we date the loss
//! from that buffer's previous record. Loss at the very end shows only in perf's final totals.
//! Those totals include the earlier loss, and count samples separately from sideband records.

use crate::event::Quality;
use crate::text;
use crate::units::Nanos;

/// CPUs with higher numbers share the last entry of `Loss::buffers`.
const MAX_CPUS: u32 = 8191;
/// A ring buffer with less free space than this may have dropped a record.
const MIN_FREE: u64 = 8 << 10;
/// How long to hold later events back while we wait to learn whether a full buffer lost records.
const MAX_HOLD: Nanos = Nanos(1_000_000_000);

#[derive(Clone, Copy, Debug, Default)]
struct Buffer {
    latest: Option<Nanos>,
    /// The bytes read from this ring buffer in the current round.
    given: u64,
    /// Whether the buffer was full when last drained, and has had no record since.
    was_full: bool,
    /// The time of the buffer's last PERF_RECORD_LOST.
    told_at: Option<Nanos>,
}

#[derive(Debug, Default)]
pub(super) struct Loss {
    /// The size of each ring buffer in bytes. `None` when reading a file, where it is not known.
    capacity: Option<u64>,
    buffers: Vec<Buffer>,
    told: u64,
    total: u64,
    total_hits: u64,
    has_totals: bool,
}

impl Loss {
    pub(super) fn new(capacity: Option<u64>) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Notes a record from the kernel. Returns the time of the previous record in the same buffer.
    pub(super) fn saw(&mut self, cpu: Option<u32>, time: Nanos, size: usize) -> Option<Nanos> {
        let buffer = self.buffer(cpu);
        buffer.given += size as u64;
        buffer.was_full = false;
        buffer.latest.replace(time)
    }

    /// Notes a PERF_RECORD_LOST, and returns whether it is a duplicate of the previous one.
    pub(super) fn is_repeat(&mut self, cpu: Option<u32>, time: Option<Nanos>) -> bool {
        time.is_some() && std::mem::replace(&mut self.buffer(cpu).told_at, time) == time
    }

    fn buffer(&mut self, cpu: Option<u32>) -> &mut Buffer {
        let at = cpu.unwrap_or(0).min(MAX_CPUS) as usize;
        if at >= self.buffers.len() {
            self.buffers.resize(at + 1, Buffer::default());
        }
        &mut self.buffers[at]
    }

    pub(super) fn is_live(&self) -> bool {
        self.capacity.is_some()
    }

    pub(super) fn end_round(&mut self) {
        let Some(capacity) = self.capacity else { return };
        for buffer in &mut self.buffers {
            buffer.was_full |= buffer.given + MIN_FREE.min(capacity / 2) > capacity;
            buffer.given = 0;
        }
    }

    /// For each buffer that filled up and has sent nothing since, the time of its last record.
    fn full_since(&self) -> impl Iterator<Item = Nanos> {
        self.buffers.iter().filter(|buffer| buffer.was_full).filter_map(|buffer| buffer.latest)
    }

    /// Returns the time up to which events may be released. This is `horizon`, or an earlier time
    /// at which a buffer filled up, since the kernel may still report a loss that began then.
    pub(super) fn hold(&self, horizon: Nanos) -> Nanos {
        if !self.is_live() {
            return horizon;
        }
        self.full_since().filter(|&time| horizon.since(time) < MAX_HOLD).fold(horizon, Nanos::min)
    }

    /// Whether a full buffer has been silent so long that [`Self::hold`] no longer waits for it.
    pub(super) fn is_overdue(&self, horizon: Nanos) -> bool {
        self.full_since().any(|time| horizon.since(time) >= MAX_HOLD)
    }

    pub(super) fn add_told(&mut self, count: u64) {
        self.told = self.told.saturating_add(count);
    }

    pub(super) fn add_total(&mut self, count: u64, are_hits: bool) {
        self.has_totals = true;
        self.total = self.total.saturating_add(count);
        self.total_hits = self.total_hits.saturating_add(if are_hits { count } else { 0 });
    }

    /// Returns the number of lost records that are in the final totals but in no PERF_RECORD_LOST,
    /// and the earliest time at which that loss can have begun.
    pub(super) fn untold(&self) -> Option<(u64, Nanos)> {
        let any = || self.buffers.iter().filter_map(|buffer| buffer.latest).min();
        let start = self.full_since().min().or_else(any).unwrap_or_default();
        (self.total > self.told).then(|| (self.total - self.told, start))
    }

    /// Returns the earliest time at which a buffer filled up, since records lost then may be
    /// uncounted. Returns `None` if no buffer filled, or if perf's final totals count such losses.
    pub(super) fn uncounted(&self) -> Option<Nanos> {
        if self.has_totals { None } else { self.full_since().min() }
    }

    /// Subtracts lost sideband records from `quality`'s lost count, and reports them as a gap.
    pub(super) fn settle(&self, quality: &mut Quality) {
        let others = self.total - self.total_hits;
        if others > 0 && self.total >= self.told {
            quality.discount(others);
            let records = text::count(others, "record");
            quality.gap(format!("lost {records} of forks, exits, names or mappings"));
        }
    }
}
