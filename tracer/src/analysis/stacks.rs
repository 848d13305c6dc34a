//! Numbers the call stacks of hits, so that an analysis can group by them.

use std::rc::Rc;

use foldhash::HashMap;

use crate::event::{Context, Event, Quality};
use crate::symbols::{Frame, Place, Symbolizer};

/// Limits distinct stacks, which recursion can multiply. Later ones share [`StackId::OTHERS`].
const MAX_STACKS: usize = 100_000;

/// A symbolized call stack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    /// Innermost first.
    pub(crate) frames: Vec<Frame>,
    /// Whether unwinding stopped before the outermost frame.
    pub(crate) cut: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub(crate) u32);

impl StackId {
    /// The id of a hit that has no stack.
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const OTHERS: Self = Self(1);
}

/// Gives each stack an id. Stacks that print the same share one: without `--srcline`, call sites
/// within a function look alike.
#[derive(Default)]
pub(crate) struct Stacks {
    symbols: Symbolizer,
    stacks: Vec<Rc<Stack>>,
    by_places: HashMap<(Vec<Place>, bool), StackId>,
    by_labels: HashMap<(Vec<String>, bool), StackId>,
    /// A scratch key for lookups in `by_places`, reused to avoid allocation.
    places: (Vec<Place>, bool),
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
        self.places.0.clear();
        self.places.0.extend(Place::stack(cx, hit));
        self.places.1 = hit.stack_cut;
        if let Some(&id) = self.by_places.get(&self.places) {
            return id;
        }
        if self.by_places.len() >= MAX_STACKS {
            self.overflowed = true;
            return StackId::OTHERS;
        }
        let frames = self.symbols.stack(cx, self.places.0.iter().copied());
        let labels = frames.iter().map(Frame::label).collect();
        let id = *self.by_labels.entry((labels, hit.stack_cut)).or_insert_with(|| {
            self.stacks.push(Rc::new(Stack { frames, cut: hit.stack_cut }));
            StackId(self.stacks.len() as u32 - 1)
        });
        self.by_places.insert(self.places.clone(), id);
        id
    }

    pub(crate) fn get(&self, id: StackId) -> Rc<Stack> {
        Rc::clone(&self.stacks[id.0 as usize])
    }

    /// Whether any hit has had a stack.
    pub(crate) fn any(&self) -> bool {
        !self.by_places.is_empty()
    }
}

/// Adds notes about stacks to `quality`. With no `stacks`, removes the source's notes about them.
pub(super) fn add_notes(stacks: Option<&Stacks>, quality: &mut Quality) {
    let Some(stacks) = stacks else { return quality.drop_stack_notes() };
    stacks.symbols.explain(quality);
    if stacks.overflowed {
        quality.note(format!("(other stacks) has all stacks past the first {MAX_STACKS}"));
    }
}

/// Adds a note if the input has no stacks (`any` is false), or does not say which were cut short.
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
