//! Reads markers, functions and needed libraries from ELF files of any class and byte order.

mod boundaries;
mod branches;
mod clones;
pub(crate) mod debug_file;
pub(crate) mod dwarf;
mod fields;
mod file;
mod functions;
mod image;
mod libraries;
mod memalign;
pub(crate) mod mini_debug;
mod note;
#[cfg(traceable)]
mod setjmp;
mod site;
mod symbols;
#[cfg(traceable)]
mod tail_calls;
mod variables;

pub(crate) use branches::Entry;
pub(crate) use clones::Variant;
pub use dwarf::{FieldError, FieldFault};
pub use fields::Resolved;
pub use file::{ElfFile, Marker};
pub(crate) use memalign::MID_MEMALIGN;
#[cfg(traceable)]
pub(crate) use setjmp::SetjmpUsers;
pub use site::{Argument, Semaphore, Site, SiteFault};
pub(crate) use symbols::{Function, demangle, without_abi_tags};
#[cfg(traceable)]
pub(crate) use tail_calls::TailCalls;
