//! Registers signal callbacks with the loop.

use std::io;
use std::os::fd::AsRawFd;

use super::{EventLoop, Handle};
use crate::interest::Interest;
use crate::markers;
use crate::sys::signal::{Catcher, read_senders};

/// One delivery of a signal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SignalEvent {
    /// The entry that the callback belongs to.
    pub handle: Handle,
    /// The signal's number.
    pub signo: i32,
    /// The pid of the sender or, for `SIGCHLD`, of the child. It is 0 if the kernel or a process
    /// outside this PID namespace sent the signal, or if thousands of deliveries were already
    /// queued.
    pub pid: i32,
}

type Callback = Box<dyn FnMut(&mut EventLoop, SignalEvent)>;

impl EventLoop {
    /// Calls `callback`, on the loop's thread, each time the process gets signal `signo`.
    ///
    /// It works even if other threads are already running. It blocks no signal, so children start
    /// with a clean mask, and it unblocks `signo` in the calling thread. Removing the entry
    /// restores the signal's earlier disposition. A forked child also gets that disposition.
    ///
    /// # Errors
    /// If a loop of this process already watches the signal, or it cannot be caught (`SIGKILL`,
    /// `SIGSTOP`) or survived (`SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE`).
    pub fn add_signal(
        &mut self,
        signo: i32,
        callback: impl FnMut(&mut EventLoop, SignalEvent) + 'static,
    ) -> io::Result<Handle> {
        self.add_boxed_signal(signo, Box::new(callback))
    }

    /// This is not generic, so that its markers are not duplicated for each closure type.
    fn add_boxed_signal(&mut self, signo: i32, mut callback: Callback) -> io::Result<Handle> {
        let (catcher, pipe) = Catcher::new(signo)?;
        let fd = pipe.as_raw_fd();
        let deliver = move |ev: &mut Self, key, _| {
            for pid in read_senders(signo, &pipe) {
                if ev.descriptors.get_mut(key).is_none() {
                    break;
                }
                markers::trigger_signal(signo, pid, key.id());
                ev.call(key.id(), |ev| {
                    callback(ev, SignalEvent { handle: Handle(key), signo, pid })
                });
            }
        };
        self.add_descriptor(fd, Interest::READ, Some(Box::new(catcher)), Box::new(deliver))
    }
}
