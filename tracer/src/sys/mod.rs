//! The raw system calls, made safe. With `arch`, this is where `unsafe` lives.

pub(crate) mod capabilities;
pub(crate) mod descriptors;
pub(crate) mod file;
pub(crate) mod helper;
pub(crate) mod kernel;
pub(crate) mod launch;
pub(crate) mod lease;
pub(crate) mod memory;
pub(crate) mod perf_event;
pub(crate) mod perf_ring;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod ptrace;
pub(crate) mod shared_memory;
pub(crate) mod subreaper;
pub(crate) mod thread_stat;
pub(crate) mod tracefs;
