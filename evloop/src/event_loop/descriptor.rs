//! Entries that wait for a descriptor. Signals and wakers are built on them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use super::state::{Callback, Descriptor, EventLoop, Handle};
use crate::interest::{Interest, Ready};
use crate::markers;
use crate::slab::Key;
use crate::sys::{self, signal::Catcher};

const WARM_BATCH: usize = 32;

/// Why a descriptor's callback is called.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct IoEvent {
    /// The entry that the callback belongs to.
    pub handle: Handle,
    /// What the descriptor is ready for.
    pub ready: Ready,
}

/// The poller's token for an entry: its index, and the low 32 bits of its id. The id exposes a
/// stale event after the index is reused. 32 bits suffice, as no event outlives its `round`.
fn token(key: Key) -> u64 {
    key.id() << 32 | u64::from(key.index)
}

impl EventLoop {
    /// Calls `callback` in every round in which `source` is ready for `interest`, has hung up or
    /// has an error. Regular files and `/dev/null` are always ready.
    ///
    /// The loop owns `source`, and deregisters it before dropping it. To use `source` elsewhere
    /// too, or to keep it if this call fails, pass an [`Rc`](std::rc::Rc). Make `source`
    /// non-blocking if the callback reads or writes more than once.
    ///
    /// # Errors
    /// If this loop already watches the descriptor, or the back end cannot serve `interest`.
    pub fn add_io<S: AsFd + 'static>(
        &mut self,
        source: S,
        interest: Interest,
        mut callback: impl FnMut(&mut EventLoop, &S, IoEvent) + 'static,
    ) -> io::Result<Handle> {
        let fd = source.as_fd().as_raw_fd();
        let callback = move |ev: &mut Self, key, ready| {
            callback(ev, &source, IoEvent { handle: Handle(key), ready })
        };
        self.add_descriptor(fd, interest, None, Box::new(callback))
    }

    /// Changes the interest of an entry made by [`add_io`](Self::add_io). Events outside the new
    /// interest are not delivered, even if they are already pending in the current round.
    ///
    /// # Errors
    /// If `handle` names no such entry, or the back end does not support `interest`.
    pub fn set_interest(&mut self, handle: Handle, interest: Interest) -> io::Result<()> {
        let Some(entry) =
            self.descriptors.get_mut(handle.0).filter(|entry| entry.catcher.is_none())
        else {
            let message =
                format!("entry {} was removed, or is not a descriptor of this loop", handle.id());
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        };
        // With flags such as EPOLLONESHOT, setting the same interest again re-arms the descriptor.
        if interest != entry.interest || interest.epoll_only_flags() != 0 {
            self.poller.modify(entry.fd, interest, token(handle.0))?;
            entry.interest = interest;
            self.alert_outer_loop();
        }
        Ok(())
    }

    pub(super) fn add_descriptor(
        &mut self,
        fd: RawFd,
        interest: Interest,
        catcher: Option<Box<Catcher>>,
        callback: Callback,
    ) -> io::Result<Handle> {
        let signo = catcher.as_ref().map(|catcher| catcher.signo());
        let entry = Descriptor { fd, interest, catcher, callback: Some(callback) };
        let key = self.descriptors.next_key();
        self.poller.add(fd, interest, token(key))?;
        self.descriptors.insert(key, entry);
        self.announce(key.id());
        match signo {
            Some(signo) => markers::ev_add_signal(key.id(), signo),
            None => markers::ev_add_read_write(key.id(), fd, interest.epoll_flags()),
        }
        self.alert_outer_loop();
        Ok(Handle(key))
    }

    #[inline(never)]
    pub(super) fn remove_descriptor(&mut self, key: Key) -> bool {
        let Some(entry) = self.descriptors.take(key) else {
            return false;
        };
        // Deregister first: epoll keeps reporting a closed descriptor that has a duplicate.
        self.poller.remove(entry.fd);
        markers::ev_del(key.id());
        true
    }

    /// Prefetches the next batch of callbacks, each of which would otherwise be a cache miss.
    #[inline(never)]
    fn warm_up(&mut self) {
        for event in self.events[self.next_event..].iter().take(WARM_BATCH) {
            if let Some((_, Descriptor { callback: Some(callback), .. })) =
                self.descriptors.at(event.u64 as u32)
            {
                sys::prefetch(&**callback);
            }
        }
    }

    #[inline]
    pub(super) fn dispatch_descriptors(&mut self) {
        while let Some(&event) = self.events.get(self.next_event) {
            if self.next_event % WARM_BATCH == 1 {
                self.warm_up();
            }
            self.next_event += 1;
            let Some((key, entry)) = self.descriptors.at(event.u64 as u32) else {
                continue;
            };
            if token(key) != { event.u64 } {
                continue;
            }
            let Some(ready) = entry.interest.filter(event.events) else {
                continue;
            };
            let Some(mut callback) = entry.callback.take() else {
                continue;
            };
            let fd = entry.fd;
            let is_signal = entry.catcher.is_some();
            self.guard(key, |ev| {
                if is_signal {
                    // Fire no markers here: a signal's callback fires its own, once per delivery.
                    return callback(ev, key, ready);
                }
                markers::trigger_read_write(fd, key.id(), ready.epoll_flags());
                ev.call(key.id(), |ev| callback(ev, key, ready));
            });
            if let Some(entry) = self.descriptors.get_mut(key) {
                entry.callback = Some(callback);
            }
        }
    }
}
