//! Counts the bytes that each call stack allocated, freed and still holds.
//!
//! Allocator functions call each other, so only a thread's outermost call counts. A block counts as
//! held from the return of the allocating call until the entry to `free` or `realloc`. So two
//! blocks never seem to share an address, even if another thread reuses it at once.

mod allocator;
mod blocks;
mod peak;
mod tcache;

use foldhash::HashMap;
use indexmap::IndexSet;

pub(crate) use allocator::Allocator;
pub(crate) use blocks::{Stack, Usage};
pub(crate) use peak::Amount;

use super::stacks::ByAddresses;
use crate::error::{Error, Result};
use crate::event::{Context, Event, KindId, Sink, Value, What};
use crate::pairing::{Key, Lifetimes, Owner, Pairer, Start, Unpaired};
use crate::spec::{Selector, Subject};
use crate::symbols::Place;
use crate::text::{count, some_of};
use allocator::{Meaning, Part};
use blocks::{Block, Blocks};
use tcache::Flushes;

#[derive(Debug)]
pub(crate) struct Report {
    /// The names of the allocating functions or events, indexed by `Stack::by`.
    pub(crate) allocators: Vec<String>,
    pub(crate) stacks: Vec<(Stack, Usage)>,
    pub(crate) failed: u64,
    /// The number of frees whose allocation is not in the trace, for example because it came before
    /// a fork or before we attached.
    pub(crate) unmatched_frees: u64,
}

/// An allocator call that has not returned. For a nested call, only `owner` is set.
#[derive(Default)]
struct Call {
    owner: Owner,
    by: usize,
    size: Option<u64>,
    old: Option<(Key, Block)>,
    /// Whether the call was passed a block to replace, even one that we never saw allocated.
    replaces: bool,
    /// The last block returned by an allocator call nested inside this one.
    inner: Option<Key>,
}

/// Counts of the problems that make the totals inexact.
#[derive(Default)]
struct Faults {
    unreadable: u64,
    addressless: u64,
    displaced: u64,
}

#[derive(PartialEq)]
enum KeyRead {
    Block,
    Null,
    Unreadable,
}

#[derive(Default)]
struct Accounting {
    has_null: bool,
    /// Whether a block's key includes its process. If not, all processes share one heap.
    is_per_process: bool,
    blocks: Blocks,
    calls: Pairer<Call>,
    lifetimes: Lifetimes,
    /// Maps each pid to a heap number, which changes at each fork and `exec`. Block keys hold this
    /// number instead of the pid, so that a new program or a reused pid starts with an empty heap.
    heaps: HashMap<u32, u64>,
    heaps_made: u64,
    failed: u64,
    faults: Faults,
    flushes: Flushes,
    key: Key,
    stacks: ByAddresses<u32>,
}

pub(crate) struct Alloc {
    allocator: Allocator,
    selector: Selector,
    /// Indexed by event kind, then by binding: the event's index in `names`, and its meaning.
    meanings: Vec<Vec<(usize, Meaning)>>,
    names: IndexSet<String>,
    max_open: usize,
    accounting: Accounting,
}

impl Alloc {
    pub(crate) fn new(allocator: Allocator, max_open: usize) -> Self {
        let accounting = Accounting {
            has_null: allocator.has_null(),
            is_per_process: allocator.is_per_process(),
            blocks: Blocks::new(max_open),
            ..Accounting::default()
        };
        let selector = Selector::new(allocator.specs.clone());
        let names = IndexSet::new();
        Self { allocator, selector, meanings: Vec::new(), names, max_open, accounting }
    }

    fn bind(&mut self, cx: &Context) -> Result<()> {
        for kind in self.meanings.len()..cx.kinds().len() {
            let mut meanings = Vec::new();
            for binding in self.selector.bindings(cx, KindId(kind as u32))? {
                let name = binding.label.strip_prefix("fn:").unwrap_or(&binding.label);
                let (at, _) = self.names.insert_full(name.to_owned());
                meanings.push((at, self.allocator.meaning(binding)?));
            }
            self.meanings.push(meanings);
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, cx: &mut Context) -> Result<Report> {
        if self.allocator.is_malloc {
            require_malloc(cx)?;
        }
        self.selector.finish(cx)?;
        let Accounting { mut blocks, mut calls, faults, failed, flushes, .. } = self.accounting;
        calls.finish(forget(&mut blocks));
        let limit = format!("passed the limit of {} held; raise it with --max-open", self.max_open);
        for (number, noun, what) in [
            (faults.unreadable, "hit", "had an unreadable size or key"),
            (faults.addressless, "block", "from posix_memalign had no address that could be seen"),
            (faults.displaced, "block", "had no free before the address was given out again"),
            (blocks.counts().over_limit, "block", &limit),
        ] {
            if number > 0 {
                cx.quality.gap(format!("{} {what}", count(number, noun)));
            }
        }
        if blocks.heaps() > 1 {
            let heaps = blocks.heaps();
            cx.quality.note(format!("the peak is that of the largest of {heaps} processes"));
        }
        let flushed = if self.allocator.is_malloc { flushes.frees } else { 0 };
        let unmatched_frees = blocks.counts().unpaired_ends - flushed;
        let stacks = blocks.finish();
        let mut sizes = stacks.iter().map(|(_, usage)| usage.allocated.bytes);
        if sizes.try_fold(1_u64, u64::checked_add).is_none() {
            cx.quality.gap("the sizes add up to 2^64 bytes or more, so the totals are too low");
        }
        Ok(Report { allocators: self.names.into_iter().collect(), stacks, failed, unmatched_frees })
    }
}

fn require_malloc(cx: &Context) -> Result<()> {
    let held = cx.names();
    match ["fn:malloc", "ret:malloc", "fn:free"].into_iter().find(|name| !held.contains(name)) {
        None => Ok(()),
        Some(name) => {
            Err(Error::new(format!("the input has no `{name}`; it holds {}", some_of(held)))
                .with_remedy(
                    "record with `sdt-trace record --alloc -- CMD`, or name events with -e",
                ))
        }
    }
}

impl Sink for Alloc {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        let What::Hit(kind) = event.what else {
            self.accounting.other(event);
            return Ok(());
        };
        self.bind(cx)?;
        let bindings = self.selector.bindings(cx, kind)?;
        if let Some(at) = bindings.iter().position(|binding| binding.accepts(event)) {
            let (by, meaning) = &self.meanings[kind.index()][at];
            self.accounting.hit(cx, event, *by, meaning);
        }
        Ok(())
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        self.bind(cx)
    }
}

impl Accounting {
    fn hit(&mut self, cx: &Context, event: &Event, by: usize, meaning: &Meaning) {
        let thread = Key::number(event.tid.into());
        let depth = self.calls.open(&thread).len();
        match meaning.part {
            Part::Request => {
                self.flushes.on_other_call(event);
                let call = if depth == 0 {
                    self.request(event, by, meaning)
                } else {
                    Call { owner: Owner::of(event), ..Call::default() }
                };
                self.calls.start(&thread, event.time, call, forget(&mut self.blocks));
            }
            Part::Grant | Part::Status if depth == 1 => {
                if let Some(call) = self.calls.end(&thread) {
                    self.grant(cx, event, call.data, meaning);
                }
            }
            Part::Grant | Part::Status | Part::Inner if depth > 0 => {
                if meaning.part != Part::Inner {
                    self.calls.end(&thread);
                }
                if meaning.part != Part::Status && self.read(&meaning.key, event) == KeyRead::Block
                {
                    self.calls.open(&thread)[0].data.inner = Some(self.key.clone());
                }
            }
            Part::Allocate => match (size(meaning, event), self.read(&meaning.key, event)) {
                (Some(size), KeyRead::Block) => {
                    let block = self.allocate(cx, event, Place::stack(cx, event), by, size);
                    self.blocks.hold(&self.key, event.time, block);
                }
                _ => self.faults.unreadable += 1,
            },
            Part::Free if depth == 0 => self.free(meaning, event),
            // Ignore a return whose entry came before tracing began. Also ignore a free that is
            // nested in another allocator call.
            Part::Grant | Part::Status | Part::Inner | Part::Free => {}
        }
    }

    fn free(&mut self, meaning: &Meaning, event: &Event) {
        match self.read(&meaning.key, event) {
            KeyRead::Unreadable => self.faults.unreadable += 1,
            KeyRead::Null => self.flushes.on_null_free(event),
            KeyRead::Block => match self.blocks.take(&self.key) {
                Some(block) => {
                    self.blocks.free(block);
                    self.flushes.on_other_call(event);
                }
                None => self.flushes.on_unmatched_free(event),
            },
        }
    }

    fn request(&mut self, event: &Event, by: usize, meaning: &Meaning) -> Call {
        let replaces = !meaning.key.is_empty() && self.read(&meaning.key, event) != KeyRead::Null;
        let old = if replaces { self.take(meaning, event) } else { None };
        let old = old.map(|block| (self.key.clone(), block));
        Call { owner: Owner::of(event), by, size: size(meaning, event), old, replaces, inner: None }
    }

    fn grant(&mut self, cx: &Context, event: &Event, call: Call, meaning: &Meaning) {
        let mut read = self.read(&meaning.key, event);
        let mut has_address = true;
        if meaning.part == Part::Status && read != KeyRead::Unreadable {
            read = if read == KeyRead::Null { KeyRead::Block } else { KeyRead::Null };
            match call.inner {
                Some(key) => self.key = key,
                None => has_address = false,
            }
        }
        let (Some(size), KeyRead::Block | KeyRead::Null) = (call.size, &read) else {
            self.faults.unreadable += 1;
            if let Some((_, block)) = call.old {
                self.blocks.give_up(block);
            }
            return;
        };
        // `realloc(block, 0)` frees the block and may return null, which is not a failure.
        if read == KeyRead::Null && !(call.replaces && size == 0) {
            self.failed += 1;
            if let Some((key, old)) = call.old {
                self.blocks.hold(&key, event.time, old);
            }
            return;
        }
        if let Some((_, old)) = call.old {
            self.blocks.free(old);
        }
        if read == KeyRead::Block {
            // The allocator has returned, so even the innermost address is a return address.
            let places =
                event.stack.iter().map(|&address| Place::of_caller(cx, event.pid, address));
            let block = self.allocate(cx, event, places, call.by, size);
            if has_address {
                self.faults.displaced += u64::from(self.blocks.displace(&self.key));
                self.blocks.hold(&self.key, event.time, block);
            } else {
                self.faults.addressless += 1;
                self.blocks.give_up(block);
            }
        }
    }

    fn allocate(
        &mut self,
        cx: &Context,
        hit: &Event,
        places: impl Iterator<Item = Place>,
        by: usize,
        size: u64,
    ) -> Block {
        let stack = self.stacks.get(cx, hit, by as u64, || {
            let stack = Stack { by: Some(by), places: places.collect(), cut: hit.stack_cut };
            self.blocks.stack_id(stack)
        });
        let heap = if self.is_per_process { self.heap_of(hit.pid) } else { 0 };
        self.blocks.allocate(size, stack, heap)
    }

    /// The number that identifies the heap of `pid`. A block's key holds it in place of the pid.
    fn heap_of(&self, pid: u32) -> u64 {
        self.heaps.get(&pid).map_or(pid.into(), |heap| heap << 32)
    }

    /// Removes the block that `event` names from the set of held blocks.
    fn take(&mut self, meaning: &Meaning, event: &Event) -> Option<Block> {
        let read = self.read(&meaning.key, event);
        self.faults.unreadable += u64::from(read == KeyRead::Unreadable);
        if read == KeyRead::Block { self.blocks.take(&self.key) } else { None }
    }

    /// Reads the key into `self.key`. If `has_null` is set, all-zero arguments give `Null`.
    fn read(&mut self, parts: &[Subject], event: &Event) -> KeyRead {
        self.key.clear();
        let mut is_null = self.has_null;
        for &part in parts {
            let value = match part {
                Subject::Pid => Value::Unsigned(self.heap_of(event.pid)),
                _ => part.value(event),
            };
            is_null &= !matches!(part, Subject::Arg(..)) || value.bits() == Some(0);
            if !self.key.push(value) {
                return KeyRead::Unreadable;
            }
        }
        if is_null { KeyRead::Null } else { KeyRead::Block }
    }

    fn other(&mut self, event: &Event) {
        self.lifetimes.event(event, |cutoff, _| {
            cutoff.apply(&mut self.calls, |call| call.owner, forget(&mut self.blocks));
        });
        match event.what {
            What::Lost { until, .. } => self.blocks.lose(until),
            What::Exit => self.flushes.on_exit(event),
            What::Unwound { entered, .. } => {
                let thread = Key::number(event.tid.into());
                if let Some(call) = self.calls.unwind(&thread, entered, |_| true) {
                    forget(&mut self.blocks)(&thread, call, Unpaired::Abandoned);
                }
            }
            What::Fork { parent_pid, .. } if parent_pid == event.pid => {}
            What::Fork { .. } | What::Exec(_) => {
                self.heaps_made += 1;
                self.heaps.insert(event.pid, self.heaps_made);
            }
            _ => {}
        }
    }
}

/// The requested size. Saturating is harmless, because a `calloc` whose size overflows fails.
fn size(meaning: &Meaning, event: &Event) -> Option<u64> {
    meaning.size.iter().try_fold(1_u64, |product, factor| {
        Some(product.saturating_mul(u64::try_from(factor.value(event).as_int()?).ok()?))
    })
}

/// Returns a handler for calls whose return we did not see. If the call is a `realloc`, the handler
/// counts the old block as `unknown`, since we cannot tell whether the call freed it.
fn forget(blocks: &mut Blocks) -> impl FnMut(&Key, Start<Call>, Unpaired) {
    |_, call, _| {
        if let Some((_, block)) = call.data.old {
            blocks.give_up(block);
        }
    }
}
