//! The epoll back end.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use crate::interest::Interest;
use crate::sys::{self, Event};

pub(super) struct Epoll {
    fd: OwnedFd,
    watched: usize,
    /// Files that epoll refuses, such as regular files. As with select, they are always ready.
    files: BTreeMap<RawFd, Event>,
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { fd: sys::epoll_create()?, watched: 0, files: BTreeMap::new() })
    }

    pub(super) fn add(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        if self.files.contains_key(&fd) {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        match sys::epoll_ctl(self.as_fd(), libc::EPOLL_CTL_ADD, fd, event(interest, token)) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                self.watch_file(fd, interest, token)
            }
            result => result.map(|()| self.watched += 1),
        }
    }

    pub(super) fn modify(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        if self.files.contains_key(&fd) {
            return self.watch_file(fd, interest, token);
        }
        sys::epoll_ctl(self.as_fd(), libc::EPOLL_CTL_MOD, fd, event(interest, token))
    }

    pub(super) fn remove(&mut self, fd: RawFd) {
        if self.files.remove(&fd).is_none() {
            // Ignore the error: this fails only if the descriptor was already closed by other code.
            let _ = sys::epoll_ctl(self.as_fd(), libc::EPOLL_CTL_DEL, fd, event(Interest::NONE, 0));
            self.watched -= 1;
        }
    }

    fn watch_file(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        if let flags @ 1.. = interest.epoll_only_flags() {
            let message = format!(
                "it is a file, which is always ready; leave out the epoll flags {flags:#x}"
            );
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        self.files.insert(fd, event(interest, token));
        Ok(())
    }

    pub(super) fn ready_files(&self) -> impl Iterator<Item = Event> {
        self.files.values().copied().filter(|event| event.events != 0)
    }

    #[inline]
    pub(super) fn wait(&self, events: &mut Vec<Event>, block: bool) -> io::Result<()> {
        // Make room for every descriptor, so that one wait reports all ready ones, as select does.
        events.reserve(self.watched + self.files.len());
        if self.files.is_empty() {
            return sys::epoll_wait(self.as_fd(), events, block);
        }
        sys::epoll_wait(self.as_fd(), events, block && self.ready_files().next().is_none())?;
        events.extend(self.ready_files());
        Ok(())
    }
}

impl AsFd for Epoll {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn event(interest: Interest, token: u64) -> Event {
    Event { events: interest.epoll_flags(), u64: token }
}
