//! Runs one scenario in the sandbox, and checks the result against the scenario's rules.

mod alone;
mod judge;
mod readiness;
mod runner;

pub(crate) use judge::Judge;
pub(crate) use readiness::Stake;
pub(crate) use runner::Runner;
