//! The channel through which a live test's threads send orders to a running capture.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{During, Error, Result};

/// The maximum size of an order in bytes. Each is sent as one datagram, so that it arrives whole.
const MAX_ORDER: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Deliver all events so far, and then advance the sink's time.
    Flush,
    /// From now on, pause a thread when it has a hit that matches one of these specs. To signal the
    /// pause, a `What::Switch` event for that thread is sent just before the hit.
    PauseAt(Vec<String>),
    /// Resume the thread, if it is still paused at the hit with this timestamp.
    Resume { tid: u32, time: u64 },
}

/// The channel for orders to the back end. An agent inherits the receiving end when it is forked.
#[derive(Debug)]
pub(crate) struct Remote {
    sender: UnixDatagram,
    receiver: UnixDatagram,
    /// When a process traces itself, only hits from this thread and the threads it starts count.
    pub(crate) own_thread: Option<u32>,
    /// The target's pid. It is set before the sink is told that all probes are armed.
    pub(crate) pid: OnceLock<u32>,
}

impl Remote {
    pub(crate) fn new(own_thread: Option<u32>) -> Result<Self> {
        let (sender, receiver) = UnixDatagram::pair()?;
        sender.set_write_timeout(Some(Duration::from_secs(10)))?;
        receiver.set_nonblocking(true)?;
        Ok(Self { sender, receiver, own_thread, pid: OnceLock::new() })
    }

    pub(crate) fn send(&self, order: &Order) -> Result<()> {
        let bytes = serde_json::to_vec(order).map_err(Error::new)?;
        if bytes.len() > MAX_ORDER {
            return Err(Error::new(format!("the events to pause at take over {MAX_ORDER} bytes")));
        }
        loop {
            match self.sender.send(&bytes) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                sent => return sent.map(drop).during(|| "the back end takes no orders"),
            }
        }
    }

    /// Returns the next order, if there is one. `buffer` is scratch space that the caller reuses.
    pub(super) fn receive(&self, buffer: &mut Vec<u8>) -> Option<Order> {
        buffer.resize(MAX_ORDER, 0);
        let length = self.receiver.recv(buffer).ok()?;
        serde_json::from_slice(&buffer[..length]).ok()
    }

    /// Returns a descriptor that is readable while an order is waiting.
    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}
