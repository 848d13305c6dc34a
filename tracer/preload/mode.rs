//! Whether this build of the library is for fast mode or for verbose mode.

/// Verbose mode also records call sites. If the ring is full, it drops records and fast mode waits.
pub(crate) const VERBOSE: bool = cfg!(verbose);
