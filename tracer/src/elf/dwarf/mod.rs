//! Reads struct layouts and inlined functions from DWARF.

mod error;
mod graph;
mod lookup;
mod members;
mod mentions;
mod optimized;
mod read;
mod sections;
mod structs;
mod subprograms;

pub use error::{FieldError, FieldFault};
pub(super) use graph::{Element, Shape};
pub(super) use lookup::Found;
pub(super) use optimized::{defined, optimized};
pub(crate) use sections::{Section, damaged, load_section};
pub(super) use structs::Structs;
pub(crate) use subprograms::Optimized;
