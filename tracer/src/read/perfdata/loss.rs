//! Works out when events were lost, and how many.
//!
//! The kernel tells of loss only with the next record that fits the same buffer, so the gap began
//! at the record before. Loss that no record follows shows only in the totals that perf writes
//! last. Those repeat what was told before, and keep hits apart from records about tasks.

use crate::event::Quality;
use crate::text;
use crate::units::Nanos;

/// Processors with higher numbers share a slot.
const MAX_CPUS: u32 = 8191;
/// A buffer with less room than this may have turned a record away.
const MIN_FREE: u64 = 8 << 10;
/// How long later events wait to learn whether a full buffer lost anything.
const MAX_HOLD: Nanos = Nanos(1_000_000_000);

#[derive(Clone, Copy, Debug, Default)]
struct Buffer {
    latest: Option<Nanos>,
    /// How many bytes it gave in this round.
    given: u64,
    /// Whether it was full when last emptied, and has given nothing since.
    was_full: bool,
    /// The time of its last PERF_RECORD_LOST.
    told_at: Option<Nanos>,
}

#[derive(Debug, Default)]
pub(super) struct Loss {
    /// The size of each buffer, where it is known.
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

    /// Notes a record from the kernel, and returns the time of the one before it in its buffer.
    pub(super) fn saw(&mut self, cpu: Option<u32>, time: Nanos, size: usize) -> Option<Nanos> {
        let buffer = self.buffer(cpu);
        buffer.given += size as u64;
        buffer.was_full = false;
        buffer.latest.replace(time)
    }

    /// Notes a record of loss, and returns whether perf has written it before.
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

    /// The time of the last record from each buffer that was full and has been silent since.
    fn full_since(&self) -> impl Iterator<Item = Nanos> {
        self.buffers.iter().filter(|buffer| buffer.was_full).filter_map(|buffer| buffer.latest)
    }

    /// `horizon`, or the earlier time at which a gap may yet turn out to have begun.
    pub(super) fn hold(&self, horizon: Nanos) -> Nanos {
        if !self.is_live() {
            return horizon;
        }
        self.full_since().filter(|&time| horizon.since(time) < MAX_HOLD).fold(horizon, Nanos::min)
    }

    /// Whether [`Self::hold`] has given up on a buffer that may have dropped records.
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

    /// The loss that PERF_RECORD_LOST_SAMPLES counts and no PERF_RECORD_LOST placed, with the
    /// earliest time at which it can have begun.
    pub(super) fn untold(&self) -> Option<(u64, Nanos)> {
        let any = || self.buffers.iter().filter_map(|buffer| buffer.latest).min();
        let start = self.full_since().min().or_else(any).unwrap_or_default();
        (self.total > self.told).then(|| (self.total - self.told, start))
    }

    /// Without totals, a buffer that was full and gave nothing more may have lost anything since.
    pub(super) fn uncounted(&self) -> Option<Nanos> {
        if self.has_totals { None } else { self.full_since().min() }
    }

    /// Leaves only hits in the count of lost events, where the totals tell them apart.
    pub(super) fn settle(&self, quality: &mut Quality) {
        let others = self.total - self.total_hits;
        if others > 0 && self.total >= self.told {
            quality.discount(others);
            let records = text::count(others, "record");
            quality.gap(format!("lost {records} of forks, exits, names or mappings"));
        }
    }
}
