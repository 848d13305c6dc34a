//! The blocks that are held, and what each stack has allocated and freed.

use foldhash::HashMap;

use crate::pairing::{Key, Pairer, Start, Unpaired};
use crate::symbols::Place;
use crate::units::Nanos;

/// Code without frame pointers can give a new stack of junk at each call.
const MAX_STACKS: usize = 100_000;

/// Some blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) objects: u64,
    pub(crate) bytes: u64,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.objects += other.objects;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// Always, `allocated` = `freed` + `held` + `unknown`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) allocated: Amount,
    pub(crate) freed: Amount,
    pub(crate) held: Amount,
    /// Those whose free may have been missed.
    pub(crate) unknown: Amount,
}

impl Usage {
    pub(crate) fn add(&mut self, other: &Self) {
        self.allocated.add(other.allocated);
        self.freed.add(other.freed);
        self.held.add(other.held);
        self.unknown.add(other.unknown);
    }

    fn give_up(&mut self, block: Block, why: Unpaired) {
        if why == Unpaired::NoEnd { &mut self.held } else { &mut self.unknown }.add(block.amount());
    }
}

/// Where blocks were allocated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Stack {
    /// The position of the allocating event's name; `None` for all stacks past the limit.
    pub(crate) by: Option<usize>,
    /// Innermost first.
    pub(crate) places: Vec<Place>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    size: u64,
    stack: u32,
}

impl Block {
    fn amount(self) -> Amount {
        Amount { objects: 1, bytes: self.size }
    }
}

pub(super) struct Blocks {
    held: Pairer<Block>,
    ids: HashMap<Stack, u32>,
    usage: Vec<Usage>,
}

impl Blocks {
    pub(super) fn new(max_open: usize) -> Self {
        Self { held: Pairer::with_limit(max_open), ids: HashMap::default(), usage: Vec::new() }
    }

    /// Counts a new block. The caller must then pass it to `hold` or `give_up`.
    pub(super) fn allocate(&mut self, size: u64, stack: &Stack) -> Block {
        let id = self.ids.get(stack).copied().unwrap_or_else(|| {
            let stack = if self.ids.len() < MAX_STACKS { stack.clone() } else { Stack::default() };
            *self.ids.entry(stack).or_insert_with(|| {
                self.usage.push(Usage::default());
                self.usage.len() as u32 - 1
            })
        });
        let block = Block { size, stack: id };
        self.usage[id as usize].allocated.add(block.amount());
        block
    }

    pub(super) fn hold(&mut self, key: &Key, time: Nanos, block: Block) {
        self.held.start(key, time, block, count_unfreed(&mut self.usage));
    }

    /// Removes a block from the held ones. The caller must then free it, hold it again or give it
    /// up.
    pub(super) fn take(&mut self, key: &Key) -> Option<Block> {
        self.held.end(key).map(|start| start.data)
    }

    /// Gives up a block that is on the list under `key`, and says whether one was.
    pub(super) fn displace(&mut self, key: &Key) -> bool {
        self.held.abandon(key).map(|start| self.give_up(start.data)).is_some()
    }

    pub(super) fn free(&mut self, block: Block) {
        self.usage[block.stack as usize].freed.add(block.amount());
    }

    pub(super) fn give_up(&mut self, block: Block) {
        self.usage[block.stack as usize].give_up(block, Unpaired::Abandoned);
    }

    pub(super) fn lose(&mut self, until: Nanos) {
        self.held.lose(until, count_unfreed(&mut self.usage));
    }

    /// How many frees found no block.
    pub(super) fn unmatched_frees(&self) -> u64 {
        self.held.counts().unpaired_ends
    }

    pub(super) fn over_limit(&self) -> u64 {
        self.held.counts().over_limit
    }

    /// Each stack in the order of its first block. What is on the list is still held.
    pub(super) fn finish(mut self) -> Vec<(Stack, Usage)> {
        self.held.finish(count_unfreed(&mut self.usage));
        let mut stacks: Vec<(Stack, u32)> = self.ids.into_iter().collect();
        stacks.sort_unstable_by_key(|&(_, id)| id);
        stacks.into_iter().map(|(stack, _)| stack).zip(self.usage).collect()
    }
}

fn count_unfreed(usage: &mut [Usage]) -> impl FnMut(&Key, Start<Block>, Unpaired) {
    |_, start, why| usage[start.data.stack as usize].give_up(start.data, why)
}
