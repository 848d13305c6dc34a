//! Sinks that turn events into plain data. They take events one at a time, and print nothing.

pub(crate) mod alloc;
pub(crate) mod bench;
pub(crate) mod calls;
pub(crate) mod compare;
pub(crate) mod count;
pub(crate) mod delay;
pub(crate) mod gate;
pub(crate) mod grouping;
pub(crate) mod heatmap;
pub(crate) mod histogram;
pub(crate) mod hit;
pub(crate) mod latency;
pub(crate) mod locks;
pub(crate) mod metric;
pub(crate) mod never_fired;
mod normalize;
pub(crate) mod overhead;
pub(crate) mod pair;
pub(crate) mod period;
pub(crate) mod stacks;
pub(crate) mod states;
pub(crate) mod syscalls;
