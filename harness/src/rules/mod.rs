//! One module for each kind of rule. Each examines a run or an ELF file, and returns findings.

pub(crate) mod coverage;
mod duration;
mod expect;
pub(crate) mod fields;
pub(crate) mod hits;
mod latency;
mod order;
mod pair;
pub(crate) mod placeholders;
pub(crate) mod program;
pub(crate) mod server;
pub(crate) mod snapshot;
pub(crate) mod statics;
pub(crate) mod strings;
pub(crate) mod types;
pub(crate) mod verify;
pub(crate) mod window;
pub(crate) mod xfail;
