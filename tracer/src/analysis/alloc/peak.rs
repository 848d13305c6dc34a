//! Tracks the peak size of one heap, and which stacks had allocated the bytes held at the peak.

use foldhash::HashMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) objects: u64,
    pub(crate) bytes: u64,
}

impl Amount {
    pub(super) fn add(&mut self, other: Self) {
        self.objects += other.objects;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    fn remove(&mut self, other: Self) {
        self.objects -= other.objects;
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

/// The memory held by one call stack's allocations. A growing heap peaks at every allocation, so we
/// copy `now` to `at_peak` lazily: just before this stack's first change after a new peak.
#[derive(Default)]
struct Holding {
    now: Amount,
    at_peak: Amount,
    /// The value of `Heap::peaks` when `at_peak` was copied.
    peak: u64,
}

#[derive(Default)]
pub(super) struct Heap {
    held: Amount,
    pub(super) peak_bytes: u64,
    /// How many times the peak has risen.
    peaks: u64,
    stacks: HashMap<u32, Holding>,
}

impl Heap {
    pub(super) fn allocate(&mut self, stack: u32, amount: Amount) {
        self.before_change(stack).add(amount);
        self.held.add(amount);
        if self.held.bytes > self.peak_bytes {
            self.peak_bytes = self.held.bytes;
            self.peaks += 1;
        }
    }

    pub(super) fn release(&mut self, stack: u32, amount: Amount) {
        self.before_change(stack).remove(amount);
        self.held.remove(amount);
    }

    fn before_change(&mut self, stack: u32) -> &mut Amount {
        let holding = self.stacks.entry(stack).or_default();
        if holding.peak != self.peaks {
            holding.at_peak = holding.now;
            holding.peak = self.peaks;
        }
        &mut holding.now
    }

    pub(super) fn at_peak(&self) -> impl Iterator<Item = (u32, Amount)> {
        self.stacks.iter().map(|(&stack, holding)| {
            (stack, if holding.peak == self.peaks { holding.at_peak } else { holding.now })
        })
    }
}
