//! Catches a signal and passes each delivery down a pipe.
//!
//! A signalfd would need the signal blocked in every thread, which cannot be done to threads that
//! already run, and children would inherit the mask. A handler has neither problem.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::SeqCst};

use super::check;

const NO_PIPE: c_int = -1;
/// Signals that cannot be watched, as returning from their handler reruns the faulting instruction.
const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

/// Sent down the pipe instead of a pid, to make the loop check [`Route::overflow`].
const OVERFLOWED: i32 = -1;
/// The most signals to read at once, so that a flood cannot starve the loop's other entries.
const BATCH: usize = 32;

struct Route {
    /// The pid that watches the signal, or 0. In a forked child it is still the parent's pid.
    owner: AtomicI32,
    pipe: AtomicI32,
    /// The number of signal deliveries that did not fit in the pipe.
    overflow: AtomicUsize,
    running_handlers: AtomicU32,
    previous: UnsafeCell<libc::sigaction>,
}

// SAFETY: `previous` is written only by the thread that has just set `owner`. It is read only by
// that thread's `Catcher`, or by the signal handler in a forked child.
unsafe impl Sync for Route {}

/// The state of each signal, indexed by its number. The highest number is 128, on MIPS.
static ROUTES: [Route; 129] = [const {
    Route {
        owner: AtomicI32::new(0),
        pipe: AtomicI32::new(NO_PIPE),
        overflow: AtomicUsize::new(0),
        running_handlers: AtomicU32::new(0),
        // SAFETY: all zeros is a valid `sigaction`.
        previous: UnsafeCell::new(unsafe { std::mem::zeroed() }),
    }
}; 129];

impl Route {
    /// Writes `sender` to the pipe, atomically. Returns false if the pipe was full.
    fn send(&self, sender: i32) -> bool {
        // SAFETY: `write` reads only the four bytes of `sender`, which outlives the call.
        unsafe {
            libc::write(self.pipe.load(SeqCst), (&raw const sender).cast(), size_of::<i32>()) > 0
        }
    }

    fn restore(&self, signo: c_int) {
        // SAFETY: `previous` is what the kernel gave us for this signal.
        unsafe { libc::sigaction(signo, self.previous.get(), null_mut()) };
    }
}

fn own_pid() -> i32 {
    // SAFETY: `getpid` has no preconditions, and is async-signal-safe.
    unsafe { libc::getpid() }
}

extern "C" fn handler(signo: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(route) = ROUTES.get(signo as usize) else {
        return;
    };
    // SAFETY: SA_SIGINFO makes `info` valid, and `si_code` says whether it holds a pid. All the
    // calls are async-signal-safe. The pipe is not closed while `running_handlers` is above 0.
    unsafe {
        let errno = *libc::__errno_location();
        let pid = own_pid();
        let owner = route.owner.load(SeqCst);
        if owner == pid {
            let has_sender = match (*info).si_code {
                libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL | libc::SI_MESGQ => true,
                code => signo == libc::SIGCHLD && code > 0,
            };
            route.running_handlers.fetch_add(1, SeqCst);
            if !route.send(if has_sender { (*info).si_pid() } else { 0 }) {
                route.overflow.fetch_add(1, SeqCst);
                // Try to wake the loop, in case it emptied the pipe before we counted the overflow.
                route.send(OVERFLOWED);
            }
            route.running_handlers.fetch_sub(1, SeqCst);
        } else if owner != 0 {
            // This is a forked child, where no loop watches the signal. Restore the earlier
            // disposition and resend the signal, which arrives once this handler returns.
            route.restore(signo);
            let thread = libc::syscall(libc::SYS_gettid);
            libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, thread, signo, info);
        }
        *libc::__errno_location() = errno;
    }
}

/// Keeps our handler installed for a signal. Dropping it restores the previous disposition.
pub(crate) struct Catcher {
    signo: c_int,
    owner: i32,
    _writer: OwnedFd,
}

impl Catcher {
    /// Catches `signo`, and returns the pipe to give to [`read_senders`].
    pub(crate) fn new(signo: c_int) -> io::Result<(Self, File)> {
        let uncatchable = || {
            let message =
                format!("signal {signo} cannot be watched: it is unknown, uncatchable or a fault");
            io::Error::new(ErrorKind::InvalidInput, message)
        };
        let route = ROUTES.get(signo as usize).ok_or_else(uncatchable)?;
        if FAULTS.contains(&signo) {
            return Err(uncatchable());
        }
        let (reader, writer) = super::pipe()?;
        let owner = own_pid();
        let last_owner = route.owner.swap(owner, SeqCst);
        if last_owner == owner {
            let message = format!(
                "signal {signo} is already watched in this process: remove that entry first"
            );
            return Err(io::Error::new(ErrorKind::AlreadyExists, message));
        }
        if last_owner != 0 {
            // We are a forked child, and inherited the parent's count of handlers, so reset it.
            route.running_handlers.store(0, SeqCst);
        }
        route.overflow.store(0, SeqCst);
        route.pipe.store(writer.as_raw_fd(), SeqCst);
        if install(signo, route).is_err() {
            route.pipe.store(NO_PIPE, SeqCst);
            route.owner.store(0, SeqCst);
            return Err(uncatchable());
        }
        Ok((Self { signo, owner, _writer: writer }, reader))
    }

    pub(crate) fn signo(&self) -> c_int {
        self.signo
    }
}

fn install(signo: c_int, route: &Route) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction` and `sigset_t`, each pointer is to a local, and
    // `handler` has the signature that SA_SIGINFO calls for. The caller owns `route`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        let mut previous = action;
        action.sa_sigaction = handler as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        check(libc::sigaction(signo, std::ptr::null(), &mut previous))?;
        // A forked child may have inherited our handler. Do not save that as the previous action.
        if previous.sa_sigaction != action.sa_sigaction {
            *route.previous.get() = previous;
        }
        check(libc::sigaction(signo, &action, null_mut()))?;
        // Unblock the signal: a mask inherited from the parent process might block it for good.
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signo);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
        Ok(())
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        // In a forked child, leave the handler installed, since the child's own loop may be using
        // it. If no loop is, the handler uninstalls itself at the next signal.
        if self.owner != own_pid() {
            return;
        }
        let route = &ROUTES[self.signo as usize];
        route.restore(self.signo);
        route.pipe.store(NO_PIPE, SeqCst);
        // Wait for handlers on other threads, which may still write to the pipe, before closing it.
        while route.running_handlers.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        route.owner.store(0, SeqCst);
    }
}

/// Reads a batch of deliveries of `signo` from `pipe`, and yields each sender's pid. Deliveries
/// that did not fit in the pipe are queued again, with pid 0.
pub(crate) fn read_senders(signo: c_int, mut pipe: &File) -> impl Iterator<Item = i32> + use<> {
    let mut records = [[0; size_of::<i32>()]; BATCH];
    // The only possible error is an empty pipe.
    let bytes = pipe.read(records.as_flattened_mut()).unwrap_or(0);
    let route = &ROUTES[signo as usize];
    for _ in 0..route.overflow.load(SeqCst).min(BATCH) {
        if route.send(0) {
            route.overflow.fetch_sub(1, SeqCst);
        }
    }
    let senders = records.into_iter().take(bytes / size_of::<i32>()).map(i32::from_ne_bytes);
    senders.filter(|&sender| sender != OVERFLOWED)
}
