//! Compares commands over rounds, in each of which every command runs once.
//!
//! The run is the unit of every interval. The spans of one run share its luck, such as the other
//! load on the machine, so their number says nothing about how much the next run will differ.

mod estimates;
mod ranks;
mod rounds;
mod schedule;
#[cfg(test)]
mod simulation;
mod verdict;

pub(crate) use estimates::{Estimate, Estimator};
pub(crate) use rounds::{METRICS, Rounds, Row};
pub(crate) use schedule::{MAX_ROUNDS, Schedule, shuffled};
pub(crate) use verdict::{Finding, Judgement, judge};
