//! Picks the hits that some spec accepts: for users, and in front of a live run's sink.

use super::{Selector, Spec};
use crate::error::Result;
use crate::event::{Context, Event, Sink};
use crate::units::Nanos;

/// Picks hits by [`Spec`], as `-e` does. A file gives every event that it holds, so an analysis of
/// one needs this.
#[derive(Debug)]
pub struct Filter(Selector);

impl Filter {
    /// Picks what any of `specs` names, if the hit passes that spec's `if`.
    pub fn new(specs: impl IntoIterator<Item = Spec>) -> Self {
        Self(Selector::new(specs.into_iter().collect()))
    }

    /// The position of the first spec that accepts `event`. It is `None` for any but a hit.
    pub fn select(&mut self, cx: &Context, event: &Event) -> Result<Option<usize>> {
        let Some(kind) = event.kind() else { return Ok(None) };
        let accepted = self.0.bindings(cx, kind)?.iter().find(|binding| binding.accepts(event));
        Ok(accepted.map(|binding| binding.spec))
    }

    /// After the last event. It fails if a spec named no event, and adds a gap to `cx` if an `if`
    /// could not judge some hits.
    pub fn finish(mut self, cx: &mut Context) -> Result<()> {
        self.0.finish(cx)
    }
}

/// Drops the hits that every spec naming them turns down. Other events pass.
pub(crate) struct Filtered<'a> {
    /// `None` where no spec has a filter, so that hits cost nothing here.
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
