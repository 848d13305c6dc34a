//! A latency heat map: a histogram of spans by end time and duration, kept in bounded memory.

use foldhash::HashMap;

use crate::units::Nanos;

/// The most columns in a heat map. If a run needs more, each column is made to cover more time.
const COLUMNS: u64 = 160;
/// The number of heat map rows for each tenfold rise in latency.
pub(crate) const ROWS_PER_DECADE: u32 = 8;
const MAX_GAPS: usize = 1000;

/// The position of a cell in the heat map. Places sort by panel first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    pub(crate) panel: usize,
    pub(crate) column: u64,
    pub(crate) row: u32,
}

/// Heat maps that share a time axis. Spans and losses must be added in time order.
#[derive(Debug)]
pub(crate) struct Heatmap {
    origin: Option<Nanos>,
    pub(crate) column_width: Nanos,
    cells: HashMap<Place, u64>,
    /// The time ranges in which events were lost, as offsets from `origin`.
    pub(crate) gaps: Vec<(Nanos, Nanos)>,
}

impl Default for Heatmap {
    fn default() -> Self {
        Self { origin: None, column_width: Nanos(1), cells: HashMap::default(), gaps: Vec::new() }
    }
}

impl Heatmap {
    /// Counts a span that ended at `time`.
    #[inline(never)]
    pub(crate) fn add(&mut self, panel: usize, time: Nanos, span: Nanos) {
        let column = self.reach(time).0 / self.column_width.0;
        let row = ((span.0.max(1) as f64).log10() * f64::from(ROWS_PER_DECADE)) as u32;
        *self.cells.entry(Place { panel, column, row }).or_default() += 1;
    }

    /// Marks a time range in which events were lost, so that it does not look like a quiet period.
    pub(crate) fn lose(&mut self, from: Nanos, until: Nanos) {
        let from = self.reach(from);
        let until = self.reach(until);
        let width = self.column_width;
        let full = self.gaps.len() >= MAX_GAPS;
        match self.gaps.last_mut() {
            Some((_, last)) if full || from <= last.plus(width) => *last = until.max(*last),
            _ => self.gaps.push((from, until.max(from))),
        }
    }

    /// Widens the columns until `time` fits, and returns its offset from the origin.
    fn reach(&mut self, time: Nanos) -> Nanos {
        let offset = time.since(*self.origin.get_or_insert(time));
        while offset.0 / self.column_width.0 >= COLUMNS {
            self.column_width.0 *= 2;
            for (place, count) in std::mem::take(&mut self.cells) {
                *self.cells.entry(Place { column: place.column / 2, ..place }).or_default() +=
                    count;
            }
        }
        offset
    }

    /// The time at the heat map's left edge.
    pub(crate) fn origin(&self) -> Nanos {
        self.origin.unwrap_or_default()
    }

    pub(crate) fn cells(&self) -> Vec<(Place, u64)> {
        let mut cells: Vec<_> = self.cells.iter().map(|(&place, &count)| (place, count)).collect();
        cells.sort_unstable();
        cells
    }
}

pub(crate) fn row_floor(row: u32) -> Nanos {
    Nanos(10_f64.powf(f64::from(row) / f64::from(ROWS_PER_DECADE)).ceil() as u64)
}
