//! A System V shared memory segment.
//!
//! A target can map one with a single system call and no descriptor, whatever its root directory
//! and its PID namespace.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::sys::mman::{MmapAdvise, madvise};

/// A segment that we have attached. The kernel removes it when the last process unmaps it or ends.
pub(crate) struct Segment {
    id: c_int,
    start: NonNull<c_void>,
}

// SAFETY: it only hands out the mapping's address.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Its pages take memory only once they are touched.
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks a free address, and the calls touch no other memory of ours.
        unsafe {
            let id =
                Errno::result(libc::shmget(libc::IPC_PRIVATE, bytes, libc::SHM_NORESERVE | 0o600))?;
            let mapped = Errno::result(libc::shmat(id, ptr::null(), 0));
            // Linux lets a process map a segment that is marked for removal.
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            let segment =
                Self { id, start: NonNull::new(mapped?).ok_or(io::ErrorKind::OutOfMemory)? };
            madvise(segment.start, bytes, MmapAdvise::MADV_DONTDUMP)?;
            Ok(segment)
        }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    /// Calls `map` with the segment's id. During that call `user` owns it, and so may attach it.
    pub(crate) fn lend<T>(&self, user: u32, map: impl FnOnce(c_int) -> T) -> T {
        let owner = self.replace_owner(user);
        let result = map(self.id);
        owner.and_then(|owner| self.replace_owner(owner));
        result
    }

    fn replace_owner(&self, user: u32) -> Option<u32> {
        // SAFETY: the calls write and read exactly this plain struct.
        unsafe {
            let mut state: libc::shmid_ds = std::mem::zeroed();
            Errno::result(libc::shmctl(self.id, libc::IPC_STAT, &raw mut state)).ok()?;
            let before = std::mem::replace(&mut state.shm_perm.uid, user);
            Errno::result(libc::shmctl(self.id, libc::IPC_SET, &raw mut state)).ok().map(|_| before)
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: whoever used the address has borrowed this segment.
        unsafe { libc::shmdt(self.start.as_ptr()) };
    }
}
