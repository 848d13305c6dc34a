//! Sizes that the format fixes or that we refuse, and the errors for damaged input.

use crate::error::Error;

/// A pipe opens with the magic number and this size, and nothing else.
pub(super) const PIPE_HEADER: u64 = 16;
/// The most that is read in one piece, such as all tracepoint formats.
pub(super) const MAX_SECTION: u64 = 32 << 20;

pub(super) fn damaged(what: &str) -> Error {
    Error::new(format!("the perf data is damaged in {what}")).with_remedy("record or copy it again")
}

pub(super) fn too_large(what: &str) -> Error {
    let limit = MAX_SECTION >> 20;
    Error::new(format!("the size of {what} is past the limit of {limit} MiB"))
        .with_remedy("record fewer events; or the file is damaged")
}
