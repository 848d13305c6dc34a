//! Reads struct layouts, signatures and inlined functions from DWARF.

mod dies;
mod error;
mod graph;
mod lookup;
mod members;
mod mentions;
mod optimized;
mod read;
mod scalar_pairs;
mod sections;
mod signatures;
mod structs;
mod subprograms;
mod value_type;

pub use error::{FieldError, FieldFault};
pub(super) use graph::{Element, Shape};
pub(super) use lookup::Found;
pub(super) use optimized::{defined, optimized, signatures};
pub(crate) use sections::{Section, damaged, load_section};
pub(crate) use signatures::{Declared, Signature};
pub(super) use structs::Structs;
pub(crate) use subprograms::{Definition, Optimized};
pub(crate) use value_type::{Aggregate, ValueType};
