//! Pairs starts with ends, for every analysis and for contracts.
//!
//! Latency, allocations, system calls, call trees and contracts all use [`Pairer`]. They differ in
//! their keys, and in what they keep with each start. [`Lifetimes`] decides what happens to an open
//! start when a thread exits or calls `exec`, an id is reused, or events are lost.

pub(crate) mod chain;
mod distribution;
mod engine;
mod key;
mod lifetime;
mod spans;
mod stacks;

pub use distribution::{Distribution, Summary};
pub(crate) use engine::DEFAULT_MAX_OPEN;
pub use engine::{Counts, Pairer, Unpaired};
pub use key::Key;
pub(crate) use lifetime::Cutoff;
pub use lifetime::{AtExec, Lifetimes, Owner, Scope};
pub use spans::{Chain, Span};
pub use stacks::Start;
