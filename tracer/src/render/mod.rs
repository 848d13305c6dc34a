//! Turns results into text, CSV, JSON and pictures. Nothing here depends on a back end.

pub(crate) mod alloc;
pub(crate) mod bars;
pub(crate) mod bench;
pub(crate) mod breakdown;
pub(crate) mod calls;
pub(crate) mod chrome;
pub(crate) mod compare;
pub(crate) mod count;
pub(crate) mod delay;
pub(crate) mod doctor;
pub(crate) mod event;
pub(crate) mod folded;
pub(crate) mod gate;
pub(crate) mod group;
pub(crate) mod heatmap;
pub(crate) mod html;
pub(crate) mod latency;
pub(crate) mod list;
pub(crate) mod locks;
pub(crate) mod outlier;
pub(crate) mod overhead;
pub(crate) mod pair;
pub(crate) mod period;
pub(crate) mod report;
pub(crate) mod script;
pub(crate) mod signal;
pub(crate) mod stack;
pub(crate) mod syscalls;
pub(crate) mod timeline;
pub(crate) mod top_rows;
pub(crate) mod trace;

pub(crate) use crate::output::{fit, json, table};
