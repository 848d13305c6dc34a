//! Pairs returns with the calls that `ret:` probes are waiting for.
//!
//! Return addresses are never changed, so exceptions and backtraces still work. A call is
//! identified by the stack slot that holds its return address, which works across recursion,
//! coroutines and fork.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::event::{Remark, Topic, What};
use crate::units::Nanos;

/// The most probes that may wait for one return. Without a limit, a loop of tail calls would add
/// one for each iteration.
const MAX_WAITING: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub(super) slot: u64,
    pub(super) returns_to: u64,
}

#[derive(Clone, Copy)]
struct Waiting<P> {
    probe: P,
    entered: Nanos,
}

/// A call that will never return.
pub(super) struct Unwound<P> {
    pub(super) tid: u32,
    pub(super) probe: P,
    entered: Nanos,
}

impl<P> Unwound<P> {
    /// The event that reports this call. `name` is the name of its `ret:` probe.
    pub(super) fn what(&self, name: &str) -> What {
        What::Unwound { name: name.into(), entered: self.entered }
    }
}

/// What happened when a function was entered while an earlier call still held the same return slot.
pub(super) enum Overlap<P> {
    /// The same probe already waits there. We assume that tail calls led back to its function.
    Reentry,
    /// As `Reentry`, but too many probes wait, so the outer half of them will get no return.
    OverLimit,
    /// The new call replaces these calls, which are listed innermost first.
    Replaced(Vec<Unwound<P>>),
}

impl<P> Overlap<P> {
    /// Why the hits of the `ret:` probe `name` are now in doubt, if they are. `is_in_cycle` says
    /// whether its function's code shows a cycle of tail calls.
    pub(super) fn gap(&self, name: &str, is_in_cycle: bool) -> Option<Remark> {
        match self {
            Self::Reentry if !is_in_cycle => {
                let text = format!(
                    "{name} may have extra hits: its function was entered again in the same frame, \
                     by an indirect tail call or after a non-local exit that we cannot follow"
                );
                Some(Topic::Reentered.says(text).listed_as(name))
            }
            Self::OverLimit => Some(
                format!("returns were missed: over {MAX_WAITING} tail calls shared one frame")
                    .into(),
            ),
            Self::Reentry | Self::Replaced(_) => None,
        }
    }
}

#[derive(Clone)]
struct Call<P> {
    tid: u32,
    /// Whether the function's first instruction faulted, so that the thread may enter it again.
    has_faulted: bool,
    frame: Frame,
    /// The index of the call that was the thread's newest when this call began.
    outer: Option<usize>,
    /// The probes that wait for the return, outermost first. Tail calls and aliases add several.
    probes: SmallVec<[Waiting<P>; 2]>,
}

impl<P> Call<P> {
    fn is_open(&self) -> bool {
        !self.probes.is_empty()
    }

    /// Removes the probes from position `first` on, and returns them innermost first.
    fn unwind(&mut self, first: usize) -> impl Iterator<Item = Unwound<P>> {
        let tid = self.tid;
        let gone = self.probes.drain(first..).rev();
        gone.map(move |Waiting { probe, entered }| Unwound { tid, probe, entered })
    }
}

/// The index of each thread's newest open call. It is `None` if the thread has no open call, or if
/// its calls ended out of order, so that the newest is not known.
#[derive(Default)]
struct NewestCalls {
    /// The last thread looked up. `call` caches its entry, as the next look-up is often the same.
    tid: u32,
    call: Option<usize>,
    others: HashMap<u32, usize>,
}

impl NewestCalls {
    #[inline]
    fn of(&mut self, tid: u32) -> &mut Option<usize> {
        if tid != self.tid {
            self.switch_to(tid);
        }
        &mut self.call
    }

    #[inline(never)]
    fn switch_to(&mut self, tid: u32) {
        if let Some(call) = self.call {
            self.others.insert(self.tid, call);
        }
        self.tid = tid;
        self.call = self.others.remove(&tid);
    }
}

/// The open calls of one address space. `P` is the type that identifies a probe.
pub(super) struct OpenCalls<P> {
    /// Both open and returned calls. A returned call is kept because the next call is likely to
    /// reuse its return slot, and a look-up is cheaper than removing and inserting.
    calls: Vec<Call<P>>,
    /// Maps the address of a return slot to an index in `calls`.
    by_slot: HashMap<u64, usize>,
    /// The indexes in `calls` that `by_slot` no longer refers to.
    vacant: Vec<usize>,
    /// When `by_slot` reaches this size, the entries of calls that have returned are removed.
    prune_at: usize,
    newest: NewestCalls,
}

impl<P> Default for OpenCalls<P> {
    fn default() -> Self {
        Self {
            calls: Vec::new(),
            by_slot: HashMap::default(),
            vacant: Vec::new(),
            prune_at: 0,
            newest: NewestCalls::default(),
        }
    }
}

impl<P: Copy + Eq> OpenCalls<P> {
    #[inline(always)]
    pub(super) fn enter(
        &mut self,
        tid: u32,
        frame: Frame,
        probe: P,
        entered: Nanos,
    ) -> Option<Overlap<P>> {
        let at = match self.by_slot.get(&frame.slot) {
            Some(&at) => at,
            None => self.add_slot(frame),
        };
        let overlap =
            if self.calls[at].is_open() { self.overlap(at, tid, frame, probe) } else { None };
        let call = &mut self.calls[at];
        call.tid = tid;
        call.has_faulted = false;
        call.frame = frame;
        call.outer = self.newest.of(tid).replace(at);
        call.probes.push(Waiting { probe, entered });
        overlap
    }

    /// Handles an entry of `probe` at a return slot that the open call at index `at` still holds.
    #[inline(never)]
    fn overlap(&mut self, at: usize, tid: u32, frame: Frame, probe: P) -> Option<Overlap<P>> {
        self.unlink(at);
        let call = &mut self.calls[at];
        if (call.tid, call.frame) != (tid, frame) {
            return Some(Overlap::Replaced(call.unwind(0).collect()));
        }
        let first = call.probes.iter().rposition(|other| other.probe == probe)?;
        Some(if call.has_faulted {
            Overlap::Replaced(call.unwind(first).collect())
        } else if call.probes.len() >= MAX_WAITING {
            call.probes.drain(..MAX_WAITING / 2);
            Overlap::OverLimit
        } else {
            Overlap::Reentry
        })
    }

    /// Adds a call for `frame` that is not open yet, and returns its index.
    #[cold]
    fn add_slot(&mut self, frame: Frame) -> usize {
        const MIN_KEPT: usize = 1024;
        if self.by_slot.len() >= self.prune_at {
            let returned = self.by_slot.extract_if(|_, &mut at| !self.calls[at].is_open());
            self.vacant.extend(returned.map(|(_, at)| at));
            self.prune_at = 2 * self.by_slot.len() + MIN_KEPT;
        }
        let at = self.vacant.pop().unwrap_or_else(|| {
            let probes = SmallVec::new();
            self.calls.push(Call { tid: 0, has_faulted: false, frame, outer: None, probes });
            self.calls.len() - 1
        });
        self.by_slot.insert(frame.slot, at);
        at
    }

    /// Updates the thread's newest call, now that the call at index `at` is ending or replaced.
    #[inline]
    fn unlink(&mut self, at: usize) {
        let call = &self.calls[at];
        let newest = self.newest.of(call.tid);
        *newest = if *newest == Some(at) { call.outer } else { None };
    }

    /// Records that the call in `slot` faulted at its first instruction. A signal handler may let
    /// that instruction run again, and the second entry must not be mistaken for a tail call.
    pub(super) fn fault_at_entry(&mut self, slot: u64) {
        if let Some(&at) = self.by_slot.get(&slot) {
            self.calls[at].has_faulted = true;
        }
    }

    /// The thread that made the call in `frame`, and the probes that wait for its return, innermost
    /// first. `None` if no probe waits.
    pub(super) fn waiting(&self, frame: Frame) -> Option<(u32, SmallVec<[P; 2]>)> {
        let call = &self.calls[*self.by_slot.get(&frame.slot)?];
        (call.is_open() && call.frame == frame)
            .then(|| (call.tid, call.probes.iter().rev().map(|it| it.probe).collect()))
    }

    /// Offers the return of `frame` to each waiting probe, innermost first, until `take` returns
    /// false. Each probe that accepts the return stops waiting.
    ///
    /// Returns true if the return is out of order: its call is not the newest open call of `tid`.
    #[inline(always)]
    pub(super) fn leave(
        &mut self,
        tid: u32,
        frame: Frame,
        mut take: impl FnMut(P) -> bool,
    ) -> bool {
        let newest = *self.newest.of(tid);
        let at = match newest {
            Some(at) if self.calls[at].frame.slot == frame.slot => at,
            _ => match self.by_slot.get(&frame.slot) {
                Some(&at) => at,
                None => return false,
            },
        };
        let call = &mut self.calls[at];
        if !call.is_open() || call.frame != frame {
            return false;
        }
        while call.probes.last().is_some_and(|it| take(it.probe)) {
            call.probes.pop();
        }
        if !call.is_open() {
            self.unlink(at);
        }
        newest != Some(at)
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.calls.iter().any(Call::is_open)
    }

    pub(super) fn awaits(&self, address: u64) -> bool {
        self.calls.iter().any(|call| call.frame.returns_to == address && call.is_open())
    }

    fn of_thread(&self, tid: u32) -> impl Iterator<Item = (usize, &Call<P>)> {
        self.calls.iter().enumerate().filter(move |(_, call)| call.tid == tid && call.is_open())
    }

    /// Forgets the thread's calls whose return slot is in `slots`, and returns them innermost first.
    pub(super) fn abandon(&mut self, tid: u32, slots: RangeInclusive<u64>) -> Vec<Unwound<P>> {
        let own = self.of_thread(tid).map(|(at, call)| (call.frame.slot, at));
        let mut gone: Vec<(u64, usize)> = own.filter(|(slot, _)| slots.contains(slot)).collect();
        gone.sort_unstable();
        let mut unwound = Vec::new();
        for (_, at) in gone {
            self.unlink(at);
            unwound.extend(self.calls[at].unwind(0));
        }
        unwound
    }

    /// Returns the open calls that a forked `child` inherits, which are those of thread `parent`.
    pub(super) fn inherited(&self, parent: u32, child: u32) -> Self {
        let mut own: Vec<&Call<P>> = self.of_thread(parent).map(|(_, call)| call).collect();
        own.sort_unstable_by_key(|call| (call.probes[0].entered, Reverse(call.frame.slot)));
        let mut copy = Self::default();
        for call in own {
            let at = copy.add_slot(call.frame);
            let outer = copy.newest.of(child).replace(at);
            copy.calls[at] = Call { tid: child, outer, ..call.clone() };
        }
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Frame = Frame { slot: 0x100, returns_to: 0x5000 };

    fn leave(calls: &mut OpenCalls<char>, frame: Frame, refused: char) -> String {
        let mut taken = String::new();
        calls.leave(1, frame, |probe| {
            if probe != refused {
                taken.push(probe);
            }
            probe != refused
        });
        taken
    }

    #[test]
    fn tail_calls_return_innermost_first_and_only_to_their_own_address() {
        let mut calls = OpenCalls::default();
        for probe in "abc".chars() {
            calls.enter(1, FRAME, probe, Nanos(0));
        }
        assert_eq!(leave(&mut calls, Frame { returns_to: 0x6000, ..FRAME }, '-'), "");
        assert_eq!(leave(&mut calls, FRAME, 'b'), "c");
        assert_eq!(leave(&mut calls, FRAME, '-'), "ba");
        assert!(calls.is_empty());
    }

    #[test]
    fn returned_calls_are_pruned_and_open_ones_stay() {
        let mut calls = OpenCalls::default();
        calls.enter(1, FRAME, 'a', Nanos(0));
        for slot in 0x1000..0x9000 {
            let frame = Frame { slot, returns_to: 0x6000 };
            calls.enter(1, frame, 'b', Nanos(0));
            assert_eq!(leave(&mut calls, frame, '-'), "b");
        }
        assert!(calls.calls.len() < 2000 && !calls.awaits(0x6000));
        assert_eq!(calls.waiting(FRAME).unwrap().1[..], ['a']);
    }

    /// Plays `steps`, and returns the `)` steps that were out of order. A step is a thread's digit,
    /// then `(` to enter, `)` to return, `!` to unwind or `f` to fork, then a slot's letter.
    fn out_of_order(steps: &str) -> Vec<&str> {
        let mut calls = OpenCalls::default();
        let mut found = Vec::new();
        for (time, step) in (0..).zip(steps.split(' ')) {
            let &[thread, what, slot] = step.as_bytes() else { panic!("{step}") };
            let (tid, slot) = (u32::from(thread), u64::from(b'z' - slot));
            let frame = Frame { slot, ..FRAME };
            match what {
                b'(' => drop(calls.enter(tid, frame, time, Nanos(time))),
                b')' => found.extend(calls.leave(tid, frame, |_| true).then_some(step)),
                b'!' => drop(calls.abandon(tid, slot - 1..=slot)),
                _ => calls = calls.inherited(tid, tid + 1),
            }
        }
        found
    }

    #[test]
    fn only_the_newest_call_of_a_thread_returns_in_order() {
        for (steps, expected) in [
            ("1(a 2(x 1(b 2(y 1)b 2)y 1)a 2)x", &[][..]),
            ("1(a 1(b 1(b 1)b 1)z 1)b 1)a", &[]),
            ("1(a 1(b 1(c 1!b 1)a", &[]),
            ("1(c 1)c 1(a 1(b 1(c 1fa 2)c 2)b 2)a", &[]),
            ("1(a 1(x 1)a", &["1)a"]),
            ("1(a 2)a", &["2)a"]),
            ("1(a 1(x 1(a 1)x", &["1)x"]),
            ("1(a 1(x 1!a 1)x", &["1)x"]),
        ] {
            assert_eq!(out_of_order(steps), expected, "{steps}");
        }
    }

    #[test]
    fn a_forked_child_has_only_the_calls_of_the_thread_that_forked() {
        let other = Frame { slot: 0x200, ..FRAME };
        let mut calls = OpenCalls::default();
        calls.enter(1, FRAME, 'a', Nanos(0));
        calls.enter(2, other, 'b', Nanos(0));
        let mut inherited = calls.inherited(2, 3);
        assert_eq!(inherited.waiting(FRAME), None);
        assert_eq!(inherited.waiting(other), Some((3, SmallVec::from_slice(&['b']))));
        inherited.abandon(3, 0..=u64::MAX);
        assert!(inherited.is_empty());
    }
}
