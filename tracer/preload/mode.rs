//! Whether this build of the library is for fast mode or for verbose mode.

/// Verbose mode also records call sites. When the ring is full, verbose mode drops records, and
/// fast mode waits.
pub(crate) const VERBOSE: bool = cfg!(verbose);
