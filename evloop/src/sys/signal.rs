//! Catches a signal and passes each delivery down a pipe.
//!
//! A signalfd would need the signal blocked in every thread, which cannot be done to threads that
//! already run, and children would inherit the mask. A handler has neither problem.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};

use super::check;

const NO_PIPE: c_int = -1;
/// Signals that we refuse, since returning from their handler reruns the faulting instruction.
const FAULTS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

struct Route {
    pipe: AtomicI32,
    running_handlers: AtomicU32,
}

/// Indexed by signal number. MIPS has the most signals, 128.
static ROUTES: [Route; 129] =
    [const { Route { pipe: AtomicI32::new(NO_PIPE), running_handlers: AtomicU32::new(0) } }; 129];

/// The sender's pid, then the receiver's. It is under PIPE_BUF, so its write is atomic.
type Record = [[u8; 4]; 2];

extern "C" fn handler(signo: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(route) = ROUTES.get(signo as usize) else {
        return;
    };
    route.running_handlers.fetch_add(1, SeqCst);
    // SAFETY: SA_SIGINFO makes `info` valid, and its code says whether it holds a pid. The calls
    // are async-signal-safe. The pipe stays open while `running_handlers` counts us.
    unsafe {
        let errno = *libc::__errno_location();
        let has_sender = match (*info).si_code {
            libc::SI_USER | libc::SI_QUEUE | libc::SI_TKILL | libc::SI_MESGQ => true,
            code => signo == libc::SIGCHLD && code > 0,
        };
        let sender = if has_sender { (*info).si_pid() } else { 0 };
        let record: Record = [sender.to_ne_bytes(), libc::getpid().to_ne_bytes()];
        // If the pipe is full, this delivery is dropped, much as pending signals are merged.
        libc::write(route.pipe.load(SeqCst), record.as_ptr().cast(), size_of::<Record>());
        *libc::__errno_location() = errno;
    }
    route.running_handlers.fetch_sub(1, SeqCst);
}

/// Keeps a signal caught. Dropping it puts the earlier disposition back.
pub(crate) struct Catcher {
    signo: c_int,
    previous: libc::sigaction,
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
        if route.pipe.compare_exchange(NO_PIPE, writer.as_raw_fd(), SeqCst, SeqCst).is_err() {
            let message = format!(
                "signal {signo} is already watched in this process: remove that entry first"
            );
            return Err(io::Error::new(ErrorKind::AlreadyExists, message));
        }
        match install(signo) {
            Ok(previous) => Ok((Self { signo, previous, _writer: writer }, reader)),
            Err(_) => {
                route.pipe.store(NO_PIPE, SeqCst);
                Err(uncatchable())
            }
        }
    }

    pub(crate) fn signo(&self) -> c_int {
        self.signo
    }
}

/// Installs the handler, and returns the disposition it replaced.
fn install(signo: c_int) -> io::Result<libc::sigaction> {
    // SAFETY: all zeros is a valid `sigaction` and `sigset_t`, each pointer is to a local, and
    // `handler` has the signature that SA_SIGINFO calls for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        let mut previous = action;
        action.sa_sigaction = handler as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        check(libc::sigaction(signo, &action, &mut previous))?;
        // Unblock the signal: a mask inherited from the parent process might block it for good.
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, signo);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
        Ok(previous)
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        // SAFETY: `previous` is what the kernel gave us for this signal.
        unsafe { libc::sigaction(self.signo, &self.previous, null_mut()) };
        let route = &ROUTES[self.signo as usize];
        route.pipe.store(NO_PIPE, SeqCst);
        // Wait for handlers on other threads, which may still write to the pipe, before closing it.
        while route.running_handlers.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
    }
}

/// Reads up to 32 deliveries from `pipe`, and returns each sender's pid. The limit keeps a flood of
/// signals from starving other entries.
pub(crate) fn read_senders(mut pipe: &File) -> impl Iterator<Item = i32> + use<> {
    let mut records = [Record::default(); 32];
    // The only possible error is an empty pipe.
    let bytes = pipe.read(records.as_flattened_mut().as_flattened_mut()).unwrap_or(0);
    // A forked child shares the handler and the pipe, so skip the signals that it received.
    let us = std::process::id().to_ne_bytes();
    records
        .into_iter()
        .take(bytes / size_of::<Record>())
        .filter(move |[_, receiver]| *receiver == us)
        .map(|[sender, _]| i32::from_ne_bytes(sender))
}
