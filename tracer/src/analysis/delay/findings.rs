//! What `delay` reports: tables, outliers and the time by stack.

use std::rc::Rc;

use super::breakdown::Breakdown;
use super::detail::Outlier;
use super::rows::Line;
use crate::analysis::period::Period;
use crate::analysis::stacks::Stack;
use crate::units::Nanos;

/// The table of one period, or of the whole run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub(crate) lines: Vec<Line>,
    /// For each step that had no hit, a sentence that says so. It is empty for a period.
    pub(crate) silent: Vec<String>,
    pub(crate) outliers: u64,
    pub(crate) unpaired_starts: u64,
    pub(crate) unpaired_ends: u64,
    /// The time by stack, largest first. `None` for a period, or if no stacks were taken.
    pub(crate) stacks: Option<Vec<StackTime>>,
    /// The result of `--breakdown`. `None` without that flag, and in a period's report.
    pub(crate) breakdown: Option<Breakdown>,
}

/// The totals for the spans between two consecutive steps that started from one call stack.
#[derive(Clone, Debug)]
pub(crate) struct StackTime {
    /// The names of the steps that start and end these spans.
    pub(crate) steps: [String; 2],
    pub(crate) stack: Rc<Stack>,
    pub(crate) calls: u64,
    pub(crate) total: Nanos,
}

/// A result that can be printed before the run is over.
#[derive(Debug)]
pub(crate) enum Finding {
    Outlier(Box<Outlier>),
    Period(Period, Box<Report>),
}
