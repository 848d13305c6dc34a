//! The perf back end: our own uprobe definitions, recorded by `perf record` into a pipe.

mod arm;
mod attached;
mod buffer;
mod canary;
mod fetch;
mod forks;
mod forms;
mod group;
mod hazards;
mod hits;
mod maps;
mod missed;
mod overwrites;
mod prepare;
mod probes;
mod process;
mod read_loop;
mod reconcile;
mod refusals;
mod session;
mod signals;
mod stacks;
mod strings;
mod syscalls;
mod tracefs;

pub(super) use session::PerfBackend;
