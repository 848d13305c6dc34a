//! Support for aarch64.

// These modules read files and recordings, so they are built on every architecture.
mod instruction;
pub(super) mod operand;
mod register;
pub(super) mod scan;

// These modules find jump sites in functions. They are built on x86-64 too, for the tests.
#[cfg(traceable)]
pub(super) mod function_sites;
#[cfg(traceable)]
mod functions;
#[cfg(traceable)]
#[cfg_attr(target_arch = "x86_64", allow(dead_code, reason = "markers need the rest"))]
mod liveness;

// These modules trace live processes, so they are built only on aarch64.
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod abi;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod canary;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod code;
#[cfg(all(traceable, target_arch = "aarch64"))]
pub(crate) mod jump;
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
