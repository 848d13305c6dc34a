//! Sinks that turn events into plain data. They are pure and streaming, and print nothing.

pub(crate) mod alloc;
pub(crate) mod calls;
pub(crate) mod delay;
pub(crate) mod heatmap;
pub(crate) mod histogram;
pub(crate) mod hit;
pub(crate) mod latency;
pub(crate) mod locks;
pub(crate) mod pair;
pub(crate) mod syscalls;
