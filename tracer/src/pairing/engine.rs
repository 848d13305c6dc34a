//! The pairing engine. An end closes the newest open start that has the same key.

use std::fmt;

use super::key::Key;
use super::stacks::{Stacks, Start};
use crate::units::Nanos;

/// Why a start will never be paired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unpaired {
    /// Events were lost while the start was open, and its end may be among them.
    Lost,
    /// Too many starts were open, so the oldest were dropped, including this one.
    OverLimit,
    /// The caller abandoned the start, for instance because its thread exited.
    Abandoned,
    /// The start was still open at the end of the trace.
    NoEnd,
}

impl fmt::Display for Unpaired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lost => "its end may be among lost events",
            Self::OverLimit => "too many starts were open",
            Self::Abandoned => "it was cut off",
            Self::NoEnd => "no end came",
        })
    }
}

/// Running totals. `starts` always equals `paired` + `unpaired_starts` + the starts still open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The number of start events seen.
    pub starts: u64,
    /// Starts that were paired with an end.
    pub paired: u64,
    /// Starts that were dropped without an end.
    pub unpaired_starts: u64,
    /// Ends with no open start.
    pub unpaired_ends: u64,
    /// The `unpaired_starts` dropped because too many were open. If any, the result is incomplete.
    pub over_limit: u64,
}

/// Pairs starts with ends, which must be given in time order.
///
/// A method that abandons open starts passes them to its `unpaired` callback, oldest first.
#[derive(Debug)]
pub struct Pairer<T> {
    stacks: Stacks<T>,
    open: usize,
    limit: usize,
    /// Events were lost up to this time, so a start before it cannot be paired safely.
    loss_until: Nanos,
    counts: Counts,
}

/// The default limit on open starts. That many take about 100 MB if each carries little data.
pub(crate) const DEFAULT_MAX_OPEN: usize = 400_000;

impl<T> Default for Pairer<T> {
    fn default() -> Self {
        Self::with_limit(DEFAULT_MAX_OPEN)
    }
}

impl<T> Pairer<T> {
    /// Creates a pairer that keeps at most `limit` starts open. The default limit is 400,000.
    pub fn with_limit(limit: usize) -> Self {
        Self {
            stacks: Stacks::new(),
            open: 0,
            limit: limit.max(1),
            loss_until: Nanos(0),
            counts: Counts::default(),
        }
    }

    /// Opens a start. If events were being lost at `time`, passes the start to `unpaired` instead.
    #[inline(always)]
    pub fn start(
        &mut self,
        key: &Key,
        time: Nanos,
        data: T,
        mut unpaired: impl FnMut(&Key, Start<T>, Unpaired),
    ) {
        let serial = self.counts.starts;
        self.counts.starts += 1;
        if time < self.loss_until {
            self.counts.unpaired_starts += 1;
            return unpaired(key, Start { time, data, serial }, Unpaired::Lost);
        }
        if self.open >= self.limit {
            self.make_room(unpaired);
        }
        self.open += 1;
        self.stacks.push(key, Start { time, data, serial });
    }

    /// Closes and returns the newest open start with `key`, or counts an unpaired end.
    #[inline(always)]
    pub fn end(&mut self, key: &Key) -> Option<Start<T>> {
        let start = self.pop(key);
        match start {
            Some(_) => self.counts.paired += 1,
            None => self.counts.unpaired_ends += 1,
        }
        start
    }

    /// Drops the newest open start with `key`, and counts it as unpaired.
    pub fn abandon(&mut self, key: &Key) -> Option<Start<T>> {
        self.pop(key).inspect(|_| self.counts.unpaired_starts += 1)
    }

    /// Gives up the start of a call that was [unwound](crate::What::Unwound): the newest start with
    /// `key` that was opened at the time `entered`, and that `is_call` accepts.
    pub(crate) fn unwind(
        &mut self,
        key: &Key,
        entered: Nanos,
        is_call: impl Fn(&T) -> bool,
    ) -> Option<Start<T>> {
        let starts = self.stacks.get(key).iter().enumerate().rev();
        let (at, _) = starts
            .take_while(|(_, start)| start.time >= entered)
            .find(|(_, start)| start.time == entered && is_call(&start.data))?;
        self.open -= 1;
        self.counts.unpaired_starts += 1;
        self.stacks.take(key, at)
    }

    /// Drops each open start for which `is_ended` is true. It scans all starts, so call it rarely.
    pub(crate) fn abandon_if(
        &mut self,
        is_ended: impl Fn(&Start<T>) -> bool,
        unpaired: impl FnMut(&Key, Start<T>, Unpaired),
    ) {
        self.give_up(is_ended, Unpaired::Abandoned, unpaired);
    }

    /// The open starts with `key`, oldest first.
    #[inline]
    pub fn open(&mut self, key: &Key) -> &mut [Start<T>] {
        self.stacks.get(key)
    }

    /// Call this for a [`What::Lost`](crate::What::Lost) event. No pair may span a loss, so this
    /// abandons every open start, and also any future start whose time is before `until`.
    pub fn lose(&mut self, until: Nanos, unpaired: impl FnMut(&Key, Start<T>, Unpaired)) {
        self.loss_until = self.loss_until.max(until);
        self.give_up(|_| true, Unpaired::Lost, unpaired);
    }

    /// Call this at the end of the trace. It passes every start that is still open to `unpaired`.
    pub fn finish(&mut self, unpaired: impl FnMut(&Key, Start<T>, Unpaired)) {
        self.give_up(|_| true, Unpaired::NoEnd, unpaired);
    }

    /// The totals so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    #[inline(always)]
    fn pop(&mut self, key: &Key) -> Option<Start<T>> {
        let start = self.stacks.pop(key)?;
        self.open -= 1;
        Some(start)
    }

    /// Drops the oldest eighth of the starts in one go, since finding the oldest takes a full scan.
    /// If we dropped a newer start instead, its end would wrongly pair with an older start.
    #[cold]
    fn make_room(&mut self, unpaired: impl FnMut(&Key, Start<T>, Unpaired)) {
        let mut serials: Vec<u64> = self.stacks.iter().map(|start| start.serial).collect();
        let dropped = serials.len().div_ceil(8);
        let (_, &mut newest, _) = serials.select_nth_unstable(dropped - 1);
        self.counts.over_limit += dropped as u64;
        self.give_up(|start| start.serial <= newest, Unpaired::OverLimit, unpaired);
    }

    fn give_up(
        &mut self,
        is_ended: impl Fn(&Start<T>) -> bool,
        why: Unpaired,
        mut unpaired: impl FnMut(&Key, Start<T>, Unpaired),
    ) {
        let gone = self.stacks.extract(is_ended, |key, start| unpaired(key, start, why));
        self.open -= gone;
        self.counts.unpaired_starts += gone as u64;
    }
}
