//! Live tests: a `#[test]` acts on a running program, and checks which markers fired.

mod events;
mod traced;

pub(crate) use events::ContractEvents;
pub use traced::{Traced, TracedBuilder};
