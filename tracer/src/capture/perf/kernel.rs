//! What this kernel allows, found by trying it.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;

/// Whether a probe on the 10-byte nop is at least as cheap as one on the 1-byte nop.
///
/// Kernels with the `uprobe` system call emulate every nop, and the later of them turn a probe on
/// the long one into a call. Older kernels would single-step it.
pub(super) fn takes_long_nops() -> bool {
    const UPROBE: libc::c_long = 336;
    // SAFETY: the call takes no arguments, and only fails when made from outside a probe.
    cfg!(target_arch = "x86_64")
        && Errno::result(unsafe { libc::syscall(UPROBE) }) == Err(Errno::ENXIO)
}

/// Opens and closes an idle event on this thread, with the privileges that a probe needs.
pub(super) fn try_perf_event() -> io::Result<()> {
    const SOFTWARE: u64 = 1;
    const DUMMY: u64 = 9;
    idle_event(SOFTWARE, DUMMY).map(drop)
}

/// Opens an event on this thread that is never switched on.
pub(super) fn idle_event(class: u64, config: u64) -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    // The first version of `perf_event_attr`: 64 bytes, with the flag `disabled`.
    let attr: [u64; 8] = [class | 64 << 32, config, 0, 0, 0, 1, 0, 0];
    // SAFETY: `attr` is as long as it says, and outlives the call.
    let fd = unsafe { libc::syscall(libc::SYS_perf_event_open, &attr, 0, -1, -1, CLOSE_ON_EXEC) };
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(Errno::result(fd)? as libc::c_int) })
}

/// Whether the `syscall` instruction leaves its return address in cx. With FRED it does not.
#[cfg(target_arch = "x86_64")]
pub(super) fn syscall_sets_cx() -> bool {
    let mut cx: u64 = 0;
    // SAFETY: `getpid` touches no memory, and every register that it may change is listed.
    unsafe {
        std::arch::asm!("syscall", inout("rax") libc::SYS_getpid => _, inout("rcx") cx, out("r11") _);
    }
    cx != 0
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn syscall_sets_cx() -> bool {
    false
}
