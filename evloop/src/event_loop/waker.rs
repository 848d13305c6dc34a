//! Waking the loop from another thread.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use super::{EventLoop, Handle};
use crate::interest::Interest;
use crate::sys;

/// Makes a loop run a callback. It can be cloned, and sent to any thread.
#[derive(Clone, Debug)]
pub struct Waker {
    eventfd: Arc<File>,
    handle: Handle,
}

impl Waker {
    /// Makes the loop run the callback after this call. Several calls may result in a single run.
    ///
    /// It never blocks, and does nothing once the entry or the loop is gone.
    pub fn wake(&self) {
        // The only possible error is a full counter, and then a wake-up is pending anyway.
        let _ = (&*self.eventfd).write(&1_u64.to_ne_bytes());
    }

    /// The waker's entry, for [`EventLoop::remove`].
    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl EventLoop {
    /// Calls `callback`, with its own handle, after each [`Waker::wake`].
    ///
    /// ```
    /// let mut ev = evloop::EventLoop::new()?;
    /// let waker = ev.add_waker(|ev, _| ev.stop())?;
    /// std::thread::spawn(move || waker.wake());
    /// ev.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn add_waker(
        &mut self,
        mut callback: impl FnMut(&mut EventLoop, Handle) + 'static,
    ) -> io::Result<Waker> {
        let eventfd = Arc::new(sys::eventfd()?);
        let handle =
            self.add_io(Arc::clone(&eventfd), Interest::READ, move |ev, eventfd, event| {
                // Reset the eventfd first, so that a wake during the callback is not lost.
                if (&**eventfd).read(&mut [0; 8]).is_ok() {
                    callback(ev, event.handle);
                }
            })?;
        Ok(Waker { eventfd, handle })
    }
}
