//! What the jump back end adds to the engine. Every marker gets a trap first, and `plant.rs` then
//! replaces those that it can.

mod detach;
mod fault_action;
mod hold;
#[cfg_attr(target_arch = "aarch64", path = "key_table.rs")]
mod keys;
pub(super) mod patch;
mod plant;
mod signals;
pub(super) mod state;
mod traps;
