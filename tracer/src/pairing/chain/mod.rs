//! Pairs each event in a chain with the next one, for `delay` and `pair`.

mod link;
mod observer;
mod steps;

use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use observer::{Observer, Why};
pub(crate) use steps::{ChainRole, KeyField, Steps, fill_key};

use self::link::{Link, report};
use crate::error::Result;
use crate::event::{Context, Event, KindId, Topic, What};
use crate::pairing::{AtExec, Counts, Key, Lifetimes, Scope};
use crate::spec::{Selector, Spec};
use crate::text;
use crate::units::Nanos;

/// Counts of the pairs that ended while an older start with the same key was open.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Nesting {
    /// The number of pairs that were nested inside another pair.
    pub(crate) in_pairs: u64,
    /// The number of pairs that were nested inside a start that never got its end.
    pub(crate) in_unpaired: u64,
}

pub(crate) struct ChainPairer<O: Observer> {
    pub(crate) observer: O,
    /// Whether to leave out pairs that are nested in an open start with the same key.
    pub(crate) outermost: bool,
    steps: Steps,
    selector: Selector,
    roles: Vec<ChainRole>,
    roles_of_kind: Vec<Range<usize>>,
    links: Vec<Link<O::Kept>>,
    lifetimes: Lifetimes,
    now: Nanos,
    key: Key,
}

impl<O: Observer> ChainPairer<O> {
    /// Hits that match one of the `context` specs reach the observer, but are not paired.
    pub(crate) fn new(steps: Steps, context: &[Spec], observer: O) -> Self {
        let scope = Scope::of_key(|name| steps.key.iter().any(|key| key.is(name)));
        Self {
            observer,
            outermost: false,
            selector: Selector::new(steps.steps.iter().flatten().chain(context).cloned().collect()),
            roles: Vec::new(),
            roles_of_kind: Vec::new(),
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

    /// Works out which steps each newly defined event kind matches. Call it before a live target
    /// starts, so that errors are reported early.
    pub(crate) fn bind(&mut self, cx: &Context) -> Result<()> {
        for kind in self.roles_of_kind.len()..cx.kinds().len() {
            let first = self.roles.len();
            for binding in self.selector.bindings(cx, KindId(kind as u32))? {
                let role = self.steps.role(self.roles.len(), &cx.kinds()[kind].name, binding)?;
                self.observer.role(&role)?;
                self.roles.push(role);
            }
            self.roles_of_kind.push(first..self.roles.len());
        }
        Ok(())
    }

    pub(crate) fn event(&mut self, cx: &Context, event: &Event) -> Result<()> {
        self.now = event.time;
        match event.what {
            What::Hit(kind) => self.hit(cx, kind, event)?,
            What::Unwound { ref name, entered } => self.unwind(name, entered, event),
            _ => self.other(event),
        }
        Ok(())
    }

    fn hit(&mut self, cx: &Context, kind: KindId, event: &Event) -> Result<()> {
        if kind.index() >= self.roles_of_kind.len() {
            self.bind(cx)?;
        }
        let Self { observer, links, lifetimes, key, .. } = self;
        let candidates = &self.roles[self.roles_of_kind[kind.index()].clone()];
        let mut roles: SmallVec<[&ChainRole; 4]> = SmallVec::new();
        // Filter with the selector's bindings, not the roles' copies, so it counts unreadable hits.
        for (role, binding) in candidates.iter().zip(self.selector.bindings(cx, kind)?) {
            // If several alternatives of one step accept the hit, only the first gets it.
            if binding.accepts(event) && roles.last().is_none_or(|last| last.step != role.step) {
                roles.push(role);
            }
        }
        if let Some(first) = roles.first() {
            observer.hit(cx, first, event);
        }
        // Handle ends before starts, so that a hit which is both never pairs with itself.
        for role in &roles {
            if let Some(at) = role.closes {
                links[at].end(role.read_key(event, key), role, event, self.outermost, observer);
            }
        }
        for role in &roles {
            if let Some(at) = role.opens {
                links[at].start(role.read_key(event, key), role, event, lifetimes, observer);
            }
        }
        Ok(())
    }

    /// Abandons the starts of a call that was unwound. `name` is the `ret:` hit that will not come.
    #[cold]
    fn unwind(&mut self, name: &str, entered: Nanos, event: &Event) {
        for role in self.roles.iter().filter(|role| role.event == name) {
            if let Some(at) = role.closes {
                let key = role.read_key(event, &mut self.key);
                self.links[at].unwind(key, entered, event, &mut self.observer);
            }
        }
    }

    /// How many pairs that end at a `ret:` may have the wrong start. If we miss that an inner call
    /// was unwound, the outer return pairs with the inner start, and the outer start stays open.
    fn doubtful_returns(&self) -> u64 {
        let is_of_calls = |&(at, link): &(usize, &Link<O::Kept>)| {
            let mut starts = self.roles.iter().filter(|role| role.opens == Some(at));
            let mut ends = self.roles.iter().filter(|role| role.closes == Some(at));
            link.any_unwound
                || (starts.any(|role| role.event.starts_with("fn:"))
                    && ends.any(|role| role.event.starts_with("ret:")))
        };
        let links = self.links.iter().enumerate().filter(is_of_calls);
        links.map(|(_, link)| link.nested_in_unended()).sum()
    }

    /// Whether any `ret:` hit found several open starts for its key, or none at all. Otherwise each
    /// key had one call open at a time, so out-of-order returns cannot have mixed up the pairs.
    fn depends_on_return_order(&self) -> bool {
        let returns = self.roles.iter().filter(|role| role.event.starts_with("ret:"));
        let mut links = returns.filter_map(|role| role.closes).map(|at| &self.links[at]);
        links.any(|link| link.nested > 0 || link.pairer.counts().unpaired_ends > 0)
    }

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

    /// Call after the last event. Reports open starts as unpaired, and adds gaps and notes to `cx`.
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
        if self.depends_on_return_order() {
            cx.quality.require_nesting();
        }
        let doubtful = self.doubtful_returns();
        if doubtful > 0 {
            cx.quality.note(Topic::UnendedCall.says(format!(
                "{} lay inside a call that never ended; if an exception, longjmp or a coroutine \
                 switch went unseen, returns are paired with the wrong calls",
                text::count(doubtful, "span")
            )));
        }
        let is_doubtful = |(at, link): (usize, Counts)| {
            let mut roles = self.roles.iter().filter(|role| role.binding.has_filter());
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
        if cx.quality.backend.is_some()
            && let Some(warning) = self.steps.scheduler_warning()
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
