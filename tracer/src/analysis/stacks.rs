//! Gives each distinct call stack an id, so that an analysis can group hits by stack.

use std::rc::Rc;

use foldhash::HashMap;

use crate::event::{Context, Event, Quality};
use crate::symbols::{Frame, Place, Symbolizer};

/// The limit on distinct stacks, since recursion can produce very many. Any further stacks share
/// [`StackId::OTHERS`].
const MAX_STACKS: usize = 100_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    /// The frames, innermost first.
    pub(crate) frames: Vec<Frame>,
    pub(crate) cut: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub(crate) u32);

impl StackId {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const OTHERS: Self = Self(1);
}

/// Caches a value for each raw stack, since resolving addresses to files and offsets is slow.
#[derive(Default)]
pub(super) struct ByAddresses<T> {
    known: HashMap<Box<[u64]>, T>,
    /// The total number of words in all the keys in `known`.
    words: usize,
    key: Vec<u64>,
}

impl<T: Copy> ByAddresses<T> {
    /// Caps the memory for keys, since a stack gets a new key whenever its process maps more code.
    const MAX_WORDS: usize = 4 << 20;

    /// Returns the cached value for the stack of `hit`, and calls `find` on a miss. `variant` is an
    /// extra part of the cache key.
    pub(super) fn get(
        &mut self,
        cx: &Context,
        hit: &Event,
        variant: u64,
        find: impl FnOnce() -> T,
    ) -> T {
        self.key.clear();
        self.key.extend([cx.maps_id(hit.pid).0, variant, hit.stack_cut.into()]);
        self.key.extend(hit.stack.iter().map(|address| address.0));
        if let Some(&value) = self.known.get(self.key.as_slice()) {
            return value;
        }
        self.words += self.key.len();
        if self.words > Self::MAX_WORDS {
            self.known.clear();
            self.words = self.key.len();
        }
        *self.known.entry(self.key.as_slice().into()).or_insert_with(find)
    }
}

/// Gives each stack an id. Stacks that would print identically share an id. Without `--srcline`,
/// that includes stacks that differ only in the call sites within a function.
#[derive(Default)]
pub(crate) struct Stacks {
    symbols: Symbolizer,
    stacks: Vec<Rc<Stack>>,
    by_addresses: ByAddresses<StackId>,
    by_places: HashMap<(Vec<Place>, bool), StackId>,
    by_labels: HashMap<(Vec<String>, bool), StackId>,
    overflowed: bool,
}

impl Stacks {
    pub(crate) fn new(srcline: bool) -> Self {
        let others = Stack { frames: vec![Frame::named("(other stacks)")], cut: false };
        let stacks = vec![Rc::default(), Rc::new(others)];
        Self { symbols: Symbolizer::new(srcline), stacks, ..Self::default() }
    }

    /// Returns the id of `hit`'s stack. Call it before the next event, which may change mappings.
    pub(crate) fn id(&mut self, cx: &Context, hit: &Event) -> StackId {
        if hit.stack.is_empty() {
            return StackId::NONE;
        }
        self.by_addresses.get(cx, hit, 0, || {
            let places = (Place::stack(cx, hit).collect(), hit.stack_cut);
            if let Some(&id) = self.by_places.get(&places) {
                return id;
            }
            if self.by_places.len() >= MAX_STACKS {
                self.overflowed = true;
                return StackId::OTHERS;
            }
            let frames = self.symbols.stack(cx, places.0.iter().copied());
            let labels = frames.iter().map(Frame::label).collect();
            let id = *self.by_labels.entry((labels, hit.stack_cut)).or_insert_with(|| {
                self.stacks.push(Rc::new(Stack { frames, cut: hit.stack_cut }));
                StackId(self.stacks.len() as u32 - 1)
            });
            self.by_places.insert(places, id);
            id
        })
    }

    pub(crate) fn get(&self, id: StackId) -> Rc<Stack> {
        Rc::clone(&self.stacks[id.0 as usize])
    }

    /// Whether any hit so far came with a call stack.
    pub(crate) fn any(&self) -> bool {
        !self.by_places.is_empty()
    }
}

/// Adds notes about stacks to `quality`. If `stacks` is `None`, the report shows no stacks, so this
/// removes the source's notes about stacks instead.
pub(super) fn add_notes(stacks: Option<&Stacks>, quality: &mut Quality) {
    let Some(stacks) = stacks else { return quality.drop_stack_notes() };
    stacks.symbols.explain(quality);
    if stacks.overflowed {
        quality.note(format!("(other stacks) has all stacks past the first {MAX_STACKS}"));
    }
}

/// Adds a note if the input has no stacks (`any` is false), or does not flag truncated stacks.
pub(crate) fn note_missing(cx: &mut Context, any: bool) {
    if !any {
        cx.quality.note(
            "no hit has a stack; record with --stack, or with `perf record --call-graph dwarf`",
        );
    } else if !cx.quality.marks_cut_stacks {
        cx.quality.note(
            "the input's stacks follow frame pointers, and it does not say which end early; \
             record again for stacks from unwind tables",
        );
    }
}
