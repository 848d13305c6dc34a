//! The `select` back end.
//!
//! `select` says that a descriptor is ready but not why. So each wait is followed by one `poll` of
//! the ready descriptors, which distinguishes data, hang-up and error as epoll does.

use std::ffi::c_ulong;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use crate::interest::Interest;
use crate::sys::{self, Event};

const BITS: usize = c_ulong::BITS as usize;

/// How often to check for a hang-up on descriptors that have no read interest. select reports
/// hang-ups only in the read set, where unread data would end every wait at once. So we leave these
/// descriptors out of that set, and call poll(2) on them after each wait.
const HANG_UP_CHECK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Select {
    /// The interest and token of each descriptor, indexed by its number.
    watches: Vec<Option<(Interest, u64)>>,
    // `fd_set` bitmaps, all just long enough for the highest watched descriptor.
    read: Vec<c_ulong>,
    write: Vec<c_ulong>,
    not_read: Vec<c_ulong>,
    // Scratch space, kept so that a wait does not allocate.
    readable: Vec<c_ulong>,
    writable: Vec<c_ulong>,
    polled: Vec<libc::pollfd>,
}

impl Select {
    pub(super) fn add(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        if let Some(Some(_)) = self.watches.get(fd as usize) {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        self.modify(fd, interest, token)
    }

    pub(super) fn modify(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        if let flags @ 1.. = interest.epoll_only_flags() {
            let message = format!(
                "select has no match for the epoll flags {flags:#x}; use the epoll back end"
            );
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        self.watch(fd, interest, token);
        Ok(())
    }

    pub(super) fn watch(&mut self, fd: RawFd, interest: Interest, token: u64) {
        let fd = fd as usize;
        self.resize(self.read.len().max(fd / BITS + 1));
        self.watches[fd] = Some((interest, token));
        let read = interest.contains(Interest::READ);
        self.set_bits(fd, [read, interest.contains(Interest::WRITE), !read]);
    }

    pub(super) fn remove(&mut self, fd: RawFd) {
        self.watches[fd as usize] = None;
        self.set_bits(fd as usize, [false; 3]);
        let last = (0..self.read.len()).rfind(|&word| self.read[word] | self.not_read[word] != 0);
        self.resize(last.map_or(0, |word| word + 1));
    }

    fn resize(&mut self, words: usize) {
        if self.watches.len() < words * BITS {
            self.watches.resize(words * BITS, None);
        }
        for set in [&mut self.read, &mut self.write, &mut self.not_read] {
            set.resize(words, 0);
        }
    }

    fn set_bits(&mut self, fd: usize, values: [bool; 3]) {
        for (set, value) in
            [&mut self.read, &mut self.write, &mut self.not_read].into_iter().zip(values)
        {
            set[fd / BITS] &= !(1 << (fd % BITS));
            set[fd / BITS] |= c_ulong::from(value) << (fd % BITS);
        }
    }

    pub(super) fn wait(&mut self, events: &mut Vec<Event>, block: bool) -> io::Result<()> {
        let timeout = if block {
            self.not_read.iter().any(|&word| word != 0).then_some(HANG_UP_CHECK)
        } else {
            Some(Duration::ZERO)
        };
        loop {
            self.readable.clone_from(&self.read);
            self.writable.clone_from(&self.write);
            sys::select(&mut self.readable, &mut self.writable, timeout)?;
            self.classify(events)?;
            if !block || !events.is_empty() {
                return Ok(());
            }
        }
    }

    fn classify(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        self.polled.clear();
        for word in 0..self.read.len() {
            let mut bits = self.readable[word] | self.writable[word] | self.not_read[word];
            while bits != 0 {
                let fd = word * BITS + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                self.polled.extend(self.watches[fd].map(|(interest, _)| libc::pollfd {
                    fd: fd as RawFd,
                    events: interest.epoll_flags() as _,
                    revents: 0,
                }));
            }
        }
        if self.polled.is_empty() {
            return Ok(());
        }
        sys::poll_now(&mut self.polled)?;
        for polled in self.polled.iter().filter(|polled| polled.revents != 0) {
            // Report POLLNVAL, which an O_PATH descriptor gives, as an error, or we would spin.
            let flags =
                if polled.revents & libc::POLLNVAL != 0 { libc::POLLERR } else { polled.revents };
            let watch = self.watches[polled.fd as usize];
            events.extend(watch.map(|(_, token)| Event { events: flags as u32, u64: token }));
        }
        Ok(())
    }
}
