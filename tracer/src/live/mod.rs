//! Live tests: a capture runs in its own thread, while the test queries its hits.
//!
//! `sdt-trace control` and the harness's `Traced` are both thin layers over [`Live`].

mod catalog;
mod hit;
mod options;
mod own_process;
mod session;
mod shared;
mod sink;

pub use hit::LiveHit;
pub use options::{LiveOptions, LiveTarget};
pub use session::Live;
