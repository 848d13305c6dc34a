//! The one way to run a system call in the target.

use std::ffi::{c_int, c_long};
use std::ops::Range;

use log::debug;

use super::space::AddressSpace;
use crate::arch::Registers;
use crate::arch::code::SYSCALL;
use crate::sys::procfs;
use crate::sys::ptrace::{Backlog, Stop, Tracee};

/// The `si_code` of the SIGSYS with which a seccomp filter refuses a call.
const SYS_SECCOMP: c_int = 1;

/// A thread that is stopped in its own code, with no signal to deliver.
pub(super) struct Injector<'a> {
    pub(super) tracee: Tracee,
    pub(super) space: &'a AddressSpace,
    /// Takes the thread's stop if it is killed meanwhile.
    pub(super) backlog: &'a mut Backlog,
}

/// A thread's own registers and signal mask. Dropping this puts them back.
struct Saved {
    tracee: Tracee,
    registers: Registers,
    mask: u64,
}

impl Drop for Saved {
    fn drop(&mut self) {
        self.tracee.set_registers(&self.registers);
        self.tracee.set_mask(self.mask);
    }
}

impl Injector<'_> {
    /// Whether the thread has no seccomp filter but those that we have too, such as a container's.
    /// Any other might kill it for our calls.
    pub(super) fn is_allowed(&self) -> bool {
        const KEYS: [&str; 2] = ["Seccomp:", "Seccomp_filters:"];
        let its = procfs::status(self.tracee, KEYS);
        its[0].as_deref() == Some("0") || its == procfs::status("self", KEYS)
    }

    /// Maps private anonymous memory, at `hint` if that is free.
    pub(super) fn mmap(&mut self, hint: u64, size: u64, access: c_int) -> Option<u64> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        self.call(libc::SYS_mmap, [hint, size, access as u64, flags as u64, u64::MAX, 0])
    }

    pub(super) fn munmap(&mut self, range: &Range<u64>) {
        self.call(libc::SYS_munmap, [range.start, range.end - range.start, 0, 0, 0, 0]);
    }

    pub(super) fn madvise(&mut self, start: u64, size: u64, advice: c_int) -> Option<u64> {
        self.call(libc::SYS_madvise, [start, size, advice as u64, 0, 0, 0])
    }

    /// Returns the call's result, unless it failed. The thread keeps its registers and its mask,
    /// but is now at a system call stop: see `Thread::pause_again`.
    pub(super) fn call(&mut self, number: c_long, args: [u64; 6]) -> Option<u64> {
        let tracee = self.tracee;
        let instruction = self.space.find_code(&SYSCALL)?;
        let saved = Saved { tracee, registers: tracee.registers()?, mask: tracee.mask()? };
        tracee.set_mask(u64::MAX);
        tracee.set_registers(&saved.registers.for_syscall(instruction, number, args));
        debug!("thread {tracee} makes injected call {number} with {args:x?}");
        let mut stops = 0;
        let mut signal = 0;
        let mut was_paused = false;
        // It stops on its way into the call, and on its way out.
        while stops < 2 {
            tracee.resume(std::mem::take(&mut signal), true);
            match tracee.wait() {
                Stop::Syscall => stops += 1,
                Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                Stop::Paused | Stop::Group => was_paused = true,
                // seccomp refused our call with SIGSYS. The program must not get that signal.
                Stop::Signal(_) => break,
                stop => {
                    // It was killed. Its id may now be that of another thread, which called `exec`.
                    std::mem::forget(saved);
                    self.backlog.push_front((tracee, stop));
                    return None;
                }
            }
        }
        let was_refused = tracee.has_pending(libc::SIGSYS, SYS_SECCOMP);
        let result = tracee.registers().map(|registers| registers.syscall_result());
        if was_refused {
            // Let it report the SIGSYS, which is then dropped.
            tracee.resume(0, true);
            tracee.wait();
        }
        drop(saved);
        if was_paused {
            // It then reports again the stop that we skipped.
            tracee.interrupt();
        }
        debug!("thread {tracee} is back from the injected call, with {result:x?}");
        if stops < 2 || was_refused {
            return None;
        }
        u64::try_from(result?).ok()
    }
}
