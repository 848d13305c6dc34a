//! The events to watch a descriptor for, and the readiness that is reported for it.

use std::ops::BitOr;

// poll(2) and epoll use the same values for these flags, so both back ends can share them.
const IN: u32 = libc::EPOLLIN as u32;
const OUT: u32 = libc::EPOLLOUT as u32;
const ERR: u32 = libc::EPOLLERR as u32;
const HUP: u32 = libc::EPOLLHUP as u32;

/// What to watch a descriptor for. Combine with `|`.
///
/// Hang-ups and errors are reported whatever the interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest(u32);

impl Interest {
    /// Watches for nothing but hang-ups and errors. Use it to pause an entry.
    pub const NONE: Self = Self(0);
    /// A read would not block.
    pub const READ: Self = Self(IN);
    /// A write would not block.
    pub const WRITE: Self = Self(OUT);
    /// Edge-triggered mode (`EPOLLET`). Only the epoll back end supports it.
    pub const EDGE: Self = Self(libc::EPOLLET as u32);

    /// Makes an interest from raw `epoll_ctl` flags, such as `EPOLLRDHUP` or `EPOLLONESHOT`. The
    /// select back end accepts only `EPOLLIN` and `EPOLLOUT`.
    pub const fn from_epoll_flags(flags: u32) -> Self {
        Self(flags & !(ERR | HUP))
    }

    /// The flags as `epoll_ctl` takes them.
    pub const fn epoll_flags(self) -> u32 {
        self.0
    }

    /// Whether all of `other` is part of this interest.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The flags that only epoll supports: all except readable and writable.
    pub(crate) const fn epoll_only_flags(self) -> u32 {
        self.0 & !(IN | OUT)
    }

    /// Returns the kernel's `flags` that the callback should see, if any. Filtering is needed
    /// because an earlier callback may have narrowed the interest since the wait returned.
    #[inline]
    pub(crate) fn filter(self, flags: u32) -> Option<Ready> {
        let mut ready = flags & (self.0 | ERR | HUP);
        if flags & (ERR | HUP) != 0 {
            // Add the watched events, so that a callback that checks only `is_readable` sees EOF.
            ready |= self.0 & (IN | OUT);
        }
        (ready != 0).then_some(Ready(ready))
    }
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a descriptor is ready for.
///
/// After a hang-up or an error, the descriptor also counts as readable or writable, whichever it is
/// watched for. The next read or write then tells the callback what happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready(u32);

impl Ready {
    /// Whether a read would return data, end of file or an error without blocking.
    pub const fn is_readable(self) -> bool {
        self.0 & IN != 0
    }

    /// Whether a write would accept data or return an error.
    pub const fn is_writable(self) -> bool {
        self.0 & OUT != 0
    }

    /// The other end is gone. Data may still be waiting: read until the end of file.
    pub const fn is_hang_up(self) -> bool {
        self.0 & HUP != 0
    }

    /// An error is pending, or this is a pipe with no reader left.
    pub const fn is_error(self) -> bool {
        self.0 & ERR != 0
    }

    /// The flags in `epoll_wait`'s format, even under the select back end.
    pub const fn epoll_flags(self) -> u32 {
        self.0
    }
}
