//! What `delay` reports: tables, and what becomes known while events still come.

use super::detail::Outlier;
use super::rows::Line;
use crate::units::Nanos;

/// The table of one period, or of the whole run.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) lines: Vec<Line>,
    pub(crate) outliers: u64,
    pub(crate) unpaired_starts: u64,
    pub(crate) unpaired_ends: u64,
}

/// A stretch of the run. A span belongs to the one that it ends in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    /// When the first period began, which is at the first hit.
    pub(crate) origin: Nanos,
    pub(crate) from: Nanos,
    pub(crate) until: Nanos,
    /// How many events were reported lost in it.
    pub(crate) lost: u64,
    /// Whether any part of it may have lost events or dropped starts.
    pub(crate) has_gaps: bool,
}

/// What becomes known while events still come.
#[derive(Debug)]
pub(crate) enum Finding {
    Outlier(Box<Outlier>),
    Period(Period, Report),
}
