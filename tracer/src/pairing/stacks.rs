//! Keeps a stack of open starts for each key, until their ends arrive.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::key::Key;
use crate::units::Nanos;

/// A start event whose end has not come yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Start<T> {
    /// The time of the start event.
    pub time: Nanos,
    /// The caller's data for this start.
    pub data: T,
    /// A serial number, which orders starts that have equal times.
    pub(super) serial: u64,
}

type Stack<T> = SmallVec<[Start<T>; 1]>;

/// Up to this many keys, a key stays in the map when its stack empties, as re-inserting is slow.
const IDLE_KEYS: usize = 256;
const RECENT: usize = 64;

/// A stack of open starts for each key, with the oldest at the bottom.
#[derive(Debug)]
pub(super) struct Stacks<T> {
    slots: HashMap<Key, usize>,
    /// The stacks are kept out of the `slots` map, so that its empty buckets stay small.
    stacks: Vec<Stack<T>>,
    vacant: Vec<usize>,
    /// A direct-mapped cache of `slots`, for keys that are a single number. Most keys are a thread
    /// id, and this saves hashing them.
    recent: Box<[Option<(u64, usize)>; RECENT]>,
}

impl<T> Stacks<T> {
    pub(super) fn new() -> Self {
        let recent = Box::new([None; RECENT]);
        Self { slots: HashMap::default(), stacks: Vec::new(), vacant: Vec::new(), recent }
    }

    #[inline(always)]
    fn slot(&mut self, key: &Key) -> Option<usize> {
        if let Some(number) = key.as_number()
            && let Some((known, slot)) = self.recent[number as usize % RECENT]
            && known == number
        {
            return Some(slot);
        }
        self.look_up(key)
    }

    fn look_up(&mut self, key: &Key) -> Option<usize> {
        self.slots.get(key).copied().inspect(|&slot| self.remember(key, Some(slot)))
    }

    fn remember(&mut self, key: &Key, slot: Option<usize>) {
        if let Some(number) = key.as_number() {
            self.recent[number as usize % RECENT] = slot.map(|slot| (number, slot));
        }
    }

    fn insert(&mut self, key: &Key) -> usize {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.stacks.push(Stack::new());
            self.stacks.len() - 1
        });
        self.slots.insert(key.clone(), slot);
        self.remember(key, Some(slot));
        slot
    }

    fn remove(&mut self, key: &Key, slot: usize) {
        self.slots.remove(key);
        self.stacks[slot] = Stack::new();
        self.vacant.push(slot);
        self.remember(key, None);
    }

    #[inline]
    pub(super) fn get(&mut self, key: &Key) -> &mut [Start<T>] {
        self.slot(key).map_or(&mut [], |slot| &mut self.stacks[slot])
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: &Key, start: Start<T>) {
        let slot = self.slot(key).unwrap_or_else(|| self.insert(key));
        self.stacks[slot].push(start);
    }

    #[inline(always)]
    pub(super) fn pop(&mut self, key: &Key) -> Option<Start<T>> {
        let slot = self.slot(key)?;
        let start = self.stacks[slot].pop()?;
        if self.slots.len() > IDLE_KEYS && self.stacks[slot].is_empty() {
            self.remove(key, slot);
        }
        Some(start)
    }

    /// Removes the start at position `at` among those of `key`.
    pub(super) fn take(&mut self, key: &Key, at: usize) -> Option<Start<T>> {
        self.get(key).get_mut(at..)?.rotate_left(1);
        self.pop(key)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Start<T>> {
        self.stacks.iter().flatten()
    }

    /// Removes the starts for which `is_ended` is true, and passes them to `take`, oldest first.
    /// Returns how many there were.
    pub(super) fn extract(
        &mut self,
        is_ended: impl Fn(&Start<T>) -> bool,
        mut take: impl FnMut(&Key, Start<T>),
    ) -> usize {
        let count = self.iter().filter(|start| is_ended(start)).count();
        let mut gone: Vec<(&Key, Start<T>)> = Vec::with_capacity(count);
        for (key, &slot) in &self.slots {
            let stack = &mut self.stacks[slot];
            for start in std::mem::take(stack) {
                if is_ended(&start) { gone.push((key, start)) } else { stack.push(start) }
            }
        }
        gone.sort_unstable_by_key(|(_, start)| start.serial);
        for (key, start) in gone {
            take(key, start);
        }
        if self.iter().next().is_none() {
            // Free the empty tables, or each later loss would scan all their buckets.
            *self = Self::new();
        }
        self.recent.fill(None);
        let idle = self.slots.extract_if(|_, &mut slot| self.stacks[slot].is_empty());
        self.vacant.extend(idle.map(|(_, slot)| slot));
        count
    }
}
