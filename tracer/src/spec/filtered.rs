//! Filters hits by spec: `Filter` is the public API, and `Filtered` wraps the sink of a live run.

use super::{Selector, Spec};
use crate::error::Result;
use crate::event::{Context, Event, Sink};
use crate::units::Nanos;

/// Selects hits by [`Spec`], as `-e` does. Use it when reading a file, because a reader delivers
/// every event in the file.
#[derive(Debug)]
pub struct Filter(Selector);

impl Filter {
    /// Makes a filter that accepts a hit if some spec matches its name and that spec's `if` holds.
    pub fn new(specs: impl IntoIterator<Item = Spec>) -> Self {
        Self(Selector::new(specs.into_iter().collect()))
    }

    /// The position of the first spec that accepts `event`. Events other than hits give `None`.
    pub fn select(&mut self, cx: &Context, event: &Event) -> Result<Option<usize>> {
        let Some(kind) = event.kind() else { return Ok(None) };
        let accepted = self.0.bindings(cx, kind)?.iter().find(|binding| binding.accepts(event));
        Ok(accepted.map(|binding| binding.spec))
    }

    /// Call after the last event. Fails if a spec matched no event. Adds a gap to `cx` if some hits
    /// were dropped because a value in an `if` was unreadable or truncated.
    pub fn finish(mut self, cx: &mut Context) -> Result<()> {
        self.0.finish(cx)
    }
}

/// A sink that drops a hit if every spec that matches it filters it out. Unmatched hits pass.
pub(crate) struct Filtered<'a> {
    /// Applies the filters. It is `None` if no spec has a filter, so that hits pass at no cost.
    selector: Option<Selector>,
    sink: &'a mut dyn Sink,
}

impl<'a> Filtered<'a> {
    pub(crate) fn new(specs: Vec<Spec>, sink: &'a mut dyn Sink) -> Self {
        let has_filter = specs.iter().any(|spec| !spec.filter.is_empty());
        Self { selector: has_filter.then(|| Selector::new(specs)), sink }
    }

    pub(crate) fn finish(self, cx: &mut Context) -> Result<()> {
        let Some(mut selector) = self.selector else { return Ok(()) };
        selector.finish(cx)
    }
}

impl Sink for Filtered<'_> {
    #[inline]
    fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        if let (Some(selector), Some(kind)) = (&mut self.selector, event.kind()) {
            let bindings = selector.bindings(cx, kind)?;
            if !bindings.is_empty() && !bindings.iter().any(|binding| binding.accepts(event)) {
                return Ok(());
            }
        }
        self.sink.event(cx, event)
    }

    fn ready(&mut self, cx: &Context) -> Result<()> {
        if let Some(selector) = &mut self.selector {
            selector.bind(cx)?;
        }
        self.sink.ready(cx)
    }

    fn advance(&mut self, cx: &Context, time: Nanos) -> Result<()> {
        self.sink.advance(cx, time)
    }
}
