//! The agent's end of the socket. A caller that has stopped reading must not keep it from detaching.

use std::io::{self, ErrorKind, Write};

use crate::sys::helper::Link;

/// A write blocks while the socket is full. Once the caller has asked us to stop, it buffers instead.
pub(super) struct Outbox<'a> {
    link: &'a Link,
    kept: Vec<u8>,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(link: &'a Link) -> Self {
        Self { link, kept: Vec::new() }
    }

    /// Sends what was kept. Call it once the target is free.
    pub(super) fn finish(self) -> io::Result<()> {
        self.link.data().write_all(&self.kept)
    }
}

impl Write for Outbox<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.kept.is_empty() {
            // The helper's timer interrupts a write that blocks.
            match self.link.data().write(bytes) {
                Err(error)
                    if error.kind() == ErrorKind::Interrupted && self.link.is_stop_requested() => {}
                result => return result,
            }
        }
        self.kept.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
