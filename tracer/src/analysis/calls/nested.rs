//! Builds calls from nested start and end events.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::stacks::{Open, Stacks};
use super::tree::{FunctionId, Identity, MAX_NODES};
use crate::analysis::never_fired::never_fired;
use crate::analysis::normalize::normalized;
use crate::error::{Error, Result};
use crate::event::{Context, Event, KindId, Value, What};
use crate::pairing::chain::fill_key;
use crate::pairing::{AtExec, Key, Lifetimes, Scope};
use crate::spec::{Binding, Class, Selector, Spec, Subject};
use crate::text;
use crate::units::Nanos;

#[derive(Debug, Default)]
pub(crate) struct Nesting {
    /// The specs that match each step. Start steps and end steps alternate.
    pub(crate) steps: Vec<Vec<Spec>>,
    /// The fields, such as `@tid`, whose values say which stack a call belongs to.
    pub(crate) key: Vec<String>,
    /// The argument of the start event whose value names the call.
    pub(crate) by: Option<String>,
    /// Whether numbers and quoted literals in a call's name are replaced with `?`.
    pub(crate) normalize: bool,
}

struct CallBoundary {
    /// A hash that a start event shares with its end event, so that the two can be matched.
    mark: u64,
    key: Vec<Subject>,
    /// For a start, its function and any `--by` argument that names the call. `None` for an end.
    start: Option<(FunctionId, Option<Subject>)>,
}

#[derive(Default)]
pub(super) struct Nested {
    nesting: Nesting,
    lifetimes: Lifetimes,
    selector: Selector,
    /// For each spec, the index in `Nesting::steps` of the step that it belongs to.
    steps: Vec<usize>,
    /// How hits start or end calls. Each event kind has a list, with one entry per matching spec.
    boundaries: Vec<Vec<CallBoundary>>,
    named: HashMap<(FunctionId, Key), FunctionId>,
    key: Key,
    name: Key,
    buffer: Vec<u8>,
    keyless: u64,
    /// How many calls fell back to their start event's name, because `--by` gave too many names.
    unnamed: u64,
    unpaired_ends: u64,
    has_started: bool,
}

impl Nested {
    pub(super) fn new(nesting: Nesting) -> Result<Self> {
        if nesting.steps.len() % 2 == 1 {
            return Err(Error::new("each start needs its end, and an odd number of -e was given")
                .with_remedy("give `-e START -e END`, once for each sort of call"));
        }
        Key::check_parts(nesting.key.len())?;
        let steps =
            nesting.steps.iter().enumerate().flat_map(|(at, step)| step.iter().map(move |_| at));
        let lifetimes = if nesting.key == ["@tid"] {
            Lifetimes::by_tid(AtExec::End)
        } else {
            let scope = Scope::of_key(|name| nesting.key.iter().any(|it| it == name));
            Lifetimes::new(scope, AtExec::End)
        };
        let steps = steps.collect();
        let selector = Selector::new(nesting.steps.concat());
        Ok(Self { nesting, lifetimes, selector, steps, ..Self::default() })
    }

    pub(super) fn bind(&mut self, stacks: &mut Stacks<'_>, cx: &Context) -> Result<()> {
        for (at, kind) in cx.kinds().iter().enumerate().skip(self.boundaries.len()) {
            let boundary = |binding: &Binding| {
                self.nesting.boundary(self.steps[binding.spec], &kind.name, binding, stacks)
            };
            let bindings = self.selector.bindings(cx, KindId(at as u32))?;
            self.boundaries.push(bindings.iter().map(boundary).collect::<Result<_>>()?);
        }
        Ok(())
    }

    pub(super) fn event(
        &mut self,
        stacks: &mut Stacks<'_>,
        cx: &Context,
        event: &Event,
    ) -> Result<()> {
        let Some(kind) = event.kind() else {
            match &event.what {
                What::Unwound { name, entered } => self.unwind(stacks, cx, name, *entered, event),
                _ => self.task_event(stacks, event),
            }
            return Ok(());
        };
        self.bind(stacks, cx)?;
        let mut boundaries =
            self.selector.bindings(cx, kind)?.iter().zip(&self.boundaries[kind.index()]);
        let Some((_, boundary)) = boundaries.find(|(binding, _)| binding.accepts(event)) else {
            return Ok(());
        };
        if !fill_key(&boundary.key, event, &mut self.key) {
            self.keyless += 1;
            return Ok(());
        }
        let key = &self.key;
        let Some((mut function, by)) = boundary.start else {
            // An end closes its own call, and abandons any calls still open inside that one.
            match stacks.open(key).iter().rev().position(|open| open.data.mark == boundary.mark) {
                Some(inside) => {
                    stacks.abandon(key, inside, event.time);
                    stacks.pop(key, event.time);
                }
                None => self.unpaired_ends += 1,
            }
            return Ok(());
        };
        self.has_started = true;
        if let Some(mut value) = by.map(|by| by.value(event)) {
            if self.nesting.normalize {
                value = normalized(value, &mut self.buffer);
            }
            let mut name_it = || {
                let text = match value {
                    Value::Str(bytes) => String::from_utf8_lossy(bytes).into_owned(),
                    _ => value.to_string(),
                };
                stacks.tree.intern(Identity::Named(text))
            };
            self.name.clear();
            let is_whole = self.name.push(value);
            let name = (function, std::mem::take(&mut self.name));
            function = match self.named.get(&name) {
                Some(&known) => known,
                None if self.named.len() >= MAX_NODES => {
                    self.unnamed += 1;
                    function
                }
                None if is_whole => *self.named.entry(name.clone()).or_insert(name_it()),
                None => name_it(),
            };
            self.name = name.1;
        }
        let parent = stacks.parent(key, || None);
        let node = stacks.tree.child(parent, function);
        stacks.push(key, event.time, Open::new(node, boundary.mark, event, true));
        Ok(())
    }

    /// Closes as unfinished a call that was unwound, so that its end event `name` will never come.
    fn unwind(
        &mut self,
        stacks: &mut Stacks<'_>,
        cx: &Context,
        name: &str,
        entered: Nanos,
        event: &Event,
    ) {
        let mut kinds = cx.kinds().iter().zip(&self.boundaries);
        let Some((_, boundaries)) = kinds.find(|(kind, _)| kind.name == name) else { return };
        if let Some(end) = boundaries.iter().find(|boundary| boundary.start.is_none()) {
            let has_key = fill_key(&end.key, event, &mut self.key);
            stacks.unwind(has_key.then_some(&self.key), end.mark, entered, event);
        }
    }

    fn task_event(&mut self, stacks: &mut Stacks<'_>, event: &Event) {
        self.lifetimes.event(event, |cutoff, _| stacks.cut(cutoff, event.time));
        let starts_afresh = matches!(event.what, What::Exec(_) | What::Exit | What::Fork { .. });
        if !starts_afresh || self.nesting.key != ["@tid"] {
            return;
        }
        let key = Key::number(event.tid.into());
        stacks.set_unknown_callers(&key, false);
        if let What::Fork { parent_pid, parent_tid } = event.what
            && parent_pid != event.pid
        {
            // A forked child inherits its parent's open calls.
            let parent = Key::number(parent_tid.into());
            stacks.set_unknown_callers(&key, stacks.has_unknown_callers(&parent));
            for open in stacks.open(&parent).to_vec() {
                let inherited = Open::new(open.data.node, open.data.mark, event, false);
                stacks.push(&key, event.time, inherited);
            }
        }
    }

    pub(super) fn finish(mut self, cx: &mut Context) -> Result<()> {
        if self.keyless > 0 {
            let hits = text::count(self.keyless, "hit");
            cx.quality.gap(format!("left out {hits} whose key was unreadable or cut"));
        }
        if self.unnamed > 0 {
            let calls = text::count(self.unnamed, "call");
            cx.quality.note(format!("--by gave {MAX_NODES} names, so their event names {calls}"));
        }
        if self.unpaired_ends > 0 {
            let ends = text::count(self.unpaired_ends, "end");
            cx.quality.note(format!("{ends} had no open start, so outer callers may be missing"));
        }
        self.selector.finish(cx)?;
        let mut kinds = cx.kinds().iter().zip(&self.boundaries);
        if kinds.any(|(kind, boundaries)| kind.name.starts_with("ret:") && !boundaries.is_empty()) {
            cx.quality.require_nesting();
        }
        if !self.has_started && self.keyless == 0 {
            for specs in self.nesting.steps.iter().step_by(2) {
                let names: Vec<&str> = specs.iter().map(|spec| spec.pattern.as_str()).collect();
                let note = never_fired(&names.join(","), specs, cx);
                cx.quality.note(note);
            }
        }
        Ok(())
    }
}

impl Nesting {
    fn boundary(
        &self,
        step: usize,
        name: &str,
        binding: &Binding,
        stacks: &mut Stacks<'_>,
    ) -> Result<CallBoundary> {
        let all_are = |step: usize, class| self.steps[step].iter().all(|spec| spec.class == class);
        let pair = step / 2;
        // `ret:f` must end only `fn:f`, even if one glob matches many functions.
        let is_function = all_are(2 * pair, Class::Entry) && all_are(2 * pair + 1, Class::Return);
        let function = if is_function { name.split_once(':').map(|(_, rest)| rest) } else { None };
        let mut start = None;
        if step.is_multiple_of(2) {
            let label = binding.label.strip_prefix("fn:").unwrap_or(&binding.label);
            let by = self.by.as_deref().map(|by| binding.subject(by)).transpose()?;
            start = Some((stacks.tree.intern(Identity::Named(label.to_owned())), by));
        }
        Ok(CallBoundary {
            mark: FixedState::default().hash_one((pair, function)),
            key: self.key.iter().map(|part| binding.subject(part)).collect::<Result<_>>()?,
            start,
        })
    }
}
