//! Tracks the open calls of each thread, and adds their counts and times to the tree.

use foldhash::HashSet;
use indexmap::IndexMap;

use super::tree::{FunctionId, Identity, MAX_NODES, NodeId, Tree};
use crate::analysis::overhead::{Charge, Meter};
use crate::event::{Event, Quality};
use crate::pairing::{Cutoff, Key, Owner, Pairer, Start};
use crate::text;
use crate::units::Nanos;

/// A finished or abandoned call, or a marker hit. Only those that pass the filters are reported.
#[derive(Debug)]
pub(crate) struct Span<'a> {
    pub(crate) name: &'a str,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) start: Nanos,
    pub(crate) end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Returned(Nanos),
    /// The call's entry or exit was not seen. We stopped tracking the call at this time.
    Unfinished(Nanos),
    /// A marker hit, which has no duration.
    Instant,
}

pub(crate) type Watcher<'w> = Option<&'w mut dyn FnMut(Span<'_>)>;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Open {
    pub(super) node: NodeId,
    /// The address or hash of the function. Only an end with the same mark closes the call.
    pub(super) mark: u64,
    pub(super) pid: u32,
    pub(super) tid: u32,
    /// Whether the call's entry was seen. If not, it is not counted, and is kept only as a parent.
    pub(super) entered: bool,
    pub(super) has_called: bool,
    /// The time spent in callees, counting only those shown in the tree.
    below: Nanos,
    /// The time spent in finished recursive calls of the same function inside this call.
    recursive: Nanos,
    /// The thread's total tracing cost before this call's entry.
    charged: Charge,
    /// How much of the time in `below` is tracing overhead.
    overhead_below: u64,
}

impl Open {
    #[inline]
    pub(super) fn new(node: NodeId, mark: u64, event: &Event, entered: bool) -> Self {
        let Event { pid, tid, .. } = *event;
        Self { node, mark, pid, tid, entered, ..Self::default() }
    }
}

pub(super) struct Stacks<'w> {
    pub(super) tree: Tree,
    pub(super) meter: Meter,
    pairer: Pairer<Open>,
    /// The stacks, by key (usually a thread), that may have open calls whose entries we missed.
    unknown_callers: HashSet<Key>,
    /// The threads whose call stacks we have recovered since a loss that affected all threads. It
    /// is `None` if there has been no such loss.
    known_callers: Option<HashSet<Key>>,
    watcher: Watcher<'w>,
}

impl<'w> Stacks<'w> {
    pub(super) fn new(tree: Tree, meter: Meter, max_open: usize, watcher: Watcher<'w>) -> Self {
        let pairer = Pairer::with_limit(max_open);
        Self {
            tree,
            meter,
            pairer,
            unknown_callers: HashSet::default(),
            known_callers: None,
            watcher,
        }
    }

    #[inline]
    pub(super) fn open(&mut self, key: &Key) -> &mut [Start<Open>] {
        self.pairer.open(key)
    }

    /// Whether `key` may have open calls whose entries we did not see.
    pub(super) fn has_unknown_callers(&self, key: &Key) -> bool {
        self.unknown_callers.contains(key)
            || self.known_callers.as_ref().is_some_and(|keys| !keys.contains(key))
    }

    pub(super) fn set_unknown_callers(&mut self, key: &Key, unknown_callers: bool) {
        if unknown_callers {
            self.unknown_callers.insert(key.clone());
        } else {
            self.unknown_callers.remove(key);
            if let Some(known_callers) = &mut self.known_callers {
                known_callers.insert(key.clone());
            }
        }
    }

    /// The parent node for a call that starts now. If the call's ancestors are unknown, this is a
    /// `[gap]` node, labelled with the direct caller's name if `caller` returns one.
    #[inline]
    pub(super) fn parent(&mut self, key: &Key, caller: impl FnOnce() -> Option<String>) -> NodeId {
        if let Some(inner) = self.pairer.open(key).last_mut() {
            inner.data.has_called = true;
            return inner.data.node;
        }
        if !self.has_unknown_callers(key) {
            return NodeId::ROOT;
        }
        let gap = self.tree.intern(Identity::Gap(caller()));
        self.tree.child(NodeId::ROOT, gap)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: &Key, time: Nanos, mut open: Open) {
        open.charged = self.meter.reading();
        if let Some((node, function)) = self.tree.get(open.node) {
            node.tally.calls += u64::from(open.entered);
            function.tally.calls += u64::from(open.entered);
            function.open += 1;
        }
        let mut dropped = Vec::new();
        self.pairer.start(key, time, open, |key, start, _| dropped.push((key.clone(), start)));
        if !dropped.is_empty() {
            for (key, _) in dropped.iter() {
                self.set_unknown_callers(key, true);
            }
            self.give_up(dropped, time);
        }
    }

    /// Counts a marker hit as a child of the innermost open call.
    pub(super) fn hit(&mut self, key: &Key, marker: FunctionId, event: &Event) {
        let parent = self.parent(key, || None);
        let node = self.tree.child(parent, marker);
        if let Some((node, _)) = self.tree.get(node) {
            node.tally.calls += 1;
        }
        self.show(&Open::new(node, 0, event, true), event.time, End::Instant);
    }

    /// Records the return of the innermost call in `key`'s stack. Returns false if none is open.
    #[inline(always)]
    pub(super) fn pop(&mut self, key: &Key, time: Nanos) -> bool {
        let Some(start) = self.pairer.end(key) else { return false };
        let end = if start.data.entered { End::Returned(time) } else { End::Unfinished(time) };
        let outer = self.pairer.open(key);
        if let Some((node, function)) = self.tree.get(start.data.node) {
            let Open { tid, charged, below, overhead_below, entered, .. } = start.data;
            let span = time.since(start.time);
            let overhead = self.meter.since(tid, charged, start.time, span).all;
            if let Some(caller) = outer.last_mut() {
                caller.data.overhead_below = caller.data.overhead_below.saturating_add(overhead);
            }
            if entered {
                let own_overhead = Nanos(overhead.saturating_sub(overhead_below));
                for tally in [&mut node.tally, &mut function.tally] {
                    tally.own = tally.own.plus(span.since(below));
                    tally.overhead = tally.overhead.plus(Nanos(overhead));
                    tally.own_overhead = tally.own_overhead.plus(own_overhead);
                    tally.times.add(span);
                }
            }
        }
        settle(&mut self.tree, outer, &start, end);
        self.show(&start.data, start.time, end);
        true
    }

    pub(super) fn abandon(&mut self, key: &Key, count: usize, time: Nanos) {
        for _ in 0..count {
            let Some(start) = self.pairer.abandon(key) else { break };
            settle(&mut self.tree, self.pairer.open(key), &start, End::Unfinished(time));
            self.leave(&start, time);
        }
    }

    /// Closes an unwound call as unfinished. `mark` and the entry time `entered` identify the call.
    /// `key` is `None` if the key includes an argument, which the unwind `event` does not carry.
    pub(super) fn unwind(&mut self, key: Option<&Key>, mark: u64, entered: Nanos, event: &Event) {
        // A call inherited by a forked child has the fork's time, so accept a later start for it.
        let is_call = |start: &Start<Open>| {
            (start.data.mark, start.data.tid) == (mark, event.tid)
                && (start.time == entered || (!start.data.entered && start.time > entered))
        };
        let Some(key) = key else { return self.abandon_if(event.time, is_call) };
        if let Some(inside) = self.open(key).iter().rev().position(is_call) {
            self.abandon(key, inside + 1, event.time);
        }
    }

    pub(super) fn cut(&mut self, cutoff: Cutoff<'_>, time: Nanos) {
        match cutoff {
            Cutoff::Loss { until } => self.lose(time, until),
            Cutoff::Thread(tid) => self.abandon(&Key::number(tid.into()), usize::MAX, time),
            Cutoff::Owners(ends) => {
                self.abandon_if(time, |it| ends(Owner { pid: it.data.pid, tid: it.data.tid }))
            }
        }
    }

    fn abandon_if(&mut self, time: Nanos, is_ended: impl Fn(&Start<Open>) -> bool) {
        let mut gone = Vec::new();
        self.pairer.abandon_if(is_ended, |key, start, _| gone.push((key.clone(), start)));
        self.give_up(gone, time);
    }

    /// Marks all open calls unfinished, since any thread may have lost events in `time..until`.
    fn lose(&mut self, time: Nanos, until: Nanos) {
        let mut gone = Vec::new();
        self.pairer.lose(until, |key, start, _| gone.push((key.clone(), start)));
        self.give_up(gone, time);
        self.known_callers = Some(HashSet::default());
    }

    /// Counts the calls in `gone` as unfinished. Each key's calls must be listed outermost first.
    fn give_up(&mut self, gone: Vec<(Key, Start<Open>)>, time: Nanos) {
        let mut stacks: IndexMap<Key, Vec<Start<Open>>> = IndexMap::new();
        for (key, start) in gone {
            stacks.entry(key).or_default().push(start);
        }
        for mut stack in stacks.into_values() {
            while let Some(start) = stack.pop() {
                settle(&mut self.tree, &mut stack, &start, End::Unfinished(time));
                self.leave(&start, time);
            }
        }
    }

    fn leave(&mut self, start: &Start<Open>, time: Nanos) {
        if let Some((node, function)) = self.tree.get(start.data.node)
            && start.data.entered
        {
            node.tally.unfinished += 1;
            function.tally.unfinished += 1;
        }
        self.show(&start.data, start.time, End::Unfinished(time));
    }

    #[inline]
    fn show(&mut self, open: &Open, start: Nanos, end: End) {
        if let Some(watcher) = &mut self.watcher
            && let Some((_, function)) = self.tree.get(open.node)
        {
            watcher(Span { name: &function.name, pid: open.pid, tid: open.tid, start, end });
        }
    }

    pub(super) fn finish(mut self, time: Nanos, quality: &mut Quality) -> Tree {
        self.abandon_if(time, |_| true);
        let over_limit = self.pairer.counts().over_limit;
        if over_limit > 0 {
            let calls = text::count(over_limit, "open call");
            quality.gap(format!("{calls} had to be dropped; raise --max-open"));
        }
        if self.tree.is_full {
            let full = format!("the tree has room for {MAX_NODES} paths");
            let remedy = "narrow it with --depth, --only or --hide";
            if self.tree.drops_overflow() {
                quality.gap(format!("{full}, and calls on others are left out; {remedy}"));
            } else {
                quality.note(format!("{full}, and gathers the others; {remedy}"));
            }
        }
        for glob in self.tree.unmatched() {
            quality.note(format!("no function that was called matches `{glob}`"));
        }
        self.tree
    }
}

/// Credits an ended call's time to its function and to `outer`, the calls still open around it.
#[inline(always)]
fn settle(tree: &mut Tree, outer: &mut [Start<Open>], start: &Start<Open>, end: End) {
    let Some((node, function)) = tree.get(start.data.node) else { return };
    let (span, timed) = match end {
        End::Returned(time) => (time.since(start.time), time.since(start.time)),
        End::Unfinished(time) => (time.since(start.time), start.data.recursive),
        End::Instant => return,
    };
    // An unfinished call adds to no total, but must not count as its caller's self time either.
    if let Some(caller) = outer.last_mut() {
        caller.data.below = caller.data.below.plus(span);
    }
    function.open -= 1;
    let mut up = node.recursion as usize;
    if node.is_overflow && function.open > 0 {
        let id = node.function;
        let same = outer.iter().rev().position(|open| tree.function(open.data.node) == id);
        up = same.map_or(0, |between| between + 1);
    }
    match outer.len().checked_sub(up).and_then(|at| outer.get_mut(at)) {
        Some(same) => same.data.recursive = same.data.recursive.plus(timed),
        None => {
            if let Some((_, function)) = tree.get(start.data.node) {
                function.total = function.total.plus(timed);
            }
        }
    }
}
