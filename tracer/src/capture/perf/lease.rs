//! Spares the user the wait while the kernel releases tracepoints.
//!
//! Whoever closes the last event of a tracepoint sleeps until no processor can still be inside it:
//! a quarter of a second for those of `trace`. So we hold an idle event of each during a run,
//! and leave the last close to a kernel worker.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::kernel;
use super::tracefs::Tracepoint;

/// Where the kernel refuses a step, the release only takes its usual time.
#[derive(Debug, Default)]
pub(super) struct Lease(Option<(Sender<()>, JoinHandle<()>)>);

impl Lease {
    /// Only for the kernel's own tracepoints: a probe could not be removed until its release.
    pub(super) fn new<'a>(tracepoints: impl Iterator<Item = &'a Tracepoint>) -> Self {
        let ids: Vec<u64> = tracepoints.map(|it| it.format.id).collect();
        if ids.is_empty() {
            return Self::default();
        }
        let (held, end) = mpsc::channel();
        // A thread, so that the kernel sets them up while the rest is armed. Also, the end of a ring
        // interrupts the thread that made it.
        let thread = thread::Builder::new().spawn(move || {
            let events =
                ids.iter().flat_map(|&id| kernel::idle_event(PERF_TYPE_TRACEPOINT, id)).collect();
            let _ = end.recv();
            let _ = close_in_background(events);
        });
        Self(thread.ok().map(|thread| (held, thread)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((held, thread)) = self.0.take() {
            drop(held);
            let _ = thread.join();
        }
    }
}

/// An io_uring keeps the files that are registered with it, and a kernel worker takes it apart.
fn close_in_background(files: Vec<File>) -> io::Result<()> {
    const REGISTER_FILES: libc::c_uint = 2;
    let mut params = [0_u64; 15];
    // SAFETY: `params` has the size of `io_uring_params`, and outlives the call.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, params.as_mut_ptr()) };
    // SAFETY: the descriptor is new, and nothing else owns it.
    let ring = unsafe { OwnedFd::from_raw_fd(Errno::result(ring)? as RawFd) };
    let fds: Vec<RawFd> = files.iter().map(AsRawFd::as_raw_fd).collect();
    let (fd, list, count) = (ring.as_raw_fd(), fds.as_ptr(), fds.len());
    // SAFETY: the kernel reads `count` descriptors from `list`, which has that many.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_io_uring_register, fd, REGISTER_FILES, list, count)
    })?;
    // Before the ring, so that it has the last references.
    drop(files);
    Ok(())
}
