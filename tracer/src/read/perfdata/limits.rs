//! Size constants and limits for perf.data, and the errors for damaged input.

use crate::error::Error;

/// The size of the pipe-mode header, which holds only the magic number and its own size.
pub(super) const PIPE_HEADER: u64 = 16;
/// The size limit for a section that is read into memory whole, such as the tracepoint formats.
pub(super) const MAX_SECTION: u64 = 32 << 20;

pub(super) fn damaged(what: &str) -> Error {
    Error::new(format!("the perf data is damaged in {what}")).with_remedy("record or copy it again")
}

pub(super) fn too_large(what: &str) -> Error {
    let limit = MAX_SECTION >> 20;
    Error::new(format!("the size of {what} is past the limit of {limit} MiB"))
        .with_remedy("record fewer events; or the file is damaged")
}
