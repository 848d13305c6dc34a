//! A file for each rule of a contract. Checking one is a pure function from facts to findings.

mod coverage;
mod duration;
mod expect;
mod order;
mod pair;
pub(crate) mod program;
pub(crate) mod statics;

pub(crate) use coverage::Coverage;
pub(crate) use expect::Expect;
pub(crate) use order::Order;
pub(crate) use pair::Pair;
