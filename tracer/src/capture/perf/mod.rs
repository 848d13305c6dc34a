//! The perf back end: our own uprobe definitions, recorded by `perf record` into a pipe.
//! The system calls of a command take a cheaper way: see [`direct`].

mod arm;
mod blind;
mod buffer;
mod canary;
mod direct;
mod fetch;
mod forks;
mod group;
mod hits;
mod maps;
mod prepare;
mod probes;
mod process;
mod pump;
mod refusals;
mod session;
mod syscalls;
mod tracefs;

pub(super) use session::PerfBackend;
