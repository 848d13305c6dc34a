//! Safe wrappers for raw system calls. Most of the crate's `unsafe` code is here or in `arch`.

pub(crate) mod capabilities;
#[cfg(traceable)]
pub(crate) mod code_mapping;
pub(crate) mod cpu_limit;
pub(crate) mod descriptors;
pub(crate) mod file;
pub(crate) mod helper;
pub(crate) mod inherited;
pub(crate) mod kernel;
pub(crate) mod launch;
#[cfg(traceable)]
pub(crate) mod lease;
pub(crate) mod log;
pub(crate) mod memory;
#[cfg(traceable)]
pub(crate) mod perf_event;
#[cfg(traceable)]
pub(crate) mod perf_ring;
pub(crate) mod process;
pub(crate) mod procfs;
#[cfg(traceable)]
pub(crate) mod ptrace;
#[cfg(traceable)]
pub(crate) mod run_queue;
#[cfg(traceable)]
pub(crate) mod seccomp;
#[cfg(traceable)]
pub(crate) mod shared_memory;
pub(crate) mod subreaper;
pub(crate) mod thread_stat;
pub(crate) mod time_namespace;
pub(crate) mod tracefs;
pub(crate) mod yama;
