//! Per-thread ring buffers in memory shared with the target, and the clock for their timestamps.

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
