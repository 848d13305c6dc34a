//! Pairs returns with the calls that `ret:` probes are waiting for.
//!
//! Return addresses are never changed, so exceptions and backtraces still work. A call is
//! identified by the stack slot that holds its return address, which works across recursion,
//! coroutines and fork.

use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use smallvec::SmallVec;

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

/// The open calls of one address space, by return slot. A `P` identifies a probe.
pub(super) struct OpenCalls<P>(HashMap<u64, Call<P>>);

impl<P> Default for OpenCalls<P> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<P: Copy + Eq> OpenCalls<P> {
    /// Records that thread `tid` has entered the function of `probe`.
    #[inline]
    pub(super) fn enter(&mut self, tid: u32, frame: Frame, probe: P) {
        let fresh = || Call { tid, returns_to: frame.returns_to, probes: SmallVec::new() };
        let call = self.0.entry(frame.slot).or_insert_with(fresh);
        if (call.tid, call.returns_to) != (tid, frame.returns_to) {
            *call = fresh();
        }
        // If this probe is already listed, that earlier call never returned, so drop it.
        if let Some(earlier) = call.probes.iter().position(|&other| other == probe) {
            call.probes.truncate(earlier);
        }
        call.probes.push(probe);
    }

    /// The probes that wait for the return of `frame`, outermost first.
    pub(super) fn waiting(&self, frame: Frame) -> &[P] {
        match self.0.get(&frame.slot) {
            Some(call) if call.returns_to == frame.returns_to => &call.probes,
            _ => &[],
        }
    }

    /// Offers the return of `frame` to each waiting probe, innermost first, until `take` returns
    /// false. The probes that took it are forgotten.
    #[inline]
    pub(super) fn leave(&mut self, frame: Frame, mut take: impl FnMut(P) -> bool) {
        let Entry::Occupied(mut entry) = self.0.entry(frame.slot) else { return };
        let call = entry.get_mut();
        if call.returns_to != frame.returns_to {
            return;
        }
        while let Some(&probe) = call.probes.last() {
            if !take(probe) {
                return;
            }
            call.probes.pop();
        }
        entry.remove();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any open call will return to `address`.
    pub(super) fn awaits(&self, address: u64) -> bool {
        self.0.values().any(|call| call.returns_to == address)
    }

    /// Forgets the thread's calls whose return slot is in `slots`.
    pub(super) fn abandon(&mut self, tid: u32, slots: RangeInclusive<u64>) {
        self.0.retain(|slot, call| call.tid != tid || !slots.contains(slot));
    }

    /// The calls of a forked `child`: it carries on with those of `parent`, and of no other thread.
    pub(super) fn inherited(&self, parent: u32, child: u32) -> Self {
        let own = self.0.iter().filter(|(_, call)| call.tid == parent);
        Self(own.map(|(&slot, call)| (slot, Call { tid: child, ..call.clone() })).collect())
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
