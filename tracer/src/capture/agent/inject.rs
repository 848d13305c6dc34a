//! The one way to run a system call in the target.
//!
//! | What the call could disturb | What is done |
//! |---|---|
//! | a seccomp filter may kill for it | the filter is suspended for this call, if we have CAP_SYS_ADMIN; otherwise we decline |
//! | a signal handler would see our registers | every signal is blocked meanwhile, but for SIGSYS |
//! | a SIGSYS that is forced while blocked resets its handler | it stays unblocked, and ours is dropped |
//! | a thread that runs elsewhere loses its rseq section | it resumes at the section's abort handler, as after any preemption |
//! | before Linux 5.13 we cannot see that section | we decline, if we interrupted the thread outside a system call |
//! | on aarch64 a call clears the SVE registers | they are put back; in SME's streaming mode we decline |

use std::ffi::{c_int, c_long};
use std::ops::Range;

use log::debug;

use super::space::AddressSpace;
use crate::arch::Registers;
use crate::arch::code::SYSCALL;
use crate::arch::ptrace::VectorState;
use crate::sys::ptrace::{Backlog, Stop, Tracee, signal_bit};
use crate::sys::seccomp;

/// Runs system calls in a thread, which must be stopped in user code with no signal to deliver.
pub(super) struct Injector<'a> {
    pub(super) tracee: Tracee,
    pub(super) space: &'a AddressSpace,
    /// Receives the thread's exit stop if it is killed during a call.
    pub(super) backlog: &'a mut Backlog,
}

/// A thread's state from before an injected call. Dropping this restores it.
struct Saved {
    tracee: Tracee,
    registers: Registers,
    vectors: VectorState,
    mask: u64,
    is_seccomp_suspended: bool,
}

impl Drop for Saved {
    fn drop(&mut self) {
        self.tracee.set_registers(&self.registers);
        self.vectors.restore(self.tracee.0);
        self.tracee.set_mask(self.mask);
        if self.is_seccomp_suspended {
            self.tracee.suspend_seccomp(false);
        }
    }
}

impl Injector<'_> {
    /// Whether the thread has no seccomp filter, or the same ones as we do, as in a container. Any
    /// other filter might kill the thread for an injected call.
    pub(super) fn is_allowed(&self) -> bool {
        seccomp::allows_our_calls(self.tracee.0)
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

    /// Returns the call's result, unless it failed or we declined. The thread keeps its state, but
    /// may now be at a system call stop: see `Thread::pause_again`.
    pub(super) fn call(&mut self, number: c_long, args: [u64; 6]) -> Option<u64> {
        let tracee = self.tracee;
        let instruction = self.space.find_code(&SYSCALL)?;
        let Some(saved) = self.save() else {
            debug!("declined to inject call {number} into thread {tracee}");
            return None;
        };
        tracee.set_mask(!signal_bit(libc::SIGSYS));
        tracee.set_registers(&saved.registers.for_syscall(instruction, number, args));
        debug!("thread {tracee} makes injected call {number} with {args:x?}");
        let mut stops = 0;
        let mut signal = 0;
        let mut was_paused = false;
        let mut was_sent_sigsys = false;
        // The thread stops twice: at the entry of the call, and at its exit.
        while stops < 2 {
            tracee.resume(std::mem::take(&mut signal), true);
            match tracee.wait() {
                Stop::Syscall => stops += 1,
                Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                Stop::Paused | Stop::Group => was_paused = true,
                Stop::Signal(libc::SIGSYS) if tracee.signal_code().is_some_and(|it| it <= 0) => {
                    was_sent_sigsys = true;
                }
                // Our call was refused with SIGSYS. The program must not get that signal.
                Stop::Signal(_) => break,
                stop => {
                    // The thread was killed. Restore nothing, as an `exec` may reuse its id.
                    std::mem::forget(saved);
                    self.backlog.push_front((tracee, stop));
                    return None;
                }
            }
        }
        let was_refused = tracee.pending().any(|(signal, code)| signal == libc::SIGSYS && code > 0);
        let result = tracee.registers().map(|registers| registers.syscall_result());
        if was_refused {
            // Resume the thread until it stops for the pending SIGSYS, which we then discard.
            tracee.resume(0, true);
            tracee.wait();
        }
        drop(saved);
        if was_sent_sigsys {
            tracee.send(libc::SIGSYS);
        }
        if was_paused {
            // Interrupt the thread, so that it reports again the stop that we swallowed.
            tracee.interrupt();
        }
        debug!("thread {tracee} is back from the injected call, with {result:x?}");
        if stops < 2 || was_refused {
            return None;
        }
        u64::try_from(result?).ok()
    }

    /// Saves the thread's state and suspends seccomp if needed. Returns None if a call is unsafe.
    fn save(&self) -> Option<Saved> {
        let tracee = self.tracee;
        let mut registers = tracee.registers()?;
        if !tracee.shows_rseq() && self.may_be_in_rseq(registers.pc()) {
            return None;
        }
        if let Some(abort) = self.rseq_abort(registers.pc()) {
            registers.set_pc(abort);
        }
        let vectors = VectorState::save(tracee.0)?;
        let mask = tracee.mask()?;
        let is_seccomp_suspended = !self.is_allowed();
        if is_seccomp_suspended && !tracee.suspend_seccomp(true) {
            return None;
        }
        Some(Saved { tracee, registers, vectors, mask, is_seccomp_suspended })
    }

    /// Whether the thread could be in an rseq critical section. It cannot be at a system call or at
    /// one of our traps, since a critical section cannot contain either.
    fn may_be_in_rseq(&self, pc: u64) -> bool {
        let is_syscall = |address: u64| self.space.memory.bytes(address) == Some(SYSCALL);
        self.tracee.is_at_event_stop()
            && !is_syscall(pc)
            && !is_syscall(pc.wrapping_sub(SYSCALL.len() as u64))
    }

    /// The abort handler of the rseq critical section that `pc` is in, if it is in one.
    fn rseq_abort(&self, pc: u64) -> Option<u64> {
        // `rseq_cs` is at offset 8 of `struct rseq`. It points to a struct with `start_ip` at
        // offset 8, `post_commit_offset` at 16 and `abort_ip` at 24.
        let word = |base: u64, offset: u64| self.space.memory.word(base.wrapping_add(offset));
        let section = word(self.tracee.rseq_area()?, 8).filter(|&address| address != 0)?;
        let is_inside = pc.wrapping_sub(word(section, 8)?) < word(section, 16)?;
        if is_inside { word(section, 24) } else { None }
    }
}
