//! The call tree: who called whom, how often, and for how long.
//!
//! Calls come from the hooks of an instrumented program, or from start and end events that nest. If
//! a call's end is not seen, it counts as unfinished and its time is left out. A call whose callers
//! are not known goes under a `[gap]` node.

mod hooks;
mod nested;
mod stacks;
mod tree;

pub(crate) use nested::Nesting;
pub(crate) use stacks::{End, Span, Watcher};
pub(crate) use tree::{Filter, Sort, Tally, Tree};

use super::overhead::Meter;
use crate::error::Result;
use crate::event::{Context, Event, Sink};
use crate::spec::{Selector, Spec};
use crate::units::Nanos;
use hooks::Hooks;
use nested::Nested;
use stacks::Stacks;

/// The source of the entry and exit events from which calls are built.
#[derive(Debug)]
pub(crate) enum Origin {
    /// Calls come from the hooks of `--instrument`. The specs select which other hits to show. An
    /// empty list shows them all.
    Hooks(Vec<Spec>),
    Nested(Nesting),
}

enum CallFinder {
    Hooks(Hooks),
    Nested(Nested),
}

pub(crate) struct Calls<'w> {
    finder: CallFinder,
    stacks: Stacks<'w>,
    latest: Nanos,
}

impl<'w> Calls<'w> {
    pub(crate) fn new(
        origin: Origin,
        filter: Filter,
        max_open: usize,
        watcher: Watcher<'w>,
    ) -> Result<Self> {
        let crosses_threads = matches!(&origin, Origin::Nested(it) if it.key != ["@tid"]);
        let finder = match origin {
            Origin::Hooks(specs) if specs.is_empty() => {
                CallFinder::Hooks(Hooks::new(Selector::everything()))
            }
            Origin::Hooks(specs) => CallFinder::Hooks(Hooks::new(Selector::new(specs))),
            Origin::Nested(nesting) => CallFinder::Nested(Nested::new(nesting)?),
        };
        let stacks = Stacks::new(Tree::new(filter), Meter::new(crosses_threads), max_open, watcher);
        Ok(Self { finder, stacks, latest: Nanos(0) })
    }

    pub(crate) fn finish(self, cx: &mut Context) -> Result<Tree> {
        match self.finder {
            CallFinder::Hooks(hooks) => hooks.finish(cx)?,
            CallFinder::Nested(nested) => nested.finish(cx)?,
        }
        Ok(self.stacks.finish(self.latest, &mut cx.quality))
    }
}

impl Sink for Calls<'_> {
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.latest = event.time;
        match &mut self.finder {
            CallFinder::Hooks(hooks) => hooks.event(&mut self.stacks, cx, event),
            CallFinder::Nested(nested) => {
                self.stacks.meter.event(cx, event);
                nested.event(&mut self.stacks, cx, event)
            }
        }
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        match &mut self.finder {
            CallFinder::Hooks(hooks) => hooks.bind(cx),
            CallFinder::Nested(nested) => nested.bind(&mut self.stacks, cx),
        }
    }
}
