//! The perf back end: our own uprobe definitions, recorded by `perf record` into a pipe.
//!
//! 1. `probes` writes the plan to `uprobe_events`. It uses as few kernel events as will do, since
//!    each is slow to release.
//! 2. `canary` fires probes of our own, to learn which forms this kernel gets right.
//! 3. `refusals` reads back which sites the kernel really armed.
//! 4. `arm` starts `perf record`. Before Linux 6.12, `forks` also follows the target.
//! 5. `read_loop` feeds the pipe to the decoder, and `hits` turns samples into events. `overwrites`
//!    holds the leases meanwhile.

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
