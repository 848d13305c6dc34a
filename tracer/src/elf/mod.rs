//! Markers, functions and needed libraries, as an ELF file of any class and byte order has them.

pub(crate) mod debug_file;
mod file;
mod image;
mod libraries;
mod memalign;
mod note;
mod site;
mod symbols;
mod variables;

pub use file::{ElfFile, Marker};
pub(crate) use memalign::MID_MEMALIGN;
pub use site::{Argument, Semaphore, Site, SiteFault};
pub(crate) use symbols::demangle;
