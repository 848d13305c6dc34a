//! A file for each rule of a contract. Checking one is a function from facts to findings.

mod coverage;
mod duration;
mod expect;
pub(crate) mod fields;
mod hit_rule;
mod latency;
mod order;
mod pair;
mod placeholders;
pub(crate) mod program;
pub(crate) mod server;
mod snapshot;
pub(crate) mod statics;
mod types;
pub(crate) mod verify;
mod window;
pub(crate) mod xfail;

pub(crate) use coverage::Coverage;
pub(crate) use expect::Expect;
pub(crate) use hit_rule::HitRule;
pub(crate) use order::Order;
pub(crate) use pair::Pair;
pub(crate) use placeholders::Placeholders;
pub(crate) use snapshot::{OnMismatch, SnapshotRule};
pub(crate) use window::Window;
