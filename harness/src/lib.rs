//! Contracts and tests for SDT (USDT) markers.
//!
//! [`Checker`] verifies a contract from a `#[test]`, as `sdt-check run` does from a shell.
//! [`Sandbox`] traces a command in fresh namespaces and gives its [`Hit`]s, to assert on or to pass
//! to a snapshot library. [`Traced`] gives the hits of a program while the test talks to it, and can
//! pause a thread at a marker. None needs root, or any command installed.
//!
//! ```
//! use sdt_harness::{Backend, Sandbox, Status};
//!
//! // Any event that `sdt-trace` knows will do; a marker would be "app:start(id, path: str)".
//! let sandbox = Sandbox::new("sh").args(["-c", "exit 3"]).event("fn:_exit(code: i32)");
//! let trace = sandbox.backend(Backend::Ptrace).run()?;
//! assert_eq!(trace.hits_of("fn:_exit")[0].arg("code").as_int(), Some(3));
//! assert_eq!(trace.status(), Status::Exited(3));
//! # Ok::<(), sdt_harness::Error>(())
//! ```
//!
//! A threaded test runner cannot create user namespaces, so the library re-executes the test binary
//! and takes control before `main`. You must therefore link this crate into the test executable, as
//! a `dev-dependency` is, and not into a library that another program loads.

#![deny(unsafe_code)]
// Without the `cli` feature, `lint` and parts of the reports are unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod checker;
#[cfg(feature = "cli")]
mod cli;
mod code;
mod contract;
#[cfg(feature = "cli")]
mod diff;
#[cfg(feature = "cli")]
mod docs;
mod facts;
mod files;
mod flags;
#[cfg(feature = "cli")]
mod generate;
mod hit_costs;
mod hit_lines;
mod lint;
mod live;
mod loaded;
mod marker_id;
mod picks;
mod provider;
mod renames;
mod report;
mod rules;
mod sandbox;
mod scenario;
mod stalls;
mod stops;
mod strict;
mod trace;

pub use checker::Checker;
pub use live::{Traced, TracedBuilder};
pub use report::{Report, Verdict};
pub use sdt_tracer::internal::LiveHit;
pub use sdt_tracer::{Backend, Error, ErrorKind, Launch, Nanos, Result, Status, Value};
pub use trace::{Hit, Sandbox, Snapshot, Trace, marker_list};

/// Items for the `sdt-check` binary and the fuzz target. They are not public API, and may change.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "cli")]
    pub use crate::cli::main as sdt_check;

    /// Parses a provider file, and returns its probes as text that tests can compare.
    pub fn declared_probes(content: &[u8]) -> crate::Result<String> {
        Ok(format!("{:?}", crate::provider::parse_bytes("input", content, &[])?))
    }
}
