//! The ptrace back end: breakpoints, with no privileges and no perf.
//!
//! ```text
//! caller ◀── a recording, over a socket ── agent ── ptrace ──▶ target
//! ```
//!
//! The tracing is done by a process of its own, the agent. A breakpoint kills a program that has no
//! tracer, and nothing can tidy up after its own SIGKILL; the agent outlives the caller and takes
//! the breakpoints out. It also has no children but its tracees, so it may wait for any.

mod attach;
mod breakpoint;
mod detour;
mod detour_areas;
mod dispatch;
mod engine;
mod fetch;
mod hit;
mod inject;
mod jumps;
mod lifecycle;
mod memory;
mod objects;
mod outbox;
mod output;
mod pending;
mod returns;
mod session;
mod signals;
mod sigtrap;
mod space;
mod stack;
mod syscalls;
mod thread;
mod verify;

pub(super) use session::{PtraceBackend, check, run};
