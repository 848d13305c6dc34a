//! The event grammar: `provider:marker(name: type, …) if name == 1 && … as alias`.

mod definition;
mod filter;
mod filtered;
mod index;
mod param;
mod parse;
mod select;

pub(crate) use filter::Subject;
pub use filtered::Filter;
pub(crate) use filtered::Filtered;
pub(crate) use select::{Binding, Selector};

pub(crate) use definition::Class;
pub use definition::Spec;
pub(crate) use index::SpecIndex;
pub use param::{DataModel, Param, ParamType, Params};
pub(crate) use param::{MAX_DEPTH, MAX_OFFSET, Member, Step};
