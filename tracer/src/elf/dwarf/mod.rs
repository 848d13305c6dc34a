//! Structs and their fields, from DWARF.

mod error;
mod graph;
mod lookup;
mod members;
mod read;
mod sections;
mod structs;

pub use error::{FieldError, FieldFault};
pub(super) use graph::{Element, Shape};
pub(super) use lookup::Found;
pub(crate) use sections::{Section, damaged, load_section};
pub(super) use structs::Structs;
