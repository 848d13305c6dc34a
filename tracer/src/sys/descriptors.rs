//! Keeps our open descriptors within `ulimit -n`, even when there are many tracees.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use nix::sys::resource::{Resource, getrlimit};

/// How many descriptors to keep free, for files that are only opened briefly.
const RESERVE: u64 = 16;

/// Whether enough descriptors are free to keep `file` open. The kernel gives out the lowest free
/// descriptor, so the file's descriptor number shows how many are in use.
pub(crate) fn can_keep(file: &File) -> bool {
    getrlimit(Resource::RLIMIT_NOFILE)
        .is_ok_and(|(limit, _)| file.as_raw_fd() as u64 + RESERVE < limit)
}

pub(crate) fn is_writable(number: RawFd) -> bool {
    // SAFETY: F_GETFL touches no memory, and fails for a descriptor that is not open.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFL) };
    flags >= 0 && flags & libc::O_ACCMODE != libc::O_RDONLY
}

/// Takes ownership of an inherited descriptor that nothing else in this process uses, and makes it
/// close-on-exec. A standard stream is only duplicated, and the original stays open.
pub(crate) fn take_inherited(number: RawFd) -> io::Result<File> {
    // SAFETY: F_DUPFD_CLOEXEC touches no memory.
    let copy = nix::errno::Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    if number > libc::STDERR_FILENO {
        // SAFETY: the caller guarantees that nothing else owns the descriptor.
        unsafe { libc::close(number) };
    }
    // SAFETY: the copy is new, and so is ours alone.
    Ok(unsafe { File::from_raw_fd(copy) })
}
