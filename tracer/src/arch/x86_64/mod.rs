//! x86-64.

pub(crate) mod abi;
pub(super) mod att;
pub(crate) mod canary;
pub(crate) mod code;
pub(crate) mod hwcaps;
mod intel;
pub(crate) mod jump;
pub(super) mod register;
mod registers;
pub(crate) mod relocate;
pub(crate) mod syscall;
pub(crate) mod time;
pub(crate) mod unwind;
pub(crate) mod uprobe;

pub(crate) use registers::{Registers, VectorRegisters};
