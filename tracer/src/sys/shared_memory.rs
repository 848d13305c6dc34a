//! A System V shared memory segment.
//!
//! We use System V because a target can map a segment with one system call and no descriptor,
//! whatever its root directory and PID namespace.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::sys::mman::{MmapAdvise, madvise};

/// A segment that we have attached. The kernel removes it when the last process unmaps it or ends.
pub(crate) struct Segment {
    id: c_int,
    start: NonNull<c_void>,
    bytes: usize,
}

// SAFETY: a `Segment` only hands out the mapping's address, and never accesses the memory.
unsafe impl Send for Segment {}
// SAFETY: a `&Segment` never accesses the mapped memory, so threads cannot race through it.
unsafe impl Sync for Segment {}

impl Segment {
    /// Creates and attaches a segment. Its pages take memory only once they are touched.
    pub(crate) fn new(bytes: usize) -> io::Result<Self> {
        // SAFETY: the calls touch no memory of ours.
        unsafe {
            let id =
                Errno::result(libc::shmget(libc::IPC_PRIVATE, bytes, libc::SHM_NORESERVE | 0o600))?;
            let segment = Self::attach(id);
            // Mark it for removal now, so that it cannot leak. Linux still lets others attach it.
            libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
            segment
        }
    }

    pub(crate) fn attach(id: c_int) -> io::Result<Self> {
        let bytes = state(id)?.shm_segsz;
        // SAFETY: the kernel picks a free address, and `madvise` affects only that new mapping.
        unsafe {
            let mapped = Errno::result(libc::shmat(id, ptr::null(), 0))?;
            let start = NonNull::new(mapped).ok_or(io::ErrorKind::OutOfMemory)?;
            let segment = Self { id, start, bytes };
            madvise(start, bytes, MmapAdvise::MADV_DONTDUMP)?;
            Ok(segment)
        }
    }

    pub(crate) fn id(&self) -> c_int {
        self.id
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }

    /// Calls `map` with the segment's id, while making `user` the owner so that it can attach.
    pub(crate) fn lend<T>(&self, user: u32, map: impl FnOnce(c_int) -> T) -> T {
        let owner = self.replace_owner(user);
        let result = map(self.id);
        owner.and_then(|owner| self.replace_owner(owner));
        result
    }

    fn replace_owner(&self, user: u32) -> Option<u32> {
        let mut state = state(self.id).ok()?;
        let before = std::mem::replace(&mut state.shm_perm.uid, user);
        // SAFETY: IPC_SET reads one `shmid_ds`, and `state` is a valid one.
        let result = unsafe { libc::shmctl(self.id, libc::IPC_SET, &raw mut state) };
        (result == 0).then_some(before)
    }
}

fn state(id: c_int) -> io::Result<libc::shmid_ds> {
    // SAFETY: all zeroes is a valid `shmid_ds`, and IPC_STAT writes only that struct.
    unsafe {
        let mut state: libc::shmid_ds = std::mem::zeroed();
        Errno::result(libc::shmctl(id, libc::IPC_STAT, &raw mut state))?;
        Ok(state)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every user of the address borrows this segment, so none can outlive it.
        unsafe { libc::shmdt(self.start.as_ptr()) };
    }
}
