//! A helper process: a fork of this one that runs a closure, with a socket between the two.
//!
//! The helper blocks all signals but its own SIGALRM timer, so Ctrl-C cannot cut its work short.

use std::ffi::{CStr, c_int};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setsid};

use super::cpu_limit::CpuLimit;
use crate::error::{During, Result};
use crate::units::Nanos;

/// How long, in ms, the parent or helper may block. In the helper, SIGALRM fires at this interval.
pub(crate) const TICK: u8 = 20;

/// The parent's handle to a helper process. Dropping it stops the helper and waits for it to exit.
pub(crate) struct Helper {
    pid: Pid,
    data: UnixStream,
    clock: UnixDatagram,
}

pub(crate) struct Link {
    caller: Pid,
    data: UnixStream,
    clock: UnixDatagram,
}

impl Helper {
    /// Runs `work` in a child process called `name`. The child closes every inherited descriptor
    /// except `shared`, standard error and the log.
    pub(crate) fn spawn(
        name: &CStr,
        shared: &[BorrowedFd<'_>],
        work: impl FnOnce(&Link) -> Result<()>,
    ) -> Result<Self> {
        let (data, helper_data) = UnixStream::pair()?;
        let (clock, helper_clock) = UnixDatagram::pair()?;
        clock.set_nonblocking(true)?;
        helper_clock.set_nonblocking(true)?;
        let link = Link { caller: getpid(), data: helper_data, clock: helper_clock };
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the child never returns. The only lock it needs that another thread might hold is
        // the allocator's, and glibc, musl and jemalloc all make that lock safe across `fork`.
        let forked = unsafe { fork() };
        if let Ok(ForkResult::Child) = forked {
            let run = || link.isolate(name, shared).and_then(|()| work(&link));
            let _ = catch_unwind(AssertUnwindSafe(run));
            // SAFETY: `_exit` does not run the `atexit` handlers that we inherited.
            unsafe { libc::_exit(0) }
        }
        mask.thread_set_mask()?;
        match forked.during(|| format!("cannot start the {} process", name.to_string_lossy()))? {
            ForkResult::Parent { child } => Ok(Self { pid: child, data, clock }),
            ForkResult::Child => unreachable!("the child has exited"),
        }
    }

    /// Like [`Self::spawn`], but the helper gets its own session. It thus survives a SIGKILL to the
    /// caller's process group, and can still detach from the target.
    ///
    /// Use it only where needed, because each session creates a scheduler autogroup. Freeing an
    /// autogroup takes RCU grace periods, which slows down the release of our uprobes.
    pub(crate) fn spawn_in_new_session(
        name: &CStr,
        shared: &[BorrowedFd<'_>],
        work: impl FnOnce(&Link) -> Result<()>,
    ) -> Result<Self> {
        Self::spawn(name, shared, |link| {
            setsid()?;
            work(link)
        })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    pub(crate) fn data(&self) -> &UnixStream {
        &self.data
    }

    /// The latest time from [`Link::sent_until`], or 0 if none has come since the last call.
    pub(crate) fn sent_until(&self) -> Nanos {
        let mut time = [0; 8];
        while self.clock.recv(&mut time).is_ok() {}
        Nanos(u64::from_ne_bytes(time))
    }

    /// Waits up to [`TICK`] until the helper sends data or a timestamp, or `other` is readable.
    pub(crate) fn wait(&self, other: Option<BorrowedFd<'_>>) -> Result<()> {
        wait_for_any([self.data.as_fd(), self.clock.as_fd()].into_iter().chain(other), TICK)
    }

    pub(crate) fn has_data(&self) -> bool {
        is_readable(&self.data)
    }

    /// Asks the helper to send its remaining data and finish.
    pub(crate) fn request_stop(&self) {
        // Shut down rather than close: another thread's fork may hold the socket, preventing EOF.
        let _ = self.data.shutdown(Shutdown::Write);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.data.shutdown(Shutdown::Both);
        while waitpid(self.pid, None) == Err(Errno::EINTR) {}
    }
}

pub(crate) fn wait_for_any<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    millis: u8,
) -> Result<()> {
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut fds, millis) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn is_readable(socket: &UnixStream) -> bool {
    loop {
        match poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) {
            Err(Errno::EINTR) => {}
            ready => return ready != Ok(0),
        }
    }
}

/// Closes the descriptors from `first` to `last`. It is async-signal-safe.
///
/// # Safety
/// Whatever owns those descriptors must never be used or dropped again in this process.
pub(super) unsafe fn close_range(first: RawFd, last: RawFd) {
    /// The highest descriptor to close one by one, on kernels before 5.9 that lack `close_range`.
    const FALLBACK_LIMIT: RawFd = 4095;
    // SAFETY: the caller guarantees that these descriptors are never used again.
    unsafe {
        if first <= last && libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
            for fd in first..=last.min(FALLBACK_LIMIT) {
                libc::close(fd);
            }
        }
    }
}

extern "C" fn interrupt_wait(_: c_int) {}

impl Link {
    pub(crate) fn data(&self) -> &UnixStream {
        &self.data
    }

    pub(crate) fn caller(&self) -> u32 {
        self.caller.as_raw().cast_unsigned()
    }

    pub(crate) fn is_stop_requested(&self) -> bool {
        is_readable(&self.data) || getppid() != self.caller
    }

    /// Whether this process is close to its inherited `RLIMIT_CPU`, at which the kernel kills it.
    pub(crate) fn is_near_cpu_limit(&self) -> bool {
        CpuLimit::hard().is_some_and(CpuLimit::is_near)
    }

    /// Tells the caller that every event before `time` has been sent.
    pub(crate) fn sent_until(&self, time: Nanos) {
        // Ignore a failure: if the socket is full, a later call will send a newer time.
        let _ = self.clock.send(&time.0.to_ne_bytes());
    }

    /// Closes the inherited descriptors that are not needed, and starts the [`TICK`] timer.
    fn isolate(&self, name: &CStr, shared: &[BorrowedFd<'_>]) -> Result<()> {
        nix::sys::prctl::set_name(name)?;
        // Close all other descriptors, or the reader of an inherited pipe would never see EOF.
        let mut kept = vec![libc::STDERR_FILENO, self.data.as_raw_fd(), self.clock.as_raw_fd()];
        kept.extend(shared.iter().map(AsRawFd::as_raw_fd));
        kept.extend(super::log::keep_in_helper());
        kept.sort_unstable();
        let mut first: RawFd = 0;
        for kept in kept.into_iter().chain([RawFd::MAX]) {
            // SAFETY: the helper never uses or drops an inherited descriptor that is not in `kept`.
            unsafe { close_range(first, kept - 1) };
            first = kept.saturating_add(1);
        }
        // Raise the limit: a ptrace helper opens descriptors for each thread of the target.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);
        let handler = SigHandler::Handler(interrupt_wait);
        let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
        let tick = libc::timeval { tv_sec: 0, tv_usec: (i32::from(TICK) * 1000).into() };
        let timer = libc::itimerval { it_interval: tick, it_value: tick };
        // SAFETY: the handler is empty, so it is async-signal-safe. `timer` outlives the call.
        unsafe {
            sigaction(Signal::SIGALRM, &action)?;
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Errno::result(libc::setitimer(libc::ITIMER_REAL, &raw const timer, ptr::null_mut()))?;
        }
        Ok(SigSet::from(Signal::SIGALRM).thread_unblock()?)
    }
}
