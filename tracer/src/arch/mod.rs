//! All processor-specific code. No other module names a register, an opcode or a page size.
//!
//! [`Isa`] handles files and recordings for either processor, on any machine. Everything else comes
//! from `native`, and applies to the machine that we run on.

mod aarch64;
mod branch;
#[cfg(traceable)]
mod exits;
mod frame;
#[cfg(traceable)]
mod function;
pub(crate) mod hwcaps;
mod isa;
#[cfg(traceable)]
mod landing_pads;
#[cfg(traceable)]
mod marker;
mod nops;
mod operand;
#[cfg(not(traceable))]
mod other;
#[cfg(traceable)]
mod search;
#[cfg(traceable)]
mod trampoline;
pub(crate) mod unwind;
#[cfg(traceable)]
mod unwind_tables;
mod x86_64;

#[cfg(all(traceable, target_arch = "aarch64"))]
use aarch64 as native;
#[cfg(not(traceable))]
use other as native;
#[cfg(all(traceable, target_arch = "x86_64"))]
use x86_64 as native;

#[cfg(traceable)]
pub(crate) use aarch64::function_sites::footprints as aarch64_footprints;
pub(crate) use branch::{Branch, DirectBranch};
#[cfg(traceable)]
pub use function::{Exit, Footprint};
#[cfg(traceable)]
pub(crate) use function::{FunctionWindows, WantedFunction};
pub(crate) use isa::Isa;
#[cfg(traceable)]
pub(crate) use landing_pads::landing_pads;
#[cfg(traceable)]
pub(crate) use marker::MarkerSite;
pub(crate) use native::{abi, code, syscall};
#[cfg(traceable)]
pub(crate) use native::{canary, jump, ptrace, registers::Registers, relocate, time, uprobe};
pub(crate) use nops::nops;
pub(crate) use operand::{Anchor, Memory, Operand, Symbols};
#[cfg(traceable)]
pub(crate) use {
    native::jump::{FRAME_WORDS, SENT_BELOW_STACK_POINTER},
    trampoline::{STACK_LINE, StackLayout},
};

/// The smallest page size on x86-64 and aarch64. Every mapping is aligned to it.
pub(crate) const MIN_PAGE_SIZE: u64 = 4096;
/// How many floating-point arguments go in vector registers, on either processor.
pub(crate) const VECTOR_ARGUMENTS: u8 = 8;
