//! Divides a run into periods of equal length, for `--interval`.

use crate::units::Nanos;

/// One `--interval` period. A span belongs to the period in which it ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    /// The start of the first period, which is the time of the first hit.
    pub(crate) origin: Nanos,
    pub(crate) from: Nanos,
    pub(crate) until: Nanos,
    /// How many events were reported lost during the period.
    pub(crate) lost: u64,
    /// Whether the period may be incomplete, because events were lost or open starts were dropped.
    pub(crate) has_gaps: bool,
}

pub(super) struct Periods {
    length: Nanos,
    /// The period in progress. `None` until the first hit.
    current: Option<Period>,
    loss_until: Option<Nanos>,
}

impl Periods {
    pub(super) fn new(length: Nanos) -> Self {
        Self { length, current: None, loss_until: None }
    }

    /// Starts the first period at `time`. Later calls do nothing.
    pub(super) fn begin(&mut self, time: Nanos) {
        if self.current.is_none() {
            self.current = Some(self.around(time, time));
        }
    }

    pub(super) fn lose(&mut self, count: u64, until: Nanos) {
        self.loss_until = self.loss_until.max(Some(until));
        if let Some(period) = &mut self.current {
            period.lost = period.lost.saturating_add(count);
            period.has_gaps = true;
        }
    }

    /// Moves on to the period that contains `now`. Returns the previous period, if it has ended.
    pub(super) fn advance(&mut self, now: Nanos) -> Option<Period> {
        let ended = self.current.filter(|period| now >= period.until)?;
        self.current = Some(self.around(ended.origin, now));
        Some(ended)
    }

    pub(super) fn finish(&mut self) -> Option<Period> {
        self.current.take()
    }

    fn around(&self, origin: Nanos, time: Nanos) -> Period {
        let from = Nanos(time.0 - time.since(origin).0 % self.length.0);
        let has_gaps = self.loss_until.is_some_and(|until| until >= from);
        Period { origin, from, until: from.plus(self.length), lost: 0, has_gaps }
    }
}
