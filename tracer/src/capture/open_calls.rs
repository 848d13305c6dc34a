//! Pairs returns with the calls that `ret:` probes are waiting for.
//!
//! Return addresses are never changed, so exceptions and backtraces still work. A call is
//! identified by the stack slot that holds its return address, which works across recursion,
//! coroutines and fork.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

/// Where a call's return address lies, and what that address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub(super) slot: u64,
    pub(super) returns_to: u64,
}

#[derive(Clone)]
struct Call<P> {
    tid: u32,
    returns_to: u64,
    /// The probes that wait for the return, outermost first. Tail calls and aliases add several.
    probes: SmallVec<[P; 2]>,
}

impl<P> Call<P> {
    fn is_open(&self) -> bool {
        !self.probes.is_empty()
    }
}

/// The open calls of one address space. A `P` identifies a probe.
pub(super) struct OpenCalls<P> {
    /// A call that has returned keeps its entry, because the next call is likely to have the same
    /// slot, and a look-up costs much less than an insertion and a removal.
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
    /// Records that thread `tid` has entered the function of `probe`.
    #[inline]
    pub(super) fn enter(&mut self, tid: u32, frame: Frame, probe: P) {
        let Some(call) = self.by_slot.get_mut(&frame.slot) else {
            return self.enter_new_slot(tid, frame, probe);
        };
        if (call.tid, call.returns_to) != (tid, frame.returns_to) {
            call.tid = tid;
            call.returns_to = frame.returns_to;
            call.probes.clear();
        }
        // If this probe is already listed, that earlier call never returned, so drop it.
        if let Some(earlier) = call.probes.iter().position(|&other| other == probe) {
            call.probes.truncate(earlier);
        }
        call.probes.push(probe);
    }

    #[cold]
    fn enter_new_slot(&mut self, tid: u32, frame: Frame, probe: P) {
        const MIN_KEPT: usize = 1024;
        if self.by_slot.len() >= self.prune_at {
            self.by_slot.retain(|_, call| call.is_open());
            self.prune_at = 2 * self.by_slot.len() + MIN_KEPT;
        }
        let call = Call { tid, returns_to: frame.returns_to, probes: smallvec![probe] };
        self.by_slot.insert(frame.slot, call);
    }

    /// The probes that wait for the return of `frame`, outermost first.
    pub(super) fn waiting(&self, frame: Frame) -> &[P] {
        match self.by_slot.get(&frame.slot) {
            Some(call) if call.returns_to == frame.returns_to => &call.probes,
            _ => &[],
        }
    }

    /// Offers the return of `frame` to each waiting probe, innermost first, until `take` returns
    /// false. The probes that took it are forgotten.
    #[inline]
    pub(super) fn leave(&mut self, frame: Frame, mut take: impl FnMut(P) -> bool) {
        let Some(call) = self.by_slot.get_mut(&frame.slot) else { return };
        if call.returns_to != frame.returns_to {
            return;
        }
        while call.probes.last().is_some_and(|&probe| take(probe)) {
            call.probes.pop();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.by_slot.values().any(Call::is_open)
    }

    /// Whether any open call will return to `address`.
    pub(super) fn awaits(&self, address: u64) -> bool {
        self.by_slot.values().any(|call| call.returns_to == address && call.is_open())
    }

    /// Forgets the thread's calls whose return slot is in `slots`.
    pub(super) fn abandon(&mut self, tid: u32, slots: RangeInclusive<u64>) {
        self.by_slot.retain(|slot, call| call.tid != tid || !slots.contains(slot));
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
            calls.enter(1, FRAME, probe);
        }
        assert_eq!(leave(&mut calls, Frame { returns_to: 0x6000, ..FRAME }, '-'), "");
        assert_eq!(leave(&mut calls, FRAME, 'b'), "c");
        assert_eq!(leave(&mut calls, FRAME, '-'), "ba");
        assert!(calls.is_empty());
    }

    #[test]
    fn returned_calls_are_pruned_and_open_ones_stay() {
        let mut calls = OpenCalls::default();
        calls.enter(1, FRAME, 'a');
        for slot in 0x1000..0x9000 {
            let frame = Frame { slot, returns_to: 0x6000 };
            calls.enter(1, frame, 'b');
            assert_eq!(leave(&mut calls, frame, '-'), "b");
        }
        assert!(calls.by_slot.len() < 2000 && !calls.awaits(0x6000));
        assert_eq!(calls.waiting(FRAME), ['a']);
    }

    #[test]
    fn a_forked_child_has_only_the_calls_of_the_thread_that_forked() {
        let other = Frame { slot: 0x200, ..FRAME };
        let mut calls = OpenCalls::default();
        calls.enter(1, FRAME, 'a');
        calls.enter(2, other, 'b');
        let mut inherited = calls.inherited(2, 3);
        assert_eq!([inherited.waiting(FRAME), inherited.waiting(other)], [&[][..], &['b']]);
        inherited.abandon(3, 0..=u64::MAX);
        assert!(inherited.is_empty());
    }
}
