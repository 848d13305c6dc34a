//! Keeps a tracer with many tracees within `ulimit -n`.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::sys::resource::{Resource, getrlimit};

/// How many descriptors stay free, for files that are opened and closed at once.
const RESERVE: u64 = 16;

/// Whether `file` may stay open. The kernel gives out the lowest free number, so that tells.
pub(crate) fn can_keep(file: &File) -> bool {
    getrlimit(Resource::RLIMIT_NOFILE)
        .is_ok_and(|(limit, _)| file.as_raw_fd() as u64 + RESERVE < limit)
}
