//! Rings in memory that is shared with the target, one for each thread, and their clock.

#[allow(unsafe_code)]
pub(super) mod arena;
pub(super) mod clock;
pub(super) mod collect;
pub(super) mod drain;
#[allow(unsafe_code)]
#[path = "../../../preload/layout.rs"]
pub(super) mod layout;
pub(super) mod merge;
#[allow(unsafe_code)]
pub(super) mod ring_segment;
mod spare;
