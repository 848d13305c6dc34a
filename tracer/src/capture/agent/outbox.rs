//! The agent's end of its socket to the caller. A full socket never keeps the agent from detaching.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;

use crate::sys::helper::{Link, TICK};

/// How many ticks (five seconds' worth) a write may block before we assume a deadlock.
const MAX_STALLED_TICKS: u32 = 5000 / TICK as u32;

/// A writer that blocks on a full socket. Once the caller asks us to stop, it buffers instead.
pub(super) struct Outbox<'a> {
    link: &'a Link,
    kept: Vec<u8>,
    /// Whether we are tracing the caller itself. If so, blocking on a full socket can deadlock.
    is_caller_traced: bool,
    stalled_ticks: u32,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(link: &'a Link, is_caller_traced: bool) -> Self {
        Self { link, kept: Vec::new(), is_caller_traced, stalled_ticks: 0 }
    }

    /// Sends the buffered bytes. This may block, so call it only after detaching from the target.
    pub(super) fn finish(self) -> io::Result<()> {
        self.link.data().write_all(&self.kept)
    }
}

impl Write for Outbox<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.kept.is_empty() {
            // The helper's timer interrupts a write that blocks.
            let result = self.link.data().write(bytes);
            if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
                self.stalled_ticks = 0;
                return result;
            }
            self.stalled_ticks += 1;
            if self.is_caller_traced && self.stalled_ticks > MAX_STALLED_TICKS {
                // The agent sees this shutdown as a stop request and detaches, ending the deadlock.
                self.link.data().shutdown(Shutdown::Read)?;
            }
            if !self.link.is_stop_requested() {
                return result;
            }
        }
        self.kept.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
