//! Our own calls to the kernel: opening perf events, and finding what it allows by trying.

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;

use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::perf_event_open;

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
    idle_event(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into()).map(drop)
}

/// Opens an event on this thread that is never switched on.
pub(super) fn idle_event(class: u32, config: u64) -> io::Result<File> {
    let mut attr = settings(class, config);
    attr.set_disabled(1);
    open_event(attr, 0, None)
}

/// Those of an event that only counts.
pub(super) fn settings(class: u32, config: u64) -> perf_event_attr {
    let mut attr = perf_event_attr::default();
    (attr.type_, attr.config, attr.size) = (class, config, size_of::<perf_event_attr>() as u32);
    attr
}

/// Opens an event on task `pid`, or with 0 on this thread: never on the whole machine.
pub(super) fn open_event(
    mut attr: perf_event_attr,
    pid: u32,
    cpu: Option<u32>,
) -> io::Result<File> {
    let (pid, cpu) = (pid.try_into().map_err(io::Error::other)?, cpu.map_or(-1, u32::cast_signed));
    // SAFETY: `attr` is as long as it says, and outlives the call.
    let fd = unsafe { perf_event_open(&mut attr, pid, cpu, -1, abi::PERF_FLAG_FD_CLOEXEC.into()) };
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(Errno::result(fd)?) })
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
