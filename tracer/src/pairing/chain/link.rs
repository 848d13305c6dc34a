//! One link of a chain, which pairs the hits of one step with the hits of the next step.

use super::observer::{Observer, Why};
use super::steps::ChainRole;
use crate::event::Event;
use crate::pairing::{Key, Lifetimes, Owner, Pairer, Scope, Start, Unpaired};
use crate::units::Nanos;

pub(super) struct Opened<T> {
    pub(super) owner: Owner,
    /// The number of pairs with the same key that were nested directly inside this start's span.
    inner_pairs: u32,
    kept: T,
}

pub(super) struct Link<T> {
    at: usize,
    pub(super) pairer: Pairer<Opened<T>>,
    pub(super) any_lost: bool,
    pub(super) keyless_starts: u64,
    pub(super) keyless_ends: u64,
    /// The number of pairs that ended while an older start with the same key was open.
    pub(super) nested: u64,
    /// How many of the `nested` pairs lie inside a start that later got its own end.
    pub(super) nested_in_pairs: u64,
    /// How many of the `nested` pairs lie inside a call that is known to have been unwound.
    nested_in_unwound: u64,
    /// Whether an exception or `longjmp` skipped a return that would have ended a span here.
    pub(super) any_unwound: bool,
}

impl<T> Link<T> {
    pub(super) fn new(at: usize, max_open: usize) -> Self {
        Self {
            at,
            pairer: Pairer::with_limit(max_open),
            any_lost: false,
            keyless_starts: 0,
            keyless_ends: 0,
            nested: 0,
            nested_in_pairs: 0,
            nested_in_unwound: 0,
            any_unwound: false,
        }
    }

    /// Opens a span. If its key was unreadable (`None`), reports the start as unpaired.
    pub(super) fn start(
        &mut self,
        key: Option<&Key>,
        role: &ChainRole,
        event: &Event,
        lifetimes: &Lifetimes,
        observer: &mut impl Observer<Kept = T>,
    ) {
        let kept = observer.open(role, event);
        let Some(key) = key else {
            self.keyless_starts += 1;
            return observer.unpaired_start(self.at, kept, Nanos(0), Why::UnreadableKey);
        };
        let opened = Opened { owner: Owner::of(event), inner_pairs: 0, kept };
        self.pairer.start(
            key,
            event.time,
            opened,
            report(observer, self.at, lifetimes, event.time),
        );
    }

    pub(super) fn end(
        &mut self,
        key: Option<&Key>,
        role: &ChainRole,
        event: &Event,
        outermost: bool,
        observer: &mut impl Observer<Kept = T>,
    ) {
        let Some(key) = key else {
            self.keyless_ends += 1;
            return observer.unpaired_end(self.at, role, event, Why::UnreadableKey);
        };
        let Some(start) = self.pairer.end(key) else {
            return observer.unpaired_end(self.at, role, event, self.why_no_start());
        };
        self.nested_in_pairs += u64::from(start.data.inner_pairs);
        if self.count_if_nested(key) && outermost {
            observer.inner(start.data.kept);
        } else {
            observer.paired(self.at, start.data.kept, event.time.since(start.time), role, event);
        }
    }

    /// Abandons the start of the call that began at `entered`, which `event` reports as unwound.
    /// `key` is `None` if it includes arguments, since an `Unwound` event carries none.
    pub(super) fn unwind(
        &mut self,
        key: Option<&Key>,
        entered: Nanos,
        event: &Event,
        observer: &mut impl Observer<Kept = T>,
    ) {
        self.any_unwound = true;
        let is_own = |opened: &Opened<T>| opened.owner == Owner::of(event);
        let mut give_up = |start: Start<Opened<T>>| {
            self.nested_in_unwound += u64::from(start.data.inner_pairs);
            observer.unpaired_start(
                self.at,
                start.data.kept,
                event.time.since(entered),
                Why::Unwound,
            );
        };
        let Some(key) = key else {
            let is_call = |start: &Start<_>| start.time == entered && is_own(&start.data);
            return self.pairer.abandon_if(is_call, |_, start, _| give_up(start));
        };
        if let Some(start) = self.pairer.unwind(key, entered, is_own) {
            give_up(start);
        }
    }

    /// How many pairs lie inside a start that neither ended nor was unwound. Such a pair is
    /// suspect, because its end may really belong to the outer start.
    pub(super) fn nested_in_unended(&self) -> u64 {
        self.nested - self.nested_in_pairs - self.nested_in_unwound
    }

    fn why_no_start(&self) -> Why {
        match (self.any_lost, self.pairer.counts().over_limit) {
            (true, _) => Why::StartLost,
            (false, 0) => Why::NoStart,
            (false, _) => Why::StartOverLimit,
        }
    }

    /// If another start with `key` is open, counts the pair just ended as nested and returns true.
    fn count_if_nested(&mut self, key: &Key) -> bool {
        let Some(outer) = self.pairer.open(key).last_mut() else { return false };
        outer.data.inner_pairs = outer.data.inner_pairs.saturating_add(1);
        self.nested += 1;
        true
    }
}

/// Returns a callback that reports each unpaired start to `observer`, with its age and the reason.
pub(super) fn report<O: Observer>(
    observer: &mut O,
    link: usize,
    lifetimes: &Lifetimes,
    now: Nanos,
) -> impl FnMut(&Key, Start<Opened<O::Kept>>, Unpaired) {
    move |_, start, why| {
        let exit = lifetimes.exit_of(start.data.owner).filter(|&exit| exit >= start.time);
        let (until, why) = match (why, exit) {
            (Unpaired::OverLimit, _) => (exit.unwrap_or(now), Why::OverLimit),
            (Unpaired::Abandoned, _) => (exit.unwrap_or(start.time), Why::Exited),
            (_, Some(exit)) if lifetimes.scope() == Scope::Thread => (exit, Why::Exited),
            (Unpaired::Lost, _) => (exit.unwrap_or(now), Why::EndLost),
            _ => (exit.unwrap_or(now), Why::NoEnd),
        };
        observer.unpaired_start(link, start.data.kept, until.since(start.time), why);
    }
}
