//! Pairs the hits of each step with those of the next, for `delay` and `pair`.

mod link;
mod observer;
mod steps;

use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

pub(crate) use observer::{Observer, Why};
pub(crate) use steps::{KeyField, Role, Steps, fill_key};

use self::link::{Link, report};
use crate::error::Result;
use crate::event::{Context, Event, KindId, What};
use crate::pairing::{AtExec, Counts, Key, Lifetimes, Scope};
use crate::spec::{Selector, Spec};
use crate::text;
use crate::units::Nanos;

/// Pairs that lay inside an older start with their key.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Nesting {
    /// Those inside another pair.
    pub(crate) in_pairs: u64,
    /// Those inside a start that had no end.
    pub(crate) in_unpaired: u64,
}

pub(crate) struct ChainPairer<O: Observer> {
    pub(crate) observer: O,
    /// Whether a pair inside an open start with its key is left out.
    pub(crate) outermost: bool,
    steps: Steps,
    selector: Selector,
    roles: Vec<Rc<Role>>,
    roles_of_kind: Vec<Range<usize>>,
    /// For each kind: its role if it has only one, with no filter, and the thread is the key.
    by_thread: Vec<Option<Rc<Role>>>,
    links: Vec<Link<O::Kept>>,
    lifetimes: Lifetimes,
    /// The time of the latest event.
    now: Nanos,
    key: Key,
}

impl<O: Observer> ChainPairer<O> {
    /// The observer is also shown the hits of `context`, which do not pair.
    pub(crate) fn new(steps: Steps, context: &[Spec], observer: O) -> Self {
        let scope = Scope::of_key(|name| steps.key.iter().any(|key| key.is(name)));
        Self {
            observer,
            outermost: false,
            selector: Selector::new(steps.steps.iter().flatten().chain(context).cloned().collect()),
            roles: Vec::new(),
            roles_of_kind: Vec::new(),
            by_thread: Vec::new(),
            links: (0..steps.links()).map(|at| Link::new(at, steps.max_open)).collect(),
            lifetimes: Lifetimes::new(scope, AtExec::Survive),
            now: Nanos(0),
            key: Key::default(),
            steps,
        }
    }

    pub(crate) fn steps(&self) -> &Steps {
        &self.steps
    }

    /// The totals of each link.
    pub(crate) fn counts(&self) -> impl Iterator<Item = Counts> {
        self.links.iter().map(|link| {
            let mut counts = link.pairer.counts();
            counts.starts += link.keyless_starts;
            counts.unpaired_starts += link.keyless_starts;
            counts.unpaired_ends += link.keyless_ends;
            counts
        })
    }

    pub(crate) fn nesting(&self) -> Nesting {
        let in_pairs = self.links.iter().map(|link| link.nested_in_pairs).sum();
        let nested: u64 = self.links.iter().map(|link| link.nested).sum();
        Nesting { in_pairs, in_unpaired: nested - in_pairs }
    }

    /// Gives roles to the kinds defined so far. In a live run it fails before the target starts.
    #[cold]
    pub(crate) fn bind(&mut self, cx: &Context) -> Result<()> {
        for kind in self.roles_of_kind.len()..cx.kinds().len() {
            let first = self.roles.len();
            for binding in self.selector.bindings(cx, KindId(kind as u32))? {
                let role = self.steps.role(self.roles.len(), &cx.kinds()[kind].name, binding)?;
                self.observer.role(&role)?;
                self.roles.push(Rc::new(role));
            }
            self.roles_of_kind.push(first..self.roles.len());
            self.by_thread.push(match &self.roles[first..] {
                [only] if !only.has_filter && only.is_keyed_by_thread() => Some(Rc::clone(only)),
                _ => None,
            });
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.now = event.time;
        let What::Hit(kind) = event.what else {
            self.other(event);
            return Ok(());
        };
        let Some(Some(role)) = self.by_thread.get(kind.index()) else {
            return self.pair_by_roles(cx, kind, event);
        };
        // The usual case has this path of its own, with no search for roles or for the key.
        let key = || Key::number(event.tid.into());
        self.observer.hit(cx, role, event);
        if let Some(at) = role.closes {
            self.links[at].end(Some(&key()), role, event, self.outermost, &mut self.observer);
        }
        if let Some(at) = role.opens {
            self.links[at].start(Some(&key()), role, event, &self.lifetimes, &mut self.observer);
        }
        Ok(())
    }

    #[inline(never)]
    fn pair_by_roles(&mut self, cx: &Context, kind: KindId, event: &Event) -> Result<()> {
        if kind.index() >= self.roles_of_kind.len() {
            self.bind(cx)?;
        }
        let roles = self.roles_of_kind[kind.index()].clone();
        match &self.roles[roles.clone()] {
            [] => {}
            [only] if !only.has_filter => self.pair(cx, &[roles.start], event),
            _ => self.choose(cx, kind, event)?,
        }
        Ok(())
    }

    /// Of the alternatives of one step, the first that fits takes the hit.
    #[inline(never)]
    fn choose(&mut self, cx: &Context, kind: KindId, event: &Event) -> Result<()> {
        let roles = self.roles_of_kind[kind.index()].clone().zip(self.selector.bindings(cx, kind)?);
        let accepted = roles.filter(|(_, binding)| binding.accepts(event));
        let mut roles: SmallVec<[usize; 8]> = accepted.map(|(role, _)| role).collect();
        roles.dedup_by_key(|role| self.roles[*role].step);
        if !roles.is_empty() {
            self.pair(cx, &roles, event);
        }
        Ok(())
    }

    /// Ends come first, so that a hit which is both never pairs with itself.
    #[inline(always)]
    fn pair(&mut self, cx: &Context, roles: &[usize], event: &Event) {
        let Self { observer, links, lifetimes, key, .. } = self;
        observer.hit(cx, &self.roles[roles[0]], event);
        for role in roles.iter().map(|&role| &self.roles[role]) {
            if let Some(at) = role.closes {
                links[at].end(role.read_key(event, key), role, event, self.outermost, observer);
            }
        }
        for role in roles.iter().map(|&role| &self.roles[role]) {
            if let Some(at) = role.opens {
                links[at].start(role.read_key(event, key), role, event, lifetimes, observer);
            }
        }
    }

    #[inline(never)]
    fn other(&mut self, event: &Event) {
        if let What::Lost { .. } = event.what {
            for link in &mut self.links {
                link.any_lost = true;
            }
        }
        self.lifetimes.event(event, |cutoff, lifetimes| {
            for (at, link) in self.links.iter_mut().enumerate() {
                let unpaired = report(&mut self.observer, at, lifetimes, self.now);
                cutoff.apply(&mut link.pairer, |opened| opened.owner, unpaired);
            }
        });
    }

    /// After the last event: gives up what is open, and adds to `cx` what limits the result.
    pub(crate) fn finish(&mut self, cx: &mut Context) -> Result<()> {
        self.bind(cx)?;
        self.selector.finish(cx)?;
        for (at, link) in self.links.iter_mut().enumerate() {
            link.pairer.finish(report(&mut self.observer, at, &self.lifetimes, self.now));
        }
        let keyless = self.links.iter().map(|link| link.keyless_starts + link.keyless_ends).sum();
        if keyless > 0 {
            let hits = text::count(keyless, "hit");
            cx.quality.gap(format!("the key of {hits} was unreadable or cut"));
        }
        let is_doubtful = |(at, link): (usize, Counts)| {
            let mut roles = self.roles.iter().filter(|role| role.has_filter);
            link.paired > 0
                && roles.any(|role| {
                    (role.opens == Some(at) && link.unpaired_ends > 0)
                        || (role.closes == Some(at) && link.unpaired_starts > 0)
                })
        };
        if self.counts().enumerate().any(is_doubtful) {
            cx.quality.note(
                "a filter removes a hit and not its partner, so if spans nest or overlap, some \
                 pairs are false; `delay --by ARG` splits them safely",
            );
        }
        if let Some(warning) =
            self.steps.scheduler_warning().filter(|_| cx.quality.backend.is_some())
        {
            cx.quality.note(warning);
        }
        let dropped = self.counts().map(|counts| counts.over_limit).sum();
        if dropped > 0 {
            cx.quality.gap(format!(
                "dropped {} at the limit of {} open at once; raise it with --max-open",
                text::count(dropped, "start"),
                self.steps.max_open
            ));
        }
        Ok(())
    }
}
