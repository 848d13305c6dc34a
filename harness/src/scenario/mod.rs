//! Runs one scenario in the sandbox, and judges what it showed.

mod alone;
mod judge;
mod readiness;
mod runner;

pub(crate) use judge::Judge;
pub(crate) use readiness::Stake;
pub(crate) use runner::Runner;
