//! Sets up perf's process, counts the bytes in its pipe, and wraps `kill` and `membarrier`.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::tracefs;

/// Sets up `command` to die when we do, to run at nice -10 if allowed, and to have tracefs mounted.
pub(crate) fn prepare_for_perf(command: &mut Command) {
    let prepare = || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        // A busy target must not starve perf, which would lose events. Failure here is harmless.
        // SAFETY: the call touches no memory.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -10) };
        Ok(tracefs::mount_for_perf()?)
    };
    // SAFETY: `prepare` makes system calls only, and does not allocate.
    unsafe { command.pre_exec(prepare) };
}

/// Sends `signal` to `pid`. Unlike nix's `kill`, it accepts real-time signals.
pub(crate) fn send_signal(pid: u32, signal: libc::c_int) -> nix::Result<()> {
    // SAFETY: the call touches no memory.
    Errno::result(unsafe { libc::kill(pid.cast_signed(), signal) }).map(drop)
}

pub(crate) fn bytes_in_pipe(pipe: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: FIONREAD writes one `int`, and `count` has that type.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) })?;
    Ok(count as usize)
}

/// Waits until every CPU has run a memory barrier, so that all of them see code that we patched.
pub(crate) fn wait_for_all_processors() {
    // SAFETY: the call touches no memory.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        // Without `membarrier`, wait for a timer tick on each CPU. Even at 100 Hz, 20 ms has two.
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
