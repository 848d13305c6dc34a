//! The only way to run a system call in the target.
//!
//! | Risk | What we do |
//! |---|---|
//! | A seccomp filter may kill the target for the call. | Suspend the filter if we have CAP_SYS_ADMIN. Otherwise, decline. |
//! | A signal handler would see our registers. | Block every signal except SIGSYS during the call. |
//! | Forcing a blocked SIGSYS resets its handler. | Leave SIGSYS unblocked, and discard any that our call raises. |
//! | The call takes the thread out of its rseq critical section. | Resume at the abort handler, as after any preemption. |
//! | Before Linux 5.13, we cannot see rseq critical sections. | Decline if we interrupted the thread outside a system call. |
//! | On aarch64, a system call clears the SVE registers. | Restore them. In SME streaming mode, decline. |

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
    /// If the thread is killed during an injected call, its exit stop is queued here.
    pub(super) backlog: &'a mut Backlog,
}

/// A thread's state from before an injected call, which is restored on drop.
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
    /// Whether the thread has no seccomp filter, or the same filters as we do (as in a container).
    /// Any other filter might kill it for an injected call.
    pub(super) fn is_allowed(&self) -> bool {
        seccomp::allows_our_calls(self.tracee.0)
    }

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

    /// Runs a system call in the thread. Returns `None` if it fails or we decline to run it. The
    /// thread keeps its state, but may now be at a system call stop: see `Thread::pause_again`.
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
                // The injected system call was refused with SIGSYS. Do not deliver that signal.
                Stop::Signal(_) => break,
                stop => {
                    // The thread was killed. Restore nothing: an `exec` may reuse its tid.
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
            // The injected call consumed a stop. Interrupt the thread to report that stop again.
            tracee.interrupt();
        }
        debug!("thread {tracee} is back from the injected call, with {result:x?}");
        if stops < 2 || was_refused {
            return None;
        }
        u64::try_from(result?).ok()
    }

    /// Saves the thread's state, suspending seccomp if needed. Fails if injection is unsafe.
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

    /// Whether the thread could be in an rseq critical section. A thread at a system call or at one
    /// of our traps is not, since a critical section can contain neither.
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
