//! Lets another thread wake the event loop.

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
    /// Makes the loop run the waker's callback after this call. Several calls may result in a
    /// single run.
    ///
    /// It never blocks, and does nothing once the waker is removed or the loop is dropped.
    pub fn wake(&self) {
        // The only possible error is a full counter, and then a wake-up is pending anyway.
        let _ = (&*self.eventfd).write(&1_u64.to_ne_bytes());
    }

    /// The handle to pass to [`EventLoop::remove`] to remove this waker.
    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl EventLoop {
    /// Creates a waker. After a [`Waker::wake`], the loop calls `callback` with the waker's handle.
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
