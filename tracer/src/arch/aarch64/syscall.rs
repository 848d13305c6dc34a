//! System calls: their numbers, and which of the two ABIs a call was made through.

use super::registers::Registers;
use crate::syscall::abi;

/// The ABIs of 64-bit and 32-bit system calls.
pub(crate) const NATIVE_ABI: u32 = abi::AARCH64;
pub(crate) const COMPAT_ABI: u32 = abi::ARM;
/// The `arch` field to add to system call exits, so that a call can be named without its entry.
/// Readers assume x86-64 where the field is absent.
pub(crate) const EXIT_ABI: Option<u32> = Some(NATIVE_ABI);
/// The system call number of `exit_group` in the 32-bit ABI.
pub(crate) const COMPAT_EXIT_GROUP: i64 = 248;

/// The perf option that samples user registers, whose ABI field identifies 32-bit system calls.
pub(crate) const PERF_REGISTERS: &str = "--user-regs=pc";
/// [`PERF_REGISTERS`] as a `sample_regs_user` mask.
pub(crate) const PERF_REGISTER_MASK: u64 = 1 << 32;
/// Like [`PERF_REGISTERS`], plus the registers that a stack walk needs.
pub(crate) const PERF_STACK_REGISTERS: &str = "--user-regs=x29,lr,sp,pc";

/// The number and kernel name of each common system call that takes a path.
pub(crate) const WITH_PATHS: [(i64, &str); 10] = [
    (libc::SYS_faccessat, "faccessat"),
    (libc::SYS_execve, "execve"),
    (libc::SYS_chdir, "chdir"),
    (syscalls::aarch64::Sysno::renameat as i64, "renameat"),
    (libc::SYS_mkdirat, "mkdirat"),
    (libc::SYS_readlinkat, "readlinkat"),
    (libc::SYS_openat, "openat"),
    (libc::SYS_newfstatat, "newfstatat"),
    (libc::SYS_unlinkat, "unlinkat"),
    (libc::SYS_statx, "statx"),
];

pub(crate) struct AbiDetector;

impl AbiDetector {
    pub(crate) fn new() -> Self {
        Self
    }

    /// Whether the call is 64-bit, given the first three words of the sample's user registers.
    #[inline]
    pub(crate) fn is_native(&self, [abi, ..]: [Option<u64>; 3]) -> bool {
        const PERF_SAMPLE_REGS_ABI_64: u64 = 2;
        abi == Some(PERF_SAMPLE_REGS_ABI_64)
    }
}

/// The `CLONE_*` flags of the call that a thread is in, if that call makes a thread or a process.
pub(crate) fn clone_flags(registers: &Registers, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    const COMPAT_FORK: i64 = 2;
    const COMPAT_CLONE: i64 = 120;
    const COMPAT_VFORK: i64 = 190;
    let first = registers.all.general[0];
    match (registers.syscall_number(), registers.is_compat) {
        (COMPAT_FORK, true) => Some(0),
        (COMPAT_VFORK, true) => Some((libc::CLONE_VM | libc::CLONE_VFORK) as u64),
        (COMPAT_CLONE, true) | (libc::SYS_clone, false) => Some(first),
        (libc::SYS_clone3, _) => word(first),
        _ => None,
    }
}

/// Like [`clone_flags`], but at PTRACE_EVENT_EXIT, when the return value has overwritten the flags.
/// We assume a plain fork, because only a separate process can outlive its killed parent.
pub(crate) fn clone_flags_at_exit(
    registers: &Registers,
    _word: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    clone_flags(registers, |_| Some(0)).map(|_| 0)
}

/// Whether the thread is in an `epoll_pwait` with no timeout, which we can restart after a ptrace
/// stop. A wait with a signal mask is excluded, since its caller expects EINTR anyway.
pub(crate) fn is_endless_wait(registers: &Registers) -> bool {
    let [_, _, _, timeout, mask, ..] = registers.all.general;
    match registers.syscall_number() {
        _ if registers.is_compat || mask != 0 => false,
        libc::SYS_epoll_pwait => (timeout as i32) < 0,
        libc::SYS_epoll_pwait2 => timeout == 0,
        _ => false,
    }
}
