//! The event grammar: `provider:marker(name: type, …) if name == 1 && … as alias`.

mod definition;
mod filter;
mod filtered;
mod parse;
mod select;

pub(crate) use filter::Subject;
pub use filtered::Filter;
pub(crate) use filtered::Filtered;
pub(crate) use select::{Binding, Selector};

pub use definition::Spec;
pub(crate) use definition::{Class, Param};
