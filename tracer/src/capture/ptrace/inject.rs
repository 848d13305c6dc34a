//! Makes a stopped thread run a system call of ours.

use std::ops::Range;

use super::space::Space;
use crate::arch::code::SYSCALL;
use crate::sys::procfs;
use crate::sys::ptrace::{Backlog, Stop, Tracee};

/// The `si_code` of the SIGSYS with which a seccomp filter refuses a call.
const SYS_SECCOMP: libc::c_int = 1;

/// A thread that is stopped in its own code, with no signal to deliver.
pub(super) struct Injector<'a> {
    pub(super) tracee: Tracee,
    pub(super) space: &'a Space,
    /// Takes the thread's stop if it is killed meanwhile.
    pub(super) backlog: &'a mut Backlog,
}

/// Whether it has no seccomp filter beyond ours, such as a container's, which allows our calls.
pub(super) fn is_allowed(tracee: Tracee) -> bool {
    const KEYS: [&str; 2] = ["Seccomp:", "Seccomp_filters:"];
    let its = procfs::status(tracee.0, KEYS);
    its[0].as_deref() == Some("0") || its == procfs::status("self", KEYS)
}

impl Injector<'_> {
    pub(super) fn unmap(&mut self, range: &Range<u64>) {
        self.call(libc::SYS_munmap, [range.start, range.end - range.start, 0, 0, 0, 0]);
    }

    /// After calls in a thread that was interrupted: puts it back in that stop, from which the
    /// kernel restarts the system call that it was in.
    pub(super) fn pause_again(&mut self) {
        let tracee = self.tracee;
        if self.backlog.iter().any(|&(stopped, _)| stopped == tracee) {
            return;
        }
        tracee.interrupt();
        tracee.resume(0, false);
        match tracee.wait() {
            Stop::Paused | Stop::Group => {}
            stop => self.backlog.push_front((tracee, stop)),
        }
    }

    /// The call's result, unless it failed. The thread is left as it was.
    pub(super) fn call(&mut self, number: libc::c_long, args: [u64; 6]) -> Option<u64> {
        let tracee = self.tracee;
        let saved = tracee.registers()?;
        let mask = tracee.mask()?;
        let instruction = self.space.find_code(&SYSCALL)?;
        tracee.set_mask(u64::MAX);
        tracee.set_registers(&saved.for_syscall(instruction, number, args));
        let mut stops = 0;
        let mut signal = 0;
        let mut paused = false;
        // It stops on its way into the call, and on its way out.
        while stops < 2 {
            tracee.resume(std::mem::take(&mut signal), true);
            match tracee.wait() {
                Stop::Syscall => stops += 1,
                Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                Stop::Paused | Stop::Group => paused = true,
                // seccomp refused our call with SIGSYS. The program must not get that signal.
                Stop::Signal(_) => break,
                stop => {
                    self.backlog.push_front((tracee, stop));
                    return None;
                }
            }
        }
        let trapped = tracee.has_pending(libc::SIGSYS, SYS_SECCOMP);
        let result = tracee.registers().map(|registers| registers.syscall_result().cast_unsigned());
        if trapped {
            tracee.resume(0, true);
            tracee.wait();
        }
        tracee.set_registers(&saved);
        tracee.set_mask(mask);
        if paused {
            // Interrupt it, so that it reports again the stop that we skipped.
            tracee.interrupt();
        }
        result.filter(|result| stops == 2 && !trapped && result.cast_signed() >= 0)
    }
}
