//! Live tests: a `#[test]` acts on a running program, and asks which markers that fired.

mod events;
mod traced;

pub(crate) use events::ContractEvents;
pub use traced::{Traced, TracedBuilder};
