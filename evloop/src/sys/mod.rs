//! Safe wrappers for all of the crate's `unsafe` code. Signal handling is in the `signal` module.

pub(crate) mod signal;

use std::ffi::{c_int, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::null_mut;
use std::time::Duration;

pub(crate) use libc::epoll_event as Event;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Retries a wait after EINTR. Timer deadlines are in a timerfd, so retrying does not delay them.
#[inline]
fn uninterrupted(mut wait: impl FnMut() -> c_int) -> io::Result<usize> {
    loop {
        match check(wait()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|count| count as usize),
        }
    }
}

pub(crate) fn epoll_create() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))?)) }
}

pub(crate) fn epoll_ctl(
    epoll: BorrowedFd,
    op: c_int,
    fd: RawFd,
    mut event: Event,
) -> io::Result<()> {
    // SAFETY: `event` outlives the call.
    check(unsafe { libc::epoll_ctl(epoll.as_raw_fd(), op, fd, &mut event) }).map(drop)
}

/// Replaces the contents of `events` with ready events, up to its capacity.
#[inline]
pub(crate) fn epoll_wait(
    epoll: BorrowedFd,
    events: &mut Vec<Event>,
    block: bool,
) -> io::Result<()> {
    let room = events.capacity().min(c_int::MAX as usize / size_of::<Event>()) as c_int;
    let timeout = if block { -1 } else { 0 };
    // SAFETY: the kernel writes at most `room` events, and returns how many it wrote.
    unsafe {
        let buffer = events.as_mut_ptr();
        let count = uninterrupted(|| libc::epoll_wait(epoll.as_raw_fd(), buffer, room, timeout))?;
        events.set_len(count);
    }
    Ok(())
}

/// Calls `select` on two bitmaps of equal length. Unlike `fd_set`, they may exceed 1,024 bits.
pub(crate) fn select(
    read: &mut [c_ulong],
    write: &mut [c_ulong],
    timeout: Option<Duration>,
) -> io::Result<usize> {
    let bits = (read.len().min(write.len()) * c_ulong::BITS as usize) as c_int;
    let mut timeout = timeout.map(|timeout| libc::timeval {
        tv_sec: timeout.as_secs() as _,
        tv_usec: timeout.subsec_micros() as _,
    });
    let timeout = timeout.as_mut().map_or(null_mut(), std::ptr::from_mut);
    let read = read.as_mut_ptr().cast();
    let write = write.as_mut_ptr().cast();
    // SAFETY: both slices hold at least `bits` bits, and `timeout` is null or points to a local.
    // Retrying is correct, because an interrupted `select` leaves the sets unchanged.
    uninterrupted(|| unsafe { libc::select(bits, read, write, null_mut(), timeout) })
}

/// Fills in the present state of `fds`, without waiting.
pub(crate) fn poll_now(fds: &mut [libc::pollfd]) -> io::Result<usize> {
    // SAFETY: the pointer and the length both come from `fds`.
    uninterrupted(|| unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as _, 0) })
}

pub(crate) fn timerfd() -> io::Result<OwnedFd> {
    let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags))?)) }
}

/// Arms `timer`, so that it becomes readable only after `delay`.
pub(crate) fn timerfd_set(timer: BorrowedFd, delay: Duration) {
    // A zero delay would disarm the timer, and a huge one would overflow a 32-bit `time_t`. If the
    // clamp makes the alarm ring early, the loop sets it again.
    let delay = delay.clamp(Duration::from_nanos(1), Duration::from_secs(i32::MAX as u64));
    // SAFETY: a zeroed `itimerspec` is valid, and `spec` outlives the call.
    let result = unsafe {
        let mut spec: libc::itimerspec = std::mem::zeroed();
        spec.it_value.tv_sec = delay.as_secs() as _;
        spec.it_value.tv_nsec = delay.subsec_nanos() as _;
        libc::timerfd_settime(timer.as_raw_fd(), 0, &spec, null_mut())
    };
    check(result).expect("a timerfd accepts every time in range");
}

pub(crate) fn eventfd() -> io::Result<File> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    unsafe {
        Ok(File::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?))
    }
}

fn pipe() -> io::Result<(File, OwnedFd)> {
    let mut fds = [0; 2];
    // SAFETY: `fds` has room for both descriptors, which have no other owner.
    unsafe {
        check(libc::pipe2(fds.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK))?;
        Ok((File::from_raw_fd(fds[0]), OwnedFd::from_raw_fd(fds[1])))
    }
}

/// Hints that `value` is about to be read.
#[inline]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    let _address: *const i8 = std::ptr::from_ref(value).cast();
    // SAFETY: every x86-64 processor has the instruction, and it changes no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address);
    }
}
