//! Read leases (`F_SETLEASE`): whoever opens the file to write it waits until we let go.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

const F_SETSIG: c_int = 10;

#[derive(Debug)]
pub(crate) struct Lease(File);

impl Lease {
    /// `None` if the file is open for writing, or its file system has no leases.
    pub(crate) fn take(path: &Path) -> Option<Self> {
        let lease = Self(File::open(path).ok()?);
        // A writer would send us SIGIO, which kills. SIGURG is ignored by default.
        let is_held = lease.fcntl(F_SETSIG, libc::SIGURG) == 0
            && lease.fcntl(libc::F_SETLEASE, libc::F_RDLCK) == 0;
        // With no owner, not even that is sent.
        lease.fcntl(libc::F_SETOWN, 0);
        is_held.then_some(lease)
    }

    /// Whether a writer is waiting.
    pub(crate) fn is_broken(&self) -> bool {
        self.fcntl(libc::F_GETLEASE, 0) != libc::F_RDLCK
    }

    fn fcntl(&self, command: c_int, argument: c_int) -> c_int {
        // SAFETY: each command used here takes a plain number.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }
}

impl Drop for Lease {
    /// Closing would not do: a child that another thread forks holds a copy for a while.
    fn drop(&mut self) {
        self.fcntl(libc::F_SETLEASE, libc::F_UNLCK);
    }
}
