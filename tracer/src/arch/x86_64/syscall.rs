//! System calls: their numbers, and which of the two ABIs a call was made through.

use super::registers::Registers;
use crate::syscall::abi;

/// The ABIs of 64-bit and 32-bit system calls.
pub(crate) const NATIVE_ABI: u32 = abi::X86_64;
pub(crate) const COMPAT_ABI: u32 = abi::I386;
/// The `arch` field to add to system call exits, so that a call can be named without its entry.
/// x86-64 needs none, because readers assume x86-64 if the field is absent.
pub(crate) const EXIT_ABI: Option<u32> = None;
/// The system call number of `exit_group` in the 32-bit ABI.
pub(crate) const COMPAT_EXIT_GROUP: i64 = 252;

/// The perf option that appends to each sample the user registers' ABI word, then cx and ip.
pub(crate) const PERF_REGISTERS: &str = "--user-regs=cx,ip";
/// [`PERF_REGISTERS`] as a `sample_regs_user` mask.
pub(crate) const PERF_REGISTER_MASK: u64 = 1 << 2 | 1 << 8;

/// Like [`PERF_REGISTERS`], plus the registers that a stack walk needs.
pub(crate) const PERF_STACK_REGISTERS: &str = "--user-regs=cx,bp,sp,ip";

/// The number and kernel name of each common system call that takes a path.
pub(crate) const WITH_PATHS: [(i64, &str); 12] = [
    (libc::SYS_open, "open"),
    (libc::SYS_access, "access"),
    (libc::SYS_execve, "execve"),
    (libc::SYS_chdir, "chdir"),
    (libc::SYS_rename, "rename"),
    (libc::SYS_mkdir, "mkdir"),
    (libc::SYS_unlink, "unlink"),
    (libc::SYS_readlink, "readlink"),
    (libc::SYS_openat, "openat"),
    (libc::SYS_newfstatat, "newfstatat"),
    (libc::SYS_unlinkat, "unlinkat"),
    (libc::SYS_statx, "statx"),
];

/// Detects a system call's ABI from the registers that [`PERF_REGISTERS`] selects.
pub(crate) struct AbiDetector {
    /// Whether `syscall` puts its return address in cx. It does not under Intel's FRED.
    syscall_sets_cx: bool,
}

impl AbiDetector {
    pub(crate) fn new() -> Self {
        let mut cx: u64 = 0;
        // SAFETY: `getpid` touches no memory, and every register that it may change is listed.
        unsafe {
            std::arch::asm!("syscall", inout("rax") libc::SYS_getpid => _, inout("rcx") cx, out("r11") _);
        }
        Self { syscall_sets_cx: cx != 0 }
    }

    /// Whether the call is 64-bit, given the first three words of the sample's user registers.
    #[inline]
    pub(crate) fn is_native(&self, words: [Option<u64>; 3]) -> bool {
        const PERF_SAMPLE_REGS_ABI_64: u64 = 2;
        let [abi, cx, ip] = words;
        // 64-bit code can make a 32-bit call with `int $0x80`. Only `syscall` sets cx equal to ip.
        abi == Some(PERF_SAMPLE_REGS_ABI_64) && (cx == ip || !self.syscall_sets_cx)
    }
}

/// The `CLONE_*` flags of the call that a thread is in, if that call makes a thread or a process.
pub(crate) fn clone_flags(registers: &Registers, word: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    /// The `cs` value of a 32-bit program, whose system calls use different numbers and registers.
    const COMPAT_CS: u64 = 0x23;
    let (numbers, first) = match registers.0.cs {
        COMPAT_CS => ([2, 190, 120], registers.0.rbx),
        _ => ([libc::SYS_fork, libc::SYS_vfork, libc::SYS_clone], registers.0.rdi),
    };
    match (registers.syscall_number(), numbers) {
        (call, [fork, _, _]) if call == fork => Some(0),
        (call, [_, vfork, _]) if call == vfork => Some((libc::CLONE_VM | libc::CLONE_VFORK) as u64),
        (call, [_, _, clone]) if call == clone => Some(first),
        (libc::SYS_clone3, _) => word(first),
        _ => None,
    }
}

/// [`clone_flags`] at PTRACE_EVENT_EXIT. It still works, since x86-64 keeps a call's arguments.
pub(crate) fn clone_flags_at_exit(
    registers: &Registers,
    word: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    clone_flags(registers, word)
}

/// Whether the thread is in a wait with no timeout, of a kind that a ptrace stop would interrupt.
pub(crate) fn is_endless_wait(registers: &Registers) -> bool {
    let [_, _, third, fourth, ..] = registers.syscall_arguments();
    match registers.syscall_number() {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => (fourth as i32) < 0,
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => fourth == 0,
        libc::SYS_rt_sigtimedwait => third == 0,
        call => call == libc::SYS_semop,
    }
}
