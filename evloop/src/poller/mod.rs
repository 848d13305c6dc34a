//! Waits for descriptors and for a single timer, using either epoll or select.

mod epoll;
mod select;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use crate::interest::Interest;
use crate::sys::{self, Event};
use epoll::Epoll;
use select::Select;

/// The system call that a loop waits in. Its text form is `epoll` or `select`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The cost of a wait is proportional to the number of ready descriptors.
    #[default]
    Epoll = 0,
    /// The cost of a wait is proportional to the number of watched descriptors.
    Select = 1,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Epoll => "epoll",
            Self::Select => "select",
        })
    }
}

impl FromStr for Backend {
    type Err = io::Error;

    fn from_str(name: &str) -> io::Result<Self> {
        match name {
            "epoll" => Ok(Self::Epoll),
            "select" => Ok(Self::Select),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("unknown back end {name:?}: use epoll or select"),
            )),
        }
    }
}

/// The token for the internal timerfd. Callers never see its events.
const ALARM: u64 = u64::MAX;

enum Watcher {
    Epoll(Epoll),
    Select(Select),
}

pub(crate) struct Poller {
    watcher: Watcher,
    /// One timerfd serves all timers. The wait's own timeout would not do: epoll's is in
    /// milliseconds, select's pauses while the process is stopped, and neither wakes an outer loop
    /// that polls our epoll descriptor.
    alarm: OwnedFd,
    alarm_is_set: bool,
}

impl Poller {
    pub(crate) fn new(backend: Backend) -> io::Result<Self> {
        let alarm = sys::timerfd()?;
        let watcher = match backend {
            Backend::Epoll => {
                let mut epoll = Epoll::new()?;
                // Edge-triggered, so that we never need to read the timerfd.
                epoll.add(alarm.as_raw_fd(), Interest::READ | Interest::EDGE, ALARM)?;
                Watcher::Epoll(epoll)
            }
            Backend::Select => Watcher::Select(Select::default()),
        };
        Ok(Self { watcher, alarm, alarm_is_set: false })
    }

    pub(crate) fn backend(&self) -> Backend {
        match self.watcher {
            Watcher::Epoll(_) => Backend::Epoll,
            Watcher::Select(_) => Backend::Select,
        }
    }

    pub(crate) fn epoll_fd(&self) -> Option<BorrowedFd<'_>> {
        match &self.watcher {
            Watcher::Epoll(epoll) => Some(epoll.as_fd()),
            Watcher::Select(_) => None,
        }
    }

    /// Whether a descriptor that epoll cannot watch, such as a regular file, is ready. The epoll
    /// descriptor does not become readable for such files.
    pub(crate) fn has_ready_files(&self) -> bool {
        matches!(&self.watcher, Watcher::Epoll(epoll) if epoll.ready_files().next().is_some())
    }

    pub(crate) fn add(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        let result = match &mut self.watcher {
            Watcher::Epoll(epoll) => epoll.add(fd, interest, token),
            Watcher::Select(select) => select.add(fd, interest, token),
        };
        result.map_err(|error| explain(error, fd))
    }

    pub(crate) fn modify(&mut self, fd: RawFd, interest: Interest, token: u64) -> io::Result<()> {
        let result = match &mut self.watcher {
            Watcher::Epoll(epoll) => epoll.modify(fd, interest, token),
            Watcher::Select(select) => select.modify(fd, interest, token),
        };
        result.map_err(|error| explain(error, fd))
    }

    pub(crate) fn remove(&mut self, fd: RawFd) {
        match &mut self.watcher {
            Watcher::Epoll(epoll) => epoll.remove(fd),
            Watcher::Select(select) => select.remove(fd),
        }
    }

    /// Sets the alarm, which ends a wait once `delay` has passed. It replaces any previous alarm.
    pub(crate) fn set_alarm(&mut self, delay: Duration) {
        sys::timerfd_set(self.alarm.as_fd(), delay);
        if let Watcher::Select(select) = &mut self.watcher {
            select.watch(self.alarm.as_raw_fd(), Interest::READ, ALARM);
        }
        self.alarm_is_set = true;
    }

    /// Replaces `events` with those that are ready. Returns whether the alarm expired.
    #[inline]
    pub(crate) fn wait(&mut self, events: &mut Vec<Event>, block: bool) -> io::Result<bool> {
        events.clear();
        match &mut self.watcher {
            Watcher::Epoll(epoll) => epoll.wait(events, block)?,
            Watcher::Select(select) => select.wait(events, block)?,
        }
        if self.alarm_is_set
            && let Some(position) = events.iter().position(|event| { event.u64 } == ALARM)
        {
            events.remove(position);
            self.alarm_is_set = false;
            if let Watcher::Select(select) = &mut self.watcher {
                select.remove(self.alarm.as_raw_fd());
            }
            return Ok(true);
        }
        Ok(false)
    }
}

fn explain(error: io::Error, fd: RawFd) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::EEXIST) => {
            "it is already watched; change that entry's interest, or add a duplicate".into()
        }
        Some(libc::ENOSPC) => "too many epoll watches; raise fs.epoll.max_user_watches".into(),
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("cannot watch descriptor {fd}: {cause}"))
}
