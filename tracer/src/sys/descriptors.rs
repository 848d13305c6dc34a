//! Keeps a tracer with many tracees within `ulimit -n`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use nix::sys::resource::{Resource, getrlimit};

/// How many descriptors stay free, for files that are opened and closed at once.
const RESERVE: u64 = 16;

/// Whether `file` may stay open. The kernel gives out the lowest free descriptor, so its number
/// shows how many are in use.
pub(crate) fn can_keep(file: &File) -> bool {
    getrlimit(Resource::RLIMIT_NOFILE)
        .is_ok_and(|(limit, _)| file.as_raw_fd() as u64 + RESERVE < limit)
}

/// Whether `number` is a descriptor that is open for writing.
pub(crate) fn is_writable(number: RawFd) -> bool {
    // SAFETY: F_GETFL touches no memory, and fails for a descriptor that is not open.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFL) };
    flags >= 0 && flags & libc::O_ACCMODE != libc::O_RDONLY
}

/// Takes over a descriptor that this process inherited and nothing in it uses, so that no command
/// inherits it in turn. A standard stream stays open, and is only duplicated.
pub(crate) fn take_inherited(number: RawFd) -> io::Result<File> {
    // SAFETY: F_DUPFD_CLOEXEC touches no memory.
    let copy = nix::errno::Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    if number > libc::STDERR_FILENO {
        // SAFETY: the caller says that nothing else owns it.
        unsafe { libc::close(number) };
    }
    // SAFETY: the copy is new, and so is ours alone.
    Ok(unsafe { File::from_raw_fd(copy) })
}
