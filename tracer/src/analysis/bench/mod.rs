//! Compares commands over rounds, in each of which every command runs once.
//!
//! Confidence intervals treat each run as one sample. The spans of a run share its conditions, such
//! as the load on the machine, so they do not show how much the next run will differ.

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
