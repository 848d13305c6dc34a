//! x86-64.

// For files and recordings, on any machine.
pub(super) mod att;
mod intel;
mod register;
pub(super) mod scan;

// For tracing.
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
