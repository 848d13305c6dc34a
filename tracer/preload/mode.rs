//! Which of the two libraries this is.

/// Verbose mode records call sites too, and drops records where fast mode would wait for room.
pub(crate) const VERBOSE: bool = cfg!(verbose);
