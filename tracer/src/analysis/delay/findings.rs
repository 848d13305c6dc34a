//! The results of `delay`: tables, outliers, and the time for each call stack.

use std::rc::Rc;

use super::breakdown::Breakdown;
use super::detail::Outlier;
use super::rows::Line;
use crate::analysis::period::Period;
use crate::analysis::stacks::Stack;
use crate::units::Nanos;

/// The results for one `--interval` period, or for the whole run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    pub(crate) lines: Vec<Line>,
    /// A message for each step that had no hit. It is empty in an `--interval` period's report.
    pub(crate) silent: Vec<String>,
    pub(crate) outliers: u64,
    pub(crate) unpaired_starts: u64,
    pub(crate) unpaired_ends: u64,
    /// Total span time per call stack, largest first. `None` for a period, or without stacks.
    pub(crate) stacks: Option<Vec<StackTime>>,
    /// The result of `--breakdown`. `None` without that flag, and in a period's report.
    pub(crate) breakdown: Option<Breakdown>,
}

/// Totals for the spans that run between the same two steps and start with the same call stack.
#[derive(Clone, Debug)]
pub(crate) struct StackTime {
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
