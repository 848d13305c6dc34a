//! The loop's data types. They share a module because the loop and its entries refer to each other.

use std::os::fd::RawFd;

use crate::clock::Clock;
use crate::interest::{Interest, Ready};
use crate::poller::Poller;
use crate::slab::{Key, Slab};
use crate::sys::Event;
use crate::sys::signal::Catcher;
use crate::wheel::Wheel;

/// A deadline that the loop's clock never reaches.
pub(super) const NEVER: u64 = u64::MAX;

/// Identifies an entry in an event loop. Dropping the handle does not remove the entry.
///
/// Once its entry is gone, a handle never matches another entry, in this loop or any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub(super) Key);

impl Handle {
    /// The entry's id, as the markers report it. No two entries of a process share one.
    pub fn id(self) -> u64 {
        self.0.id()
    }
}

/// A single-threaded event loop. See the [crate] for an example.
pub struct EventLoop {
    pub(super) id: u64,
    pub(super) poller: Poller,
    pub(super) descriptors: Slab<Descriptor>,
    pub(super) timers: Timers,
    /// The last wait's events. Those from `next_event` on are still to be dispatched.
    pub(super) events: Vec<Event>,
    pub(super) next_event: usize,
    /// When the poller's timerfd expires, or `NEVER` if it is not set.
    pub(super) alarm: u64,
    /// The number of callbacks that have run since `run` or `run_once` was called.
    pub(super) callbacks: usize,
    pub(super) running: bool,
    pub(super) stopped: bool,
    /// Whether an outer loop polls our epoll descriptor. If so, `alarm` must stay set between runs.
    pub(super) nested: bool,
}

pub(super) type Callback = Box<dyn FnMut(&mut EventLoop, Key, Ready)>;

pub(super) struct Descriptor {
    pub(super) fd: RawFd,
    pub(super) interest: Interest,
    /// The signal handler, if `fd` is a signal's pipe. This field is declared before `callback`,
    /// which owns the pipe, so that the handler is uninstalled before the pipe is closed.
    pub(super) catcher: Option<Box<Catcher>>,
    /// The callback, which owns the descriptor. `None` while it is running.
    pub(super) callback: Option<Callback>,
}

/// The argument passed to a periodic timer's callback.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tick {
    /// The entry that the callback belongs to.
    pub handle: Handle,
    /// The number of ticks that were skipped because this call came late.
    pub missed: u64,
}

pub(super) type OneShotCallback = Box<dyn FnOnce(&mut EventLoop)>;
pub(super) type TickCallback = Box<dyn FnMut(&mut EventLoop, Tick)>;

pub(super) enum Timer {
    OneShot(OneShotCallback),
    /// A repeating timer. `period` is in nanoseconds, and `callback` is `None` while it runs.
    Periodic {
        period: u64,
        callback: Option<TickCallback>,
    },
}

/// A loop's timers. All deadlines are in nanoseconds on `clock`.
pub(super) struct Timers {
    pub(super) clock: Clock,
    pub(super) entries: Slab<Timer>,
    pub(super) pending: Wheel,
    /// The timers due in this round, with their deadlines, latest first. A timer added by a
    /// callback always waits for the next round, so that timers cannot starve descriptors.
    pub(super) due: Vec<(Key, u64)>,
}
