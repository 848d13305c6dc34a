//! Support for x86-64.

// These modules read files and recordings, so they are built on every architecture.
pub(super) mod att;
mod intel;
mod register;
pub(super) mod scan;

// These modules trace live processes, so they are built only on x86-64.
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod abi;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod canary;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod code;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod jump;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod ptrace;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod registers;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod relocate;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod syscall;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod time;
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) mod uprobe;
