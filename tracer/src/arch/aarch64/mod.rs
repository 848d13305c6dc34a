//! aarch64.

// For files and recordings, on any machine.
mod instruction;
pub(super) mod operand;
mod register;
pub(super) mod scan;

// For tracing.
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod abi;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod canary;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod code;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod jump;
#[cfg(any(test, all(traceable, target_arch = "aarch64")))]
mod liveness;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod ptrace;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod registers;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod relocate;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod syscall;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod time;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod uprobe;
