//! The public API for pairing hits into spans, as `sdt-trace delay` does.

use super::chain::{ChainPairer, ChainRole, KeyField, Observer, Steps, Why};
use super::engine::{Counts, DEFAULT_MAX_OPEN};
use crate::error::Result;
use crate::event::{Context, Event};
use crate::spec::Spec;
use crate::units::Nanos;

/// A pair of hits: one from a step of a [`Chain`], and the matching one from the next step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The index of the step that began the span, counting from 0.
    pub step: usize,
    /// The hit that began the span.
    pub start: Event,
    /// The hit that ended the span.
    pub end: Event,
}

impl Span {
    /// The time from the span's start to its end.
    pub fn duration(&self) -> Nanos {
        self.end.time.since(self.start.time)
    }
}

/// Pairs the hits of each step with those of the next, as `sdt-trace delay` does. A span never
/// crosses lost events, or the reuse of a thread or process id in its key.
pub struct Chain(ChainPairer<Collector>);

#[derive(Default)]
struct Collector(Vec<Span>);

impl Observer for Collector {
    type Kept = Event;

    fn open(&mut self, _role: &ChainRole, event: &Event) -> Event {
        event.clone()
    }

    fn paired(&mut self, step: usize, start: Event, _span: Nanos, _role: &ChainRole, end: &Event) {
        self.0.push(Span { step, start, end: end.clone() });
    }

    fn unpaired_start(&mut self, _link: usize, _start: Event, _at_least: Nanos, _why: Why) {}
}

impl Chain {
    /// Makes a chain of two or more steps. `key` lists the values that must be equal for a start
    /// and an end to pair: argument names, `@tid`, `@pid` or `@cpu`.
    pub fn new(steps: impl IntoIterator<Item = Spec>, key: &[&str]) -> Result<Self> {
        let steps = Steps {
            steps: steps.into_iter().map(|spec| vec![spec]).collect(),
            cycle: false,
            key: key.iter().map(|&name| KeyField(vec![name.to_owned()])).collect(),
            max_open: DEFAULT_MAX_OPEN,
        };
        steps.check()?;
        Ok(Self(ChainPairer::new(steps, &[], Collector::default())))
    }

    /// Call this for every event. Returns the spans that the event ends.
    pub fn event(&mut self, cx: &Context, event: &Event) -> Result<Vec<Span>> {
        self.0.event(cx, event)?;
        Ok(std::mem::take(&mut self.0.observer.0))
    }

    /// Call after the last event. Returns the counts for each pair of consecutive steps, or fails
    /// if a step matched no event. Adds a gap to `cx` for any hits that could not be paired safely.
    pub fn finish(mut self, cx: &mut Context) -> Result<Vec<Counts>> {
        self.0.finish(cx)?;
        Ok(self.0.counts().collect())
    }
}
