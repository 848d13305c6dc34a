//! Orders to a capture that is running, from other threads: the back ends' part of a live test.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{During, Error, Result};

/// An order is one datagram, so that it arrives whole or not at all.
const MAX_ORDER: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Tell the sink the time as soon as all earlier events have reached it.
    Flush,
    /// From now on, hold each thread whose hit fits one of these specs. Such a hit comes right
    /// after a `What::Switch` of its thread.
    PauseAt(Vec<String>),
    /// Let the thread go on, if it is still held at its hit of this time.
    Resume { tid: u32, time: u64 },
}

/// Both ends of the channel. The agent is a fork, and so has a copy.
#[derive(Debug)]
pub(crate) struct Remote {
    sender: UnixDatagram,
    receiver: UnixDatagram,
    /// Set if a process traces itself: only this thread, and those that it starts, give hits.
    pub(crate) own_thread: Option<u32>,
    /// The target, before the sink hears that all is armed.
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

    /// The next order, if one waits. `buffer` is kept by the caller between calls.
    pub(super) fn receive(&self, buffer: &mut Vec<u8>) -> Option<Order> {
        buffer.resize(MAX_ORDER, 0);
        let length = self.receiver.recv(buffer).ok()?;
        serde_json::from_slice(&buffer[..length]).ok()
    }

    /// Readable while an order waits.
    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}
