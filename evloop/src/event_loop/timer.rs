//! One-shot and periodic timers, and the loop's clock.

use std::cmp::Reverse;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use super::state::{EventLoop, Handle, NEVER, OneShotCallback, Tick, TickCallback, Timer, Timers};
use crate::clock::{Clock, nanoseconds};
use crate::markers;
use crate::slab::{Key, Slab};
use crate::wheel::Wheel;

impl Timers {
    pub(super) fn new() -> Self {
        let clock = Clock::new();
        Self { entries: Slab::new(), pending: Wheel::new(clock.now()), due: Vec::new(), clock }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.entries.ids()
    }

    #[inline]
    pub(super) fn first_deadline(&self) -> u64 {
        self.pending.first_deadline().unwrap_or(NEVER)
    }

    #[inline]
    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn collect_due(&mut self) {
        if self.first_deadline() == NEVER {
            return;
        }
        self.pending.take_due(self.clock.now(), |index, deadline| {
            self.due.extend(self.entries.at(index).map(|(key, _)| (key, deadline)));
        });
        self.due.sort_unstable_by_key(|&(key, deadline)| {
            Reverse(u128::from(deadline) << 64 | u128::from(key.id()))
        });
    }
}

impl EventLoop {
    /// Calls `callback` once, no sooner than `delay` from now. [`remove`](Self::remove) cancels it.
    pub fn add_timer(
        &mut self,
        delay: Duration,
        callback: impl FnOnce(&mut EventLoop) + 'static,
    ) -> Handle {
        self.insert_timer(self.timers.clock.after(delay), Timer::OneShot(Box::new(callback)))
    }

    /// Calls `callback` once, no sooner than `deadline`. Timers fire in order of deadline. Timers
    /// with equal deadlines fire in the order they were added.
    pub fn add_timer_at(
        &mut self,
        deadline: Instant,
        callback: impl FnOnce(&mut EventLoop) + 'static,
    ) -> Handle {
        self.insert_timer(self.timers.clock.time_of(deadline), Timer::OneShot(Box::new(callback)))
    }

    /// Calls `callback` every `period`, counted from now, without drift. After a stall it is called
    /// once, and told how many ticks it [missed](Tick::missed).
    ///
    /// # Errors
    /// If `period` is zero.
    pub fn add_periodic(
        &mut self,
        period: Duration,
        callback: impl FnMut(&mut EventLoop, Tick) + 'static,
    ) -> io::Result<Handle> {
        if period.is_zero() {
            let message = "a periodic timer needs a period above zero; to run in every round, add a one-shot timer from its own callback";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let deadline = self.timers.clock.after(period);
        let period = nanoseconds(period);
        Ok(self
            .insert_timer(deadline, Timer::Periodic { period, callback: Some(Box::new(callback)) }))
    }

    /// This is never inlined, so that its markers are not duplicated in each caller.
    #[inline(never)]
    fn insert_timer(&mut self, deadline: u64, timer: Timer) -> Handle {
        let key = self.timers.entries.next_key();
        self.announce(key.id());
        match timer {
            Timer::OneShot(_) => markers::ev_add_timeout_oneshot(key.id()),
            Timer::Periodic { period, .. } => markers::ev_add_timeout_periodic(key.id(), period),
        }
        self.timers.entries.insert(key, timer);
        self.timers.pending.insert(key.index, deadline);
        self.alert_outer_loop();
        Handle(key)
    }

    #[inline]
    pub(super) fn cancel_timer(&mut self, key: Key) -> bool {
        // Drop the timer only after the bookkeeping, as dropping its callback can run user code.
        let Some(_timer) = self.timers.entries.take(key) else { return false };
        self.timers.pending.remove(key.index);
        markers::ev_timer_cancel(key.id());
        markers::ev_del(key.id());
        true
    }

    #[inline]
    pub(super) fn dispatch_timers(&mut self) {
        while let Some((key, deadline)) = self.timers.due.pop() {
            if let Some(Timer::Periodic { period, callback }) = self.timers.entries.get_mut(key) {
                if let (period, Some(callback)) = (*period, callback.take()) {
                    self.fire_periodic(key, deadline, period, callback);
                }
            } else if let Some(Timer::OneShot(callback)) = self.timers.entries.take(key) {
                self.fire_once(key, deadline, callback);
            }
        }
    }

    fn fire_once(&mut self, key: Key, deadline: u64, callback: OneShotCallback) {
        markers::trigger_timeout_oneshot(key.id(), || self.timers.clock.now() - deadline);
        let result = catch_unwind(AssertUnwindSafe(|| self.call(key.id(), callback)));
        markers::ev_del(key.id());
        result.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn fire_periodic(&mut self, key: Key, deadline: u64, period: u64, mut callback: TickCallback) {
        let late = self.timers.clock.now() - deadline;
        let missed = late / period;
        self.timers.pending.insert(key.index, (deadline + missed * period).saturating_add(period));
        markers::trigger_timeout_periodic(key.id(), late, missed);
        let tick = Tick { handle: Handle(key), missed };
        self.guard(key, |ev| ev.call(key.id(), |ev| callback(ev, tick)));
        if let Some(Timer::Periodic { callback: slot, .. }) = self.timers.entries.get_mut(key) {
            *slot = Some(callback);
        }
    }
}
