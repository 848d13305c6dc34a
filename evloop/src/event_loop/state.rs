//! The loop's data types. They share a module because the loop and its entries refer to each other.

use std::os::fd::RawFd;

use crate::clock::Clock;
use crate::interest::{Interest, Ready};
use crate::poller::Poller;
use crate::slab::{Key, Slab};
use crate::sys::Event;
use crate::sys::signal::Catcher;
use crate::wheel::Wheel;

/// A time on the loop's clock that never comes.
pub(super) const NEVER: u64 = u64::MAX;

/// Names an entry of a loop. Dropping it leaves the entry in place.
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
    /// Callbacks run since `run` or `run_once` was called.
    pub(super) callbacks: usize,
    pub(super) running: bool,
    pub(super) stopped: bool,
    /// Whether an outer loop polls our epoll descriptor. The alarm must then stay set between runs.
    pub(super) nested: bool,
}

pub(super) type Callback = Box<dyn FnMut(&mut EventLoop, Key, Ready)>;

pub(super) struct Descriptor {
    pub(super) fd: RawFd,
    pub(super) interest: Interest,
    /// The signal's handler, if `fd` is a signal's pipe. It is declared before `callback` so that
    /// the handler is removed before dropping `callback` closes the pipe.
    pub(super) catcher: Option<Box<Catcher>>,
    /// The callback, which owns the descriptor. `None` while it is running.
    pub(super) callback: Option<Callback>,
}

/// Why a periodic timer's callback is called.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tick {
    /// The entry that the callback belongs to.
    pub handle: Handle,
    /// How many further ticks came due before this call, and get no call of their own.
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
    /// This round's timers with their deadlines, latest first. A timer that a callback adds waits
    /// for the next round, however early its deadline, so that timers cannot starve descriptors.
    pub(super) due: Vec<(Key, u64)>,
}
