//! Reads markers, functions and needed libraries from ELF files of any class and byte order.

mod boundaries;
pub(crate) mod debug_file;
pub(crate) mod dwarf;
mod fields;
mod file;
mod image;
mod libraries;
mod memalign;
mod note;
mod site;
mod symbols;
mod variables;

pub use dwarf::{FieldError, FieldFault};
pub use fields::Resolved;
pub use file::{ElfFile, Marker};
pub(crate) use memalign::MID_MEMALIGN;
pub use site::{Argument, Semaphore, Site, SiteFault};
pub(crate) use symbols::demangle;
