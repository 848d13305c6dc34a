//! Compares commands over several rounds. In each round, every command runs once.
//!
//! Confidence intervals treat each run as one sample. Spans within a run share conditions such as
//! machine load, so their spread does not show how much the next run will differ.

mod estimates;
mod ranks;
mod rounds;
mod schedule;
#[cfg(test)]
mod simulation;
mod unpaired;
mod verdict;

pub(crate) use estimates::{Estimate, Estimator};
pub(crate) use rounds::{METRICS, Pairing, Rounds, Row};
pub(crate) use schedule::{MAX_ROUNDS, Schedule, shuffled};
pub(crate) use unpaired::UNPAIRED;
pub(crate) use verdict::{Finding, Judgement, judge};
