//! Read leases (`F_SETLEASE`), which make a process that opens the file for writing wait for us.

use std::ffi::c_int;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::thread;
use std::time::Duration;

const F_SETSIG: c_int = 10;

pub(crate) struct Lease(File);

impl Lease {
    /// Takes a read lease. `None` if, say, the file is open for writing or leases are unsupported.
    pub(crate) fn take(path: &Path) -> Option<Self> {
        let lease = Self(File::open(path).ok()?);
        lease.lock().then_some(lease)
    }

    fn lock(&self) -> bool {
        // A lease break sends SIGIO, which would kill us. Ask for SIGURG, which is ignored.
        let is_held = self.fcntl(F_SETSIG, libc::SIGURG) == 0
            && self.fcntl(libc::F_SETLEASE, libc::F_RDLCK) == 0;
        // Also clear the descriptor's owner, so that from now on no signal is sent at all.
        self.fcntl(libc::F_SETOWN, 0);
        is_held
    }

    /// Retries `lock` for 20 ms. The kernel refuses a read lease while the file is open for
    /// writing, but a brief writer such as `touch` soon closes it.
    fn lock_soon(&self) -> bool {
        for _ in 0..10 {
            if self.lock() {
                return true;
            }
            thread::sleep(Duration::from_millis(2));
        }
        false
    }

    /// Replaces a broken lease with a new one. Returns false if a writer is still waiting.
    pub(crate) fn renew(&self) -> bool {
        // Only unlocking resets a broken lease, but it lets a waiting writer in. So lock first,
        // which fails if there is such a writer.
        if !self.lock_soon() {
            return false;
        }
        self.fcntl(libc::F_SETLEASE, libc::F_UNLCK);
        self.lock_soon()
    }

    /// Whether the kernel has removed a broken lease, as it does after `fs.lease-break-time`.
    pub(crate) fn has_timed_out(&self) -> bool {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.0.as_raw_fd()));
        !info.is_ok_and(|info| info.contains("LEASE"))
    }

    pub(crate) fn file(&self) -> &File {
        &self.0
    }

    /// Whether somebody has tried to open the file for writing.
    pub(crate) fn is_broken(&self) -> bool {
        self.fcntl(libc::F_GETLEASE, 0) != libc::F_RDLCK
    }

    fn fcntl(&self, command: c_int, argument: c_int) -> c_int {
        // SAFETY: every `command` that we pass takes an integer argument, so no memory is accessed.
        unsafe { libc::fcntl(self.0.as_raw_fd(), command, argument) }
    }
}

impl Drop for Lease {
    /// Unlocks explicitly, since a child forked by another thread may still hold the descriptor.
    fn drop(&mut self) {
        self.fcntl(libc::F_SETLEASE, libc::F_UNLCK);
    }
}
