//! Pairs returns with the calls that `ret:` probes are waiting for.
//!
//! Return addresses are never changed, so exceptions and backtraces still work. A call is
//! identified by the stack slot that holds its return address, which works across recursion,
//! coroutines and fork.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::event::{Remark, Topic, What};
use crate::units::Nanos;

/// The most probes that wait for one return. A cycle of tail calls adds one at every turn.
const MAX_WAITING: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub(super) slot: u64,
    pub(super) returns_to: u64,
}

/// A probe that waits for the return of a call.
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
    returns_to: u64,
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

/// The open calls of one address space. `P` is the type that identifies a probe.
pub(super) struct OpenCalls<P> {
    /// The calls, keyed by their return slot's address. Entries stay after a return, because the
    /// next call is likely to reuse the slot, and a look-up is cheaper than removing and inserting.
    by_slot: HashMap<u64, Call<P>>,
    /// When `by_slot` reaches this size, the entries of calls that have returned are removed.
    prune_at: usize,
}

impl<P> Default for OpenCalls<P> {
    fn default() -> Self {
        Self { by_slot: HashMap::default(), prune_at: 0 }
    }
}

impl<P: Copy + Eq> OpenCalls<P> {
    #[inline]
    pub(super) fn enter(
        &mut self,
        tid: u32,
        frame: Frame,
        probe: P,
        entered: Nanos,
    ) -> Option<Overlap<P>> {
        let waiting = Waiting { probe, entered };
        match self.by_slot.get_mut(&frame.slot) {
            Some(call) if !call.is_open() => {
                call.tid = tid;
                call.has_faulted = false;
                call.returns_to = frame.returns_to;
                call.probes.push(waiting);
                None
            }
            Some(call) => Self::enter_open_slot(call, tid, frame, waiting),
            None => {
                self.enter_new_slot(tid, frame, waiting);
                None
            }
        }
    }

    #[inline(never)]
    fn enter_open_slot(
        call: &mut Call<P>,
        tid: u32,
        frame: Frame,
        waiting: Waiting<P>,
    ) -> Option<Overlap<P>> {
        let has_faulted = std::mem::take(&mut call.has_faulted);
        let overlap = if (call.tid, call.returns_to) == (tid, frame.returns_to) {
            match call.probes.iter().rposition(|other| other.probe == waiting.probe) {
                None => None,
                Some(first) if has_faulted => Some(Overlap::Replaced(call.unwind(first).collect())),
                Some(_) if call.probes.len() >= MAX_WAITING => {
                    call.probes.drain(..MAX_WAITING / 2);
                    Some(Overlap::OverLimit)
                }
                Some(_) => Some(Overlap::Reentry),
            }
        } else {
            Some(Overlap::Replaced(call.unwind(0).collect()))
        };
        call.tid = tid;
        call.returns_to = frame.returns_to;
        call.probes.push(waiting);
        overlap
    }

    #[cold]
    fn enter_new_slot(&mut self, tid: u32, frame: Frame, waiting: Waiting<P>) {
        const MIN_KEPT: usize = 1024;
        if self.by_slot.len() >= self.prune_at {
            self.by_slot.retain(|_, call| call.is_open());
            self.prune_at = 2 * self.by_slot.len() + MIN_KEPT;
        }
        let probes = SmallVec::from_slice(&[waiting]);
        let call = Call { tid, has_faulted: false, returns_to: frame.returns_to, probes };
        self.by_slot.insert(frame.slot, call);
    }

    /// Records that the call in `slot` faulted at its first instruction. If a signal handler lets
    /// that instruction run again, the second entry is no tail call.
    pub(super) fn fault_at_entry(&mut self, slot: u64) {
        if let Some(call) = self.by_slot.get_mut(&slot) {
            call.has_faulted = true;
        }
    }

    /// The thread that made the call in `frame`, and the probes that wait for its return, innermost
    /// first. `None` if no probe waits.
    pub(super) fn waiting(&self, frame: Frame) -> Option<(u32, SmallVec<[P; 2]>)> {
        let call = self.by_slot.get(&frame.slot)?;
        (call.is_open() && call.returns_to == frame.returns_to)
            .then(|| (call.tid, call.probes.iter().rev().map(|it| it.probe).collect()))
    }

    /// Offers the return of `frame` to each waiting probe, innermost first, until `take` returns
    /// false. Each probe that accepts the return stops waiting.
    #[inline]
    pub(super) fn leave(&mut self, frame: Frame, mut take: impl FnMut(P) -> bool) {
        let Some(call) = self.by_slot.get_mut(&frame.slot) else { return };
        if call.returns_to != frame.returns_to {
            return;
        }
        while call.probes.last().is_some_and(|it| take(it.probe)) {
            call.probes.pop();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.by_slot.values().any(Call::is_open)
    }

    pub(super) fn awaits(&self, address: u64) -> bool {
        self.by_slot.values().any(|call| call.returns_to == address && call.is_open())
    }

    /// Forgets the thread's calls whose return slot is in `slots`, and returns them innermost first.
    pub(super) fn abandon(&mut self, tid: u32, slots: RangeInclusive<u64>) -> Vec<Unwound<P>> {
        let gone = self.by_slot.extract_if(|slot, call| call.tid == tid && slots.contains(slot));
        let mut gone: Vec<(u64, Call<P>)> = gone.filter(|(_, call)| call.is_open()).collect();
        gone.sort_unstable_by_key(|&(slot, _)| slot);
        gone.iter_mut().flat_map(|(_, call)| call.unwind(0)).collect()
    }

    /// Returns the open calls that a forked `child` inherits, which are those of thread `parent`.
    pub(super) fn inherited(&self, parent: u32, child: u32) -> Self {
        let own = self.by_slot.iter().filter(|(_, call)| call.tid == parent && call.is_open());
        let by_slot =
            own.map(|(&slot, call)| (slot, Call { tid: child, ..call.clone() })).collect();
        Self { by_slot, prune_at: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: Frame = Frame { slot: 0x100, returns_to: 0x5000 };

    fn leave(calls: &mut OpenCalls<char>, frame: Frame, refused: char) -> String {
        let mut taken = String::new();
        calls.leave(frame, |probe| {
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
        assert!(calls.by_slot.len() < 2000 && !calls.awaits(0x6000));
        assert_eq!(calls.waiting(FRAME).unwrap().1[..], ['a']);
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
