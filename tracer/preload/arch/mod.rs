//! The architecture-specific parts of the preloaded library.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod entry;
mod wrappers;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
use aarch64 as native;
#[cfg(target_arch = "x86_64")]
use x86_64 as native;

pub(crate) use native::cpu::*;

/// The smallest page size on x86-64 and aarch64.
pub(crate) const MIN_PAGE_SIZE: usize = 4096;
