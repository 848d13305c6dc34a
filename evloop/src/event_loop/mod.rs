//! The event loop. Each round waits once, runs descriptor callbacks, and then runs timer callbacks.

mod descriptor;
mod signal;
mod state;
mod timer;
mod waker;

use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, io};

use crate::markers;
use crate::poller::{Backend, Poller};
use crate::slab::{Key, Slab};
use state::{NEVER, Timers};

pub use descriptor::IoEvent;
pub use signal::SignalEvent;
pub use state::{EventLoop, Handle, Tick};
pub use waker::Waker;

impl EventLoop {
    /// Creates a loop that uses epoll.
    pub fn new() -> io::Result<Self> {
        Self::with_backend(Backend::default())
    }

    /// Creates a loop that uses `backend`.
    pub fn with_backend(backend: Backend) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let poller = Poller::new(backend)?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        markers::ev_new(id, backend as u32);
        Ok(Self {
            id,
            poller,
            descriptors: Slab::new(),
            timers: Timers::new(),
            events: Vec::new(),
            next_event: 0,
            alarm: NEVER,
            callbacks: 0,
            running: false,
            stopped: false,
            nested: false,
        })
    }

    /// The back end, epoll or select, that this loop uses.
    pub fn backend(&self) -> Backend {
        self.poller.backend()
    }

    /// The number of entries: descriptors, timers, signals and wakers.
    pub fn len(&self) -> usize {
        self.descriptors.len() + self.timers.len()
    }

    /// Whether the loop has no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes an entry, or cancels a timer. Returns false if it was gone already.
    ///
    /// Its callback is not called again, even if it is ready in the present round. The callback and
    /// its descriptor are dropped at once or, if the callback is running, when it returns.
    #[inline]
    pub fn remove(&mut self, handle: Handle) -> bool {
        self.cancel_timer(handle.0) || self.remove_descriptor(handle.0)
    }

    /// Makes [`run`](Self::run) return after the current round. All entries stay registered.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    /// Runs until no entry is left, or a callback calls [`stop`](Self::stop).
    ///
    /// # Errors
    /// If the wait fails, or if called from a callback of this loop.
    ///
    /// # Panics
    /// If a callback panics, its entry is removed and the panic propagates. The loop stays usable,
    /// and the other entries lose no events.
    pub fn run(&mut self) -> io::Result<()> {
        self.enter(|ev| {
            while !ev.stopped && !ev.is_empty() {
                ev.round(NEVER)?;
            }
            Ok(())
        })
    }

    /// Waits until something is ready or `timeout` passes, runs one round of callbacks, and returns
    /// how many it ran. If the loop is empty and there is no timeout, it returns 0 at once.
    ///
    /// Errors and panics are those of [`run`](Self::run).
    pub fn run_once(&mut self, timeout: Option<Duration>) -> io::Result<usize> {
        self.enter(|ev| {
            let limit = match timeout {
                None if ev.is_empty() => return Ok(0),
                None => NEVER,
                Some(Duration::ZERO) => 0,
                Some(timeout) => ev.timers.clock.after(timeout),
            };
            loop {
                ev.round(limit)?;
                if ev.callbacks > 0
                    || limit == 0
                    || (limit != NEVER && limit <= ev.timers.clock.now())
                {
                    return Ok(ev.callbacks);
                }
            }
        })
    }

    /// The epoll descriptor, for nesting this loop in another. It becomes readable when an event is
    /// ready or a timer is due. You should then call `run_once(Some(Duration::ZERO))`.
    ///
    /// # Errors
    /// On the select back end, which has no such descriptor.
    pub fn epoll_fd(&mut self) -> io::Result<BorrowedFd<'_>> {
        self.nested = self.backend() == Backend::Epoll;
        self.alert_outer_loop();
        self.poller.epoll_fd().ok_or_else(|| {
            let message = "a loop on select has no descriptor to nest: use the epoll back end";
            io::Error::new(io::ErrorKind::Unsupported, message)
        })
    }

    #[inline]
    fn enter<T>(&mut self, body: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        if self.running {
            return Err(io::Error::other(
                "the loop is already running: return from the callback instead",
            ));
        }
        self.running = true;
        self.stopped = false;
        self.callbacks = 0;
        let result = catch_unwind(AssertUnwindSafe(|| body(self)));
        self.running = false;
        self.alert_outer_loop();
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Waits once, until `limit` at the latest, and runs the callbacks of the ready entries.
    fn round(&mut self, limit: u64) -> io::Result<()> {
        if !self.round_is_unfinished() {
            let block = limit != 0 && self.set_alarm(limit.min(self.timers.first_deadline()));
            self.next_event = 0;
            markers::epoll_wait_enter(self.id);
            let rang = self.poller.wait(&mut self.events, block);
            let nfds = if rang.is_ok() { self.events.len() as i32 } else { -1 };
            markers::epoll_wait_return(nfds, self.id);
            markers::epoll_wait(nfds, self.id);
            let rang = rang?;
            if rang {
                self.alarm = NEVER;
            }
            if rang || !block {
                self.timers.collect_due();
            }
        }
        self.dispatch_descriptors();
        self.dispatch_timers();
        Ok(())
    }

    /// Whether a panic cut the last round short.
    #[inline]
    fn round_is_unfinished(&self) -> bool {
        self.next_event < self.events.len() || self.timers.has_due()
    }

    /// Makes the next wait end by `deadline`. Returns false if the caller must not block at all.
    ///
    /// If the alarm (the poller's timerfd) is set for an earlier time, it is left alone. One
    /// needless wake-up is cheaper than a system call whenever the earliest timer is cancelled.
    #[inline]
    fn set_alarm(&mut self, deadline: u64) -> bool {
        if deadline < self.alarm {
            let Some(delay @ 1..) = deadline.checked_sub(self.timers.clock.now()) else {
                return false;
            };
            self.poller.set_alarm(Duration::from_nanos(delay));
            self.alarm = deadline;
        }
        true
    }

    /// If an outer loop polls our epoll descriptor, sets our timerfd to wake it when we have work.
    #[inline]
    fn alert_outer_loop(&mut self) {
        if self.nested && !self.running {
            self.set_outer_alarm();
        }
    }

    #[cold]
    fn set_outer_alarm(&mut self) {
        let has_work = self.round_is_unfinished() || self.poller.has_ready_files();
        if !self.set_alarm(if has_work { 0 } else { self.timers.first_deadline() }) {
            self.poller.set_alarm(Duration::ZERO);
            self.alarm = 0;
        }
    }

    #[inline(always)]
    fn announce(&self, id: u64) {
        markers::ev_entry_new(id);
        markers::ev_add(id, self.id);
    }

    /// Runs `call`, a callback of the entry `key`. On a panic, removes the entry before unwinding
    /// further, so that the descriptor is deregistered before it is closed.
    #[inline(always)]
    fn guard(&mut self, key: Key, call: impl FnOnce(&mut Self)) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| call(self))) {
            self.remove(Handle(key));
            resume_unwind(panic);
        }
    }

    /// Runs the user's callback, then fires the `trigger_return` marker, even after a panic.
    #[inline(always)]
    fn call(&mut self, id: u64, callback: impl FnOnce(&mut Self)) {
        self.callbacks += 1;
        let result = catch_unwind(AssertUnwindSafe(|| callback(self)));
        markers::trigger_return(id);
        result.unwrap_or_else(|panic| resume_unwind(panic));
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        for id in self.descriptors.ids().chain(self.timers.ids()) {
            markers::ev_del(id);
        }
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventLoop")
            .field("backend", &self.backend())
            .field("entries", &self.len())
            .finish_non_exhaustive()
    }
}
