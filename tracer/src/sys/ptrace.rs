//! Safe wrappers for the ptrace requests and `waitpid`.
//!
//! We do not use nix's wrappers, which fail on real-time signals and lack PTRACE_LISTEN. Any
//! request can fail, because a thread can be killed at any moment. `waitpid` then reports its exit.

use std::collections::VecDeque;
use std::ffi::{c_int, c_long};
use std::{fmt, mem};

use nix::errno::Errno;

use super::thread_stat;
use crate::arch::{self, Registers};

const GET_SIGMASK: u32 = 0x420a;
const SET_SIGMASK: u32 = 0x420b;
const GET_SYSCALL_INFO: u32 = 0x420e;
const GET_RSEQ_CONFIGURATION: u32 = 0x420f;

const OPTIONS: c_int = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Signal-delivery-stop: the thread is about to receive this signal.
    Signal(c_int),
    Syscall,
    /// Group-stop: job control stopped the thread's process.
    Group,
    /// PTRACE_EVENT_STOP: the thread is new, or we interrupted it, or SIGCONT continued it.
    Paused,
    /// The thread has created another thread or a process.
    Fork,
    Exec,
    /// PTRACE_EVENT_EXIT: the thread is about to exit.
    Exiting,
    Gone,
}

impl Stop {
    fn from_status(status: c_int) -> Self {
        if !libc::WIFSTOPPED(status) {
            return Self::Gone;
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Self::Syscall,
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Paused,
            (libc::PTRACE_EVENT_STOP, _) => Self::Group,
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec,
            (libc::PTRACE_EVENT_EXIT, _) => Self::Exiting,
            _ => Self::Fork,
        }
    }
}

/// Stops that `waitpid` has reported, and that we have not handled yet.
pub(crate) type Backlog = VecDeque<(Tracee, Stop)>;

pub(crate) fn is_queued(backlog: &Backlog, tracee: Tracee) -> bool {
    backlog.iter().any(|&(stopped, _)| stopped == tracee)
}

pub(crate) enum Syscall {
    Enter { arch: u32, id: u64, args: [u64; 6] },
    Exit { result: u64 },
}

fn wait(which: libc::pid_t, flags: c_int) -> nix::Result<(Tracee, Stop)> {
    let mut status: c_int = 0;
    // SAFETY: `status` outlives the call.
    match Errno::result(unsafe { libc::waitpid(which, &raw mut status, flags | libc::__WALL) })? {
        0 => Err(Errno::EAGAIN),
        tid => Ok((Tracee(tid.cast_unsigned()), Stop::from_status(status))),
    }
}

/// Waits for any thread to stop. Fails with EINTR on our SIGALRM, or ECHILD if no thread is left.
pub(crate) fn next_stop() -> nix::Result<(Tracee, Stop)> {
    wait(-1, 0)
}

pub(crate) fn ready_stop() -> Option<(Tracee, Stop)> {
    wait(-1, libc::WNOHANG).ok()
}

/// Whether [`next_stop`] has any thread to wait for. No stop is consumed.
pub(crate) fn has_tracees() -> bool {
    use nix::sys::wait::{Id, WaitPidFlag as Flag, waitid};
    waitid(Id::All, Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT | Flag::__WALL)
        != Err(Errno::ECHILD)
}

/// Whether `signal` stops or continues a process, and so interrupts a wait even without a tracer.
pub(crate) fn is_job_control(signal: c_int) -> bool {
    matches!(signal, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU | libc::SIGCONT)
}

pub(crate) const FAULT_SIGNALS: [c_int; 4] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

pub(crate) fn is_fault(signal: c_int, code: c_int) -> bool {
    FAULT_SIGNALS.contains(&signal) && code > 0
}

pub(crate) const fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// A thread, by its id in our PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tracee(pub(crate) u32);

impl fmt::Display for Tracee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Tracee {
    /// # Safety
    /// `address` and `data` must be what `request` expects.
    unsafe fn request(self, request: u32, address: usize, data: usize) -> nix::Result<c_long> {
        let request = c_long::from(request);
        let tid = c_long::from(self.0);
        // SAFETY: the caller guarantees that the arguments suit the request.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) })
    }

    fn command(self, request: u32, data: c_int) -> nix::Result<()> {
        // SAFETY: this module passes only requests that touch none of our memory.
        unsafe { self.request(request, 0, data as usize) }.map(drop)
    }

    /// # Safety
    /// `request` must write at most one `T`, and every bit pattern must be a valid `T`.
    unsafe fn get<T>(self, request: u32, address: usize) -> Option<T> {
        // SAFETY: the caller guarantees that the request writes at most one valid `T`.
        unsafe {
            let mut value: T = mem::zeroed();
            self.request(request, address, &raw mut value as usize).ok().map(|_| value)
        }
    }

    /// Attaches with PTRACE_SEIZE, and follows children. Returns false if the thread is dead or we
    /// already trace it. The error is a message for the user.
    pub(crate) fn seize_if_new(self) -> Result<bool, String> {
        let Err(error) = self.command(libc::PTRACE_SEIZE, OPTIONS) else { return Ok(true) };
        match thread_stat::tracer(self.0) {
            Some(tracer) if tracer == std::process::id() => Ok(false),
            _ if thread_stat::is_dead(self.0) => Ok(false),
            Some(tracer) => Err(format!("process {tracer} is tracing it already")),
            None => Err(std::io::Error::from(error).to_string()),
        }
    }

    /// Restarts a wait with no timeout that failed with EINTR only because of a ptrace stop. If a
    /// signal handler runs, the program still sees EINTR. A timed wait is not restarted, as that
    /// would reset its timer. The caller keeps one `has_had_handler` per thread, which we set once
    /// a signal with a handler has interrupted such a wait.
    pub(crate) fn restart_endless_wait(
        self,
        registers: &Registers,
        signal: c_int,
        has_had_handler: &mut bool,
    ) {
        if arch::syscall::is_endless_wait(registers)
            && registers.syscall_result() == -i64::from(libc::EINTR)
        {
            *has_had_handler = *has_had_handler || thread_stat::catches(self.0, signal);
            arch::ptrace::restart_wait(self.0, registers, *has_had_handler);
        }
    }

    /// Whether tracing made a system call fail with EINTR. `signal` is the signal that stopped the
    /// thread, or 0 for PTRACE_INTERRUPT. Call this after [`Self::restart_endless_wait`].
    pub(crate) fn has_broken_wait(self, signal: c_int) -> bool {
        let has_failed = |registers: Registers| {
            registers.syscall_number() >= 0 && registers.syscall_result() == -i64::from(libc::EINTR)
        };
        self.registers().is_some_and(has_failed)
            && (signal == 0 || thread_stat::ignores(self.0, signal))
    }

    /// Sets or clears PTRACE_O_SUSPEND_SECCOMP, which needs CAP_SYS_ADMIN. Returns true on success.
    pub(crate) fn suspend_seccomp(self, suspend: bool) -> bool {
        let extra = if suspend { libc::PTRACE_O_SUSPEND_SECCOMP } else { 0 };
        self.command(libc::PTRACE_SETOPTIONS, OPTIONS | extra).is_ok()
    }

    /// The address of the thread's `struct rseq`. `None` if it has none, or before Linux 5.13.
    pub(crate) fn rseq_area(self) -> Option<u64> {
        // SAFETY: the request writes at most the size that we pass, which is the buffer's size.
        let address: u64 = unsafe { self.get(GET_RSEQ_CONFIGURATION, size_of::<u64>()) }?;
        (address != 0).then_some(address)
    }

    /// Whether the kernel supports [`Self::rseq_area`]. The thread must be stopped.
    pub(crate) fn shows_rseq(self) -> bool {
        // SAFETY: the request writes at most the size that we pass, which is 0.
        unsafe { self.request(GET_RSEQ_CONFIGURATION, 0, 0) != Err(Errno::EIO) }
    }

    /// Whether the thread is at PTRACE_EVENT_STOP: see [`Stop::Paused`] and [`Stop::Group`].
    pub(crate) fn is_at_event_stop(self) -> bool {
        self.signal_code().is_some_and(|code| code >> 8 == libc::PTRACE_EVENT_STOP)
    }

    pub(crate) fn interrupt(self) {
        let _ = self.command(libc::PTRACE_INTERRUPT, 0);
    }

    /// Resumes the thread, delivering `signal` unless it is 0. `to_syscall` adds syscall stops.
    pub(crate) fn resume(self, signal: c_int, to_syscall: bool) {
        let request = if to_syscall { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        let _ = self.command(request, signal);
    }

    /// Runs one instruction. If `signal` has a handler, stops at the handler's entry instead.
    pub(crate) fn single_step(self, signal: c_int) {
        let _ = self.command(libc::PTRACE_SINGLESTEP, signal);
    }

    /// PTRACE_LISTEN: leaves the thread in its group-stop until SIGCONT arrives.
    pub(crate) fn listen(self) {
        let _ = self.command(libc::PTRACE_LISTEN, 0);
    }

    pub(crate) fn detach(self, signal: c_int) {
        let _ = self.command(libc::PTRACE_DETACH, signal);
    }

    pub(crate) fn wait(self) -> Stop {
        loop {
            match wait(self.0.cast_signed(), 0) {
                Ok((_, stop)) => return stop,
                // Retry unless the thread is dead. A retry could then wait for ever, as `waitpid`
                // does not report a dead group leader until its other threads are reaped.
                Err(Errno::EINTR) if !thread_stat::is_dead(self.0) => {}
                Err(_) => return Stop::Gone,
            }
        }
    }

    pub(crate) fn registers(self) -> Option<Registers> {
        arch::ptrace::registers(self.0)
    }

    pub(crate) fn set_registers(self, registers: &Registers) {
        arch::ptrace::set_registers(self.0, registers);
    }

    /// PTRACE_GETEVENTMSG. At a fork, this is the new thread's id. At an exec, it is this thread's
    /// former id. At an exit, it is the status that `wait` will return.
    pub(crate) fn event_message(self) -> Option<u32> {
        // SAFETY: the request writes one unsigned long.
        unsafe { self.get::<u64>(libc::PTRACE_GETEVENTMSG, 0) }.map(|message| message as u32)
    }

    /// The signal that the thread is about to receive. `None` if the thread has since been killed.
    pub(crate) fn signal_info(self) -> Option<libc::siginfo_t> {
        // SAFETY: PTRACE_GETSIGINFO writes one `siginfo_t`, for which any bytes are valid.
        let info: libc::siginfo_t = unsafe { self.get(libc::PTRACE_GETSIGINFO, 0) }?;
        (info.si_code != libc::PTRACE_EVENT_EXIT << 8 | libc::SIGTRAP).then_some(info)
    }

    pub(crate) fn set_signal_info(self, info: &libc::siginfo_t) {
        // SAFETY: PTRACE_SETSIGINFO only reads one `siginfo_t`, and `info` is a valid one.
        let _ = unsafe { self.request(libc::PTRACE_SETSIGINFO, 0, &raw const *info as usize) };
    }

    pub(crate) fn signal_code(self) -> Option<c_int> {
        self.signal_info().map(|info| info.si_code)
    }

    /// If the thread is stopped for a SIGCHLD that reports a death by signal, returns the child's id
    /// in this thread's PID namespace, and that signal.
    pub(crate) fn killed_child(self) -> Option<(u32, c_int)> {
        let info = self.signal_info()?;
        if info.si_signo != libc::SIGCHLD
            || !matches!(info.si_code, libc::CLD_KILLED | libc::CLD_DUMPED)
        {
            return None;
        }
        // SAFETY: the kernel fills in both fields for a SIGCHLD with these codes.
        Some(unsafe { (info.si_pid().cast_unsigned(), info.si_status()) })
    }

    pub(crate) fn send(self, signal: c_int) {
        // SAFETY: the call touches no memory.
        unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) };
    }

    /// The signals that are pending for this thread alone, each with its `si_code`.
    pub(crate) fn pending(self) -> impl Iterator<Item = (c_int, c_int)> {
        let pending = (0..).map_while(move |off| {
            let which = libc::ptrace_peeksiginfo_args { off, flags: 0, nr: 1 };
            // SAFETY: the request reads `which`, and writes at most one `siginfo_t` as `nr` is 1.
            unsafe { self.get(libc::PTRACE_PEEKSIGINFO, &raw const which as usize) }
        });
        pending
            .map(|info: libc::siginfo_t| (info.si_signo, info.si_code))
            .take_while(|&(signal, _)| signal != 0)
    }

    pub(crate) fn has_pending(self, signal: c_int, code: c_int) -> bool {
        self.pending().any(|pending| pending == (signal, code))
    }

    /// The mask of blocked signals, in which bit 0 stands for signal 1.
    pub(crate) fn mask(self) -> Option<u64> {
        // SAFETY: the request writes the 8 bytes that we ask for into a `u64`.
        unsafe { self.get(GET_SIGMASK, size_of::<u64>()) }
    }

    pub(crate) fn set_mask(self, mask: u64) {
        // SAFETY: the request reads only the 8 bytes of `mask`.
        let _ = unsafe { self.request(SET_SIGMASK, size_of::<u64>(), &raw const mask as usize) };
    }

    /// PTRACE_GET_SYSCALL_INFO, at a system call stop. Fails with EIO before Linux 5.3.
    pub(crate) fn syscall(self) -> nix::Result<Syscall> {
        // `struct ptrace_syscall_info`: op and arch, ip, sp, then nr and args (at exit, rval).
        let mut info: [u64; 10] = [0; 10];
        // SAFETY: the request writes at most the size that we pass, which is the buffer's size.
        unsafe { self.request(GET_SYSCALL_INFO, size_of_val(&info), &raw mut info as usize) }?;
        let [head, _, _, first, args @ ..] = info;
        match head as u8 {
            1 => Ok(Syscall::Enter { arch: (head >> 32) as u32, id: first, args }),
            2 => Ok(Syscall::Exit { result: first }),
            _ => Err(Errno::ESRCH),
        }
    }

    /// Whether the two threads share an address space. Returns false if `kcmp` is unavailable.
    pub(crate) fn shares_memory_with(self, other: Self) -> bool {
        const KCMP_VM: c_long = 1;
        let first = c_long::from(self.0);
        let second = c_long::from(other.0);
        // SAFETY: the call touches none of our memory.
        unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0, 0) == 0 }
    }
}
