//! The ptrace requests and `waitpid`, made safe.
//!
//! nix's versions fail on real-time signals and lack PTRACE_LISTEN. A thread can be killed at any
//! moment, so every request can fail; its death is then reported like any other.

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

/// Why a thread stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// It is about to get this signal.
    Signal(c_int),
    /// It is entering or leaving a system call.
    Syscall,
    /// Job control stopped its process.
    Group,
    /// We interrupted it, or it is new, or job control has continued it.
    Paused,
    /// It has created a thread or a process.
    Fork,
    Exec,
    /// It is about to end.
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

/// Stops that have been collected and not yet dealt with.
pub(crate) type Backlog = VecDeque<(Tracee, Stop)>;

pub(crate) fn is_queued(backlog: &Backlog, tracee: Tracee) -> bool {
    backlog.iter().any(|&(stopped, _)| stopped == tracee)
}

/// A stop at the entry or the exit of a system call.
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

/// The next stop of any thread. Fails with EINTR at a tick, and with ECHILD when none is left.
pub(crate) fn next_stop() -> nix::Result<(Tracee, Stop)> {
    wait(-1, 0)
}

/// A stop that has already happened.
pub(crate) fn ready_stop() -> Option<(Tracee, Stop)> {
    wait(-1, libc::WNOHANG).ok()
}

/// Whether [`next_stop`] has any thread to wait for. It takes no stop away.
pub(crate) fn has_tracees() -> bool {
    use nix::sys::wait::{Id, WaitPidFlag as Flag, waitid};
    waitid(Id::All, Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT | Flag::__WALL)
        != Err(Errno::ECHILD)
}

/// Whether `signal` stops or continues a process, which breaks a wait even without a tracer.
pub(crate) fn is_job_control(signal: c_int) -> bool {
    matches!(signal, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU | libc::SIGCONT)
}

pub(crate) const FAULT_SIGNALS: [c_int; 4] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

/// Whether an instruction raised the signal with this `si_code`, rather than a process sent it.
pub(crate) fn is_fault(signal: c_int, code: c_int) -> bool {
    FAULT_SIGNALS.contains(&signal) && code > 0
}

/// A signal's bit in a mask.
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
        // SAFETY: the caller's promise.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) })
    }

    /// A request whose `data` is a number.
    fn command(self, request: u32, data: c_int) -> nix::Result<()> {
        // SAFETY: this module passes only requests that touch none of our memory.
        unsafe { self.request(request, 0, data as usize) }.map(drop)
    }

    /// # Safety
    /// `request` must write at most a `T`, for which any bytes are valid.
    unsafe fn get<T>(self, request: u32, address: usize) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut value: T = mem::zeroed();
            self.request(request, address, &raw mut value as usize).ok().map(|_| value)
        }
    }

    /// PTRACE_SEIZE, with options that follow its children. Returns false if it is dead, or is
    /// already ours as the child of a tracee. The error is the reason, for a message.
    pub(crate) fn seize_if_new(self) -> Result<bool, String> {
        let Err(error) = self.command(libc::PTRACE_SEIZE, OPTIONS) else { return Ok(true) };
        match thread_stat::tracer(self.0) {
            Some(tracer) if tracer == std::process::id() => Ok(false),
            _ if thread_stat::is_dead(self.0) => Ok(false),
            Some(tracer) => Err(format!("process {tracer} is tracing it already")),
            None => Err(std::io::Error::from(error).to_string()),
        }
    }

    /// A few waits fail with EINTR at any ptrace stop, even for a `signal` that is ignored. This
    /// restarts them unless a handler runs. A timed wait is left alone: its timer would restart.
    /// `has_had_handler` remembers whether a handler has ever broken such a wait of this thread.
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

    /// After [`Self::restart_endless_wait`]: whether a wait still fails with EINTR that would have
    /// gone on untraced. `signal` is the one that stopped it, or 0 for PTRACE_INTERRUPT.
    pub(crate) fn has_broken_wait(self, signal: c_int) -> bool {
        let has_failed = |registers: Registers| {
            registers.syscall_number() >= 0 && registers.syscall_result() == -i64::from(libc::EINTR)
        };
        self.registers().is_some_and(has_failed)
            && (signal == 0 || thread_stat::ignores(self.0, signal))
    }

    /// Sets or clears PTRACE_O_SUSPEND_SECCOMP, and returns whether it could. That takes
    /// CAP_SYS_ADMIN.
    pub(crate) fn suspend_seccomp(self, suspend: bool) -> bool {
        let extra = if suspend { libc::PTRACE_O_SUSPEND_SECCOMP } else { 0 };
        self.command(libc::PTRACE_SETOPTIONS, OPTIONS | extra).is_ok()
    }

    /// The address of its `struct rseq`, if it has one. Kernels before 5.13 do not say.
    pub(crate) fn rseq_area(self) -> Option<u64> {
        // SAFETY: the request writes at most as many bytes as it is told.
        let address: u64 = unsafe { self.get(GET_RSEQ_CONFIGURATION, size_of::<u64>()) }?;
        (address != 0).then_some(address)
    }

    pub(crate) fn interrupt(self) {
        let _ = self.command(libc::PTRACE_INTERRUPT, 0);
    }

    /// Lets it run, with `signal` unless that is 0, and perhaps only to its next system call.
    pub(crate) fn resume(self, signal: c_int, to_syscall: bool) {
        let request = if to_syscall { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        let _ = self.command(request, signal);
    }

    /// Runs one instruction. With a `signal`, it stops at the first one of the handler instead.
    pub(crate) fn single_step(self, signal: c_int) {
        let _ = self.command(libc::PTRACE_SINGLESTEP, signal);
    }

    /// Leaves it stopped by job control, until SIGCONT.
    pub(crate) fn listen(self) {
        let _ = self.command(libc::PTRACE_LISTEN, 0);
    }

    pub(crate) fn detach(self, signal: c_int) {
        let _ = self.command(libc::PTRACE_DETACH, signal);
    }

    /// Waits for this thread alone.
    pub(crate) fn wait(self) -> Stop {
        loop {
            match wait(self.0.cast_signed(), 0) {
                Ok((_, stop)) => return stop,
                // A dead leader is not reported while its other threads wait for us.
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

    /// PTRACE_GETEVENTMSG. At a fork it is the new thread's id, at an exec the id that this thread
    /// had before, and at an exit the status that `wait` will give.
    pub(crate) fn event_message(self) -> Option<u32> {
        // SAFETY: the request writes one unsigned long.
        unsafe { self.get::<u64>(libc::PTRACE_GETEVENTMSG, 0) }.map(|message| message as u32)
    }

    /// The signal that it is about to get; `None` if it was killed since it stopped.
    pub(crate) fn signal_info(self) -> Option<libc::siginfo_t> {
        // SAFETY: the request writes exactly this plain struct.
        let info: libc::siginfo_t = unsafe { self.get(libc::PTRACE_GETSIGINFO, 0) }?;
        (info.si_code != libc::PTRACE_EVENT_EXIT << 8 | libc::SIGTRAP).then_some(info)
    }

    pub(crate) fn set_signal_info(self, info: &libc::siginfo_t) {
        // SAFETY: the request reads exactly this struct.
        let _ = unsafe { self.request(libc::PTRACE_SETSIGINFO, 0, &raw const *info as usize) };
    }

    /// The `si_code` of [`Self::signal_info`].
    pub(crate) fn signal_code(self) -> Option<c_int> {
        self.signal_info().map(|info| info.si_code)
    }

    /// Sends `signal` to this thread alone.
    pub(crate) fn send(self, signal: c_int) {
        // SAFETY: the call touches no memory.
        unsafe { libc::syscall(libc::SYS_tkill, self.0, signal) };
    }

    /// The signals that are pending for this thread alone, each with its `si_code`.
    pub(crate) fn pending(self) -> impl Iterator<Item = (c_int, c_int)> {
        let pending = (0..).map_while(move |off| {
            let which = libc::ptrace_peeksiginfo_args { off, flags: 0, nr: 1 };
            // SAFETY: the request reads `which`, and writes at most one such plain struct.
            unsafe { self.get(libc::PTRACE_PEEKSIGINFO, &raw const which as usize) }
        });
        pending
            .map(|info: libc::siginfo_t| (info.si_signo, info.si_code))
            .take_while(|&(signal, _)| signal != 0)
    }

    pub(crate) fn has_pending(self, signal: c_int, code: c_int) -> bool {
        self.pending().any(|pending| pending == (signal, code))
    }

    /// The blocked signals; bit 0 is signal 1.
    pub(crate) fn mask(self) -> Option<u64> {
        // SAFETY: the request writes as many bytes as it is told.
        unsafe { self.get(GET_SIGMASK, size_of::<u64>()) }
    }

    pub(crate) fn set_mask(self, mask: u64) {
        // SAFETY: the request reads as many bytes as it is told.
        let _ = unsafe { self.request(SET_SIGMASK, size_of::<u64>(), &raw const mask as usize) };
    }

    /// PTRACE_GET_SYSCALL_INFO, at a system call stop. Fails with EIO before Linux 5.3.
    pub(crate) fn syscall(self) -> nix::Result<Syscall> {
        // The direction and ABI, two pointers, and then the number and arguments, or the result.
        let mut info: [u64; 10] = [0; 10];
        // SAFETY: the request writes at most as many bytes as it is told.
        unsafe { self.request(GET_SYSCALL_INFO, size_of_val(&info), &raw mut info as usize) }?;
        let [head, _, _, first, args @ ..] = info;
        match head as u8 {
            1 => Ok(Syscall::Enter { arch: (head >> 32) as u32, id: first, args }),
            2 => Ok(Syscall::Exit { result: first }),
            _ => Err(Errno::ESRCH),
        }
    }

    /// Whether both use one address space. It is false where the kernel will not say.
    pub(crate) fn shares_memory_with(self, other: Self) -> bool {
        const KCMP_VM: c_long = 1;
        let first = c_long::from(self.0);
        let second = c_long::from(other.0);
        // SAFETY: the call touches none of our memory.
        unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0, 0) == 0 }
    }
}
