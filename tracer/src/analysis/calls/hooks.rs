//! Turns the entry and exit hooks of an instrumented program into calls.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::stacks::{Open, Stacks};
use super::tree::{FunctionId, Identity, NodeId};
use crate::error::{Error, Result};
use crate::event::{Context, Event, Hook, KindId, Quality, What};
use crate::pairing::{Key, Lifetimes};
use crate::spec::Selector;
use crate::symbols::{Place, Symbolizer};
use crate::text;
use crate::units::Address;

/// The most function names to list in the warning about exits that match no open call.
const MAX_NAMES: usize = 100;

/// A cache key: the caller's node, and the pid and address of the function that it calls.
type Callee = (NodeId, u32, u64);

#[derive(Default)]
pub(super) struct Hooks {
    hooks: Vec<Option<Hook>>,
    lifetimes: Lifetimes,
    /// Selects and names the hits that are not from hooks, such as markers.
    selector: Selector,
    markers: HashMap<(KindId, usize), FunctionId>,
    symbolizer: Symbolizer,
    /// Caches each callee's call tree node. The cache is cleared at each mmap, fork, exec and exit.
    callees: HashMap<Callee, NodeId>,
    /// Whether the last event was `Hook::Gap`. If so, a `Lost` event next affects only that thread.
    owns_loss: bool,
    /// How many function exits did not match the innermost open call.
    strays: u64,
    stray_names: BTreeSet<String>,
    /// Inlined functions that an exception or `longjmp` ended at an unknown time. Later calls may
    /// be wrongly shown as their children.
    doubtful: BTreeSet<String>,
    /// Functions in which an exception or `longjmp` landed. Their self time may be too low, because
    /// the callee that was unwound seems to keep running until the next hook.
    catchers: BTreeSet<String>,
}

impl Hooks {
    pub(super) fn new(selector: Selector) -> Self {
        Self { selector, ..Self::default() }
    }

    pub(super) fn bind(&mut self, cx: &Context) -> Result<()> {
        self.hooks.extend(cx.kinds()[self.hooks.len()..].iter().map(Hook::of));
        self.selector.bind(cx)
    }

    #[inline]
    pub(super) fn event(
        &mut self,
        stacks: &mut Stacks<'_>,
        cx: &Context,
        event: &Event,
    ) -> Result<()> {
        let key = &Key::number(event.tid.into());
        let Some(kind) = event.kind() else {
            self.task_event(stacks, key, event);
            return Ok(());
        };
        if kind.index() >= self.hooks.len() {
            self.bind(cx)?;
        }
        self.owns_loss = false;
        match self.hooks[kind.index()] {
            Some(Hook::Entry) => self.enter(stacks, cx, event, true),
            Some(Hook::Exit) => self.exit(stacks, key, cx, event),
            Some(Hook::Stray) => self.stray(stacks, key, cx, event),
            Some(Hook::Unwind) => self.unwind(stacks, key, event),
            Some(Hook::Frame) => {
                let depth = event.args.bits(1);
                if depth == Some(0) || stacks.open(key).is_empty() {
                    stacks.abandon(key, usize::MAX, event.time);
                    stacks.set_unknown_callers(key, depth != Some(0));
                }
                self.enter(stacks, cx, event, false);
            }
            Some(Hook::Gap) => {
                self.owns_loss = true;
                stacks.abandon(key, usize::MAX, event.time);
                stacks.set_unknown_callers(key, true);
            }
            None => {
                let bindings = self.selector.bindings(cx, kind)?;
                if let Some(binding) = bindings.iter().find(|binding| binding.accepts(event)) {
                    let intern = || stacks.tree.intern(Identity::Marker(binding.label.clone()));
                    let marker = *self.markers.entry((kind, binding.spec)).or_insert_with(intern);
                    stacks.hit(key, marker, event);
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn task_event(&mut self, stacks: &mut Stacks<'_>, key: &Key, event: &Event) {
        let owns_loss = std::mem::take(&mut self.owns_loss);
        if !(owns_loss && matches!(event.what, What::Lost { .. })) {
            self.lifetimes.event(event, |cutoff, _| stacks.cut(cutoff, event.time));
        }
        match event.what {
            What::Exec(_) | What::Fork { .. } | What::Exit => {
                stacks.set_unknown_callers(key, false);
                self.callees.clear();
            }
            What::Map(_) => self.callees.clear(),
            _ => {}
        }
    }

    /// Opens a call. `entered` is false if the call began before we could see its entry.
    #[inline]
    fn enter(&mut self, stacks: &mut Stacks<'_>, cx: &Context, event: &Event, entered: bool) {
        let key = &Key::number(event.tid.into());
        let address = event.args.bits(0).unwrap_or_default();
        let parent = stacks.parent(key, || {
            let site = if entered { event.args.bits(1)? } else { return None };
            let place = Place::of_caller(cx, event.pid, Address(site));
            matches!(place, Place::Mapped(_)).then(|| self.symbolizer.function(cx, place))
        });
        let node = *self.callees.entry((parent, event.pid, address)).or_insert_with(|| {
            let place = Place::of(cx, event.pid, Address(address));
            let function =
                stacks.tree.intern(Identity::Code(place, self.symbolizer.function(cx, place)));
            stacks.tree.child(parent, function)
        });
        stacks.push(key, event.time, Open::new(node, address, event, entered));
    }

    #[inline]
    fn exit(&mut self, stacks: &mut Stacks<'_>, key: &Key, cx: &Context, event: &Event) {
        // In verbose mode an exit has its function's address. If that is not the innermost open
        // call's address, events were lost without being reported.
        let fits = |address| stacks.open(key).last().is_none_or(|open| open.data.mark == address);
        let is_innermost = event.args.bits(0).is_none_or(fits);
        if !(is_innermost && (stacks.pop(key, event.time) || stacks.has_unknown_callers(key))) {
            self.stray(stacks, key, cx, event);
        }
    }

    /// Handles a return that does not match the innermost open call, so our stack is wrong.
    #[cold]
    fn stray(&mut self, stacks: &mut Stacks<'_>, key: &Key, cx: &Context, event: &Event) {
        self.strays += 1;
        if let Some(address) = event.args.bits(0)
            && self.stray_names.len() < MAX_NAMES
        {
            let place = Place::of(cx, event.pid, Address(address));
            self.stray_names.insert(self.symbolizer.function(cx, place));
        }
        stacks.abandon(key, usize::MAX, event.time);
        stacks.set_unknown_callers(key, true);
    }

    fn unwind(&mut self, stacks: &mut Stacks<'_>, key: &Key, event: &Event) {
        let [frames, inlined] = [0, 1].map(|at| event.args.bits(at).unwrap_or_default() as usize);
        let open = stacks.open(key);
        let left = open[open.len().saturating_sub(frames)..].iter().take(inlined);
        let callers: Vec<NodeId> =
            left.filter(|open| open.data.has_called).map(|open| open.data.node).collect();
        for node in callers {
            self.doubtful.extend(stacks.tree.get(node).map(|(_, function)| function.name.clone()));
        }
        // The function where the throw or `longjmp` landed may lose self time to its callee, so
        // remember it. It loses none to a hidden callee, whose time is self time anyway.
        let open = stacks.open(key);
        if let Some(at) = open.len().checked_sub(frames.saturating_add(1))
            && let [catcher, callee, ..] = &open[at..]
            && callee.data.node.is_shown()
            && let node = catcher.data.node
            && let Some((_, function)) = stacks.tree.get(node)
            && !self.catchers.contains(&function.name)
        {
            self.catchers.insert(function.name.clone());
        }
        stacks.abandon(key, frames, event.time);
    }

    pub(super) fn finish(mut self, cx: &mut Context) -> Result<()> {
        if !cx.kinds().iter().any(|kind| Hook::of(kind) == Some(Hook::Entry)) {
            let held = cx.names();
            let cause =
                format!("the input has no function calls; it holds {}", text::some_of(held));
            return Err(Error::new(cause).with_remedy(
                "name nested events with `-e START -e END`, or record with --instrument",
            ));
        }
        self.selector.finish(cx)?;
        self.explain(&mut cx.quality);
        Ok(())
    }

    fn explain(&self, quality: &mut Quality) {
        let list = |names: &BTreeSet<String>| text::some_of(names.iter().map(String::as_str));
        if self.strays > 0 {
            let which = if self.stray_names.is_empty() {
                "a fast exit has no address, but --instrument verbose names them".to_owned()
            } else {
                format!("they left {}", list(&self.stray_names))
            };
            quality.gap(format!(
                "cannot recover the depth at {} that fit no open call, as when a program switches \
                 stacks, so callers may be wrong; {which}",
                text::count(self.strays, "exit")
            ));
        }
        if !self.doubtful.is_empty() {
            quality.gap(format!(
                "cannot tell when a throw or longjmp left inlined code ({}), so later calls may \
                 show under it, in fast and verbose mode alike; build with clang's \
                 -finstrument-functions-after-inlining, or with -O0",
                list(&self.doubtful)
            ));
        }
        if !self.catchers.is_empty() {
            quality.gap(format!(
                "the self time of {} may be too low, since no exit hook shows when a throw or \
                 longjmp landed there; use `-e fn:NAME -e ret:NAME` in place of --instrument",
                list(&self.catchers)
            ));
        }
        self.symbolizer.explain(quality);
    }
}
