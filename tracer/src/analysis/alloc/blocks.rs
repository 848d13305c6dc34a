//! Tracks the live heap blocks, and how much each call stack has allocated and freed.

use foldhash::HashMap;

use super::peak::{Amount, Heap};
use crate::pairing::{Counts, Key, Pairer, Start, Unpaired};
use crate::symbols::Place;
use crate::units::Nanos;

/// Limits the number of distinct stacks, since each recursive call can produce a new stack.
const MAX_STACKS: usize = 100_000;

/// Totals of blocks, by outcome: `allocated` = `freed` + `held` + `unknown`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) allocated: Amount,
    pub(crate) freed: Amount,
    pub(crate) held: Amount,
    /// Blocks whose free may have been missed.
    pub(crate) unknown: Amount,
    /// The blocks held when the heap was largest. Only the process with the highest peak counts.
    pub(crate) peak: Amount,
}

impl Usage {
    pub(crate) fn add(&mut self, other: &Self) {
        self.allocated.add(other.allocated);
        self.freed.add(other.freed);
        self.held.add(other.held);
        self.unknown.add(other.unknown);
        self.peak.add(other.peak);
    }
}

/// The allocator and call stack that allocated a set of blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stack {
    /// An index into `Report::allocators`. `None` marks the catch-all for stacks past `MAX_STACKS`.
    pub(crate) by: Option<usize>,
    /// The stack's frames, innermost first.
    pub(crate) places: Vec<Place>,
    pub(crate) cut: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    size: u64,
    stack: u32,
    heap: u32,
}

impl Block {
    fn amount(self) -> Amount {
        Amount { objects: 1, bytes: self.size }
    }
}

#[derive(Default)]
struct Totals {
    usage: Vec<Usage>,
    heaps: Vec<Heap>,
}

impl Totals {
    /// Removes a block from its heap, and returns the usage of the stack that allocated it.
    fn release(&mut self, block: Block) -> &mut Usage {
        self.heaps[block.heap as usize].release(block.stack, block.amount());
        &mut self.usage[block.stack as usize]
    }

    fn count_unfreed(&mut self) -> impl FnMut(&Key, Start<Block>, Unpaired) {
        |_, start, why| {
            let usage = self.release(start.data);
            let state = if why == Unpaired::NoEnd { &mut usage.held } else { &mut usage.unknown };
            state.add(start.data.amount());
        }
    }
}

#[derive(Default)]
pub(super) struct Blocks {
    held: Pairer<Block>,
    ids: HashMap<Stack, u32>,
    heap_ids: HashMap<u64, u32>,
    totals: Totals,
}

impl Blocks {
    pub(super) fn new(max_open: usize) -> Self {
        Self { held: Pairer::with_limit(max_open), ..Self::default() }
    }

    pub(super) fn stack_id(&mut self, mut stack: Stack) -> u32 {
        if self.ids.len() >= MAX_STACKS && !self.ids.contains_key(&stack) {
            stack = Stack::default();
        }
        *self.ids.entry(stack).or_insert_with(|| {
            self.totals.usage.push(Usage::default());
            self.totals.usage.len() as u32 - 1
        })
    }

    /// Counts a new block in the heap numbered `heap`. The caller must then pass the block to
    /// `hold` or `give_up`.
    pub(super) fn allocate(&mut self, size: u64, stack: u32, heap: u64) -> Block {
        let Totals { usage, heaps } = &mut self.totals;
        let heap = *self.heap_ids.entry(heap).or_insert_with(|| {
            heaps.push(Heap::default());
            heaps.len() as u32 - 1
        });
        let block = Block { size, stack, heap };
        usage[stack as usize].allocated.add(block.amount());
        heaps[heap as usize].allocate(stack, block.amount());
        block
    }

    pub(super) fn hold(&mut self, key: &Key, time: Nanos, block: Block) {
        self.held.start(key, time, block, self.totals.count_unfreed());
    }

    /// Removes a held block. The caller must then pass it to `free`, `hold` or `give_up`.
    pub(super) fn take(&mut self, key: &Key) -> Option<Block> {
        self.held.end(key).map(|start| start.data)
    }

    /// Makes way for a new allocation under `key`. If a block is still held there, we missed its
    /// free, so it is dropped and counted as `unknown`. Returns whether there was one.
    pub(super) fn displace(&mut self, key: &Key) -> bool {
        self.held.abandon(key).map(|start| self.give_up(start.data)).is_some()
    }

    pub(super) fn free(&mut self, block: Block) {
        self.totals.release(block).freed.add(block.amount());
    }

    pub(super) fn give_up(&mut self, block: Block) {
        self.totals.release(block).unknown.add(block.amount());
    }

    pub(super) fn lose(&mut self, until: Nanos) {
        self.held.lose(until, self.totals.count_unfreed());
    }

    /// The pairer's counts, in which a start is an allocation and an end is a free.
    pub(super) fn counts(&self) -> Counts {
        self.held.counts()
    }

    pub(super) fn heaps(&self) -> usize {
        self.totals.heaps.len()
    }

    /// Returns each stack's memory usage, in order of first use. Unfreed blocks count as held.
    pub(super) fn finish(mut self) -> Vec<(Stack, Usage)> {
        self.held.finish(self.totals.count_unfreed());
        let Totals { mut usage, heaps } = self.totals;
        let largest = heaps.iter().max_by_key(|heap| heap.peak_bytes);
        for (stack, amount) in largest.into_iter().flat_map(Heap::at_peak) {
            usage[stack as usize].peak = amount;
        }
        let mut stacks: Vec<(Stack, u32)> = self.ids.into_iter().collect();
        stacks.sort_unstable_by_key(|&(_, id)| id);
        stacks.into_iter().map(|(stack, _)| stack).zip(usage).collect()
    }
}
