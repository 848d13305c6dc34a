//! Pairs the hits of each step with those of the next, for `delay` and `pair`.

mod steps;

use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

pub(crate) use steps::{KeyField, Role, Steps, fill_key};

use crate::error::Result;
use crate::event::{Context, Event, KindId, What};
use crate::pairing::{AtExec, Counts, Key, Lifetimes, Owner, Pairer, Scope, Start, Unpaired};
use crate::spec::{Selector, Spec};
use crate::text;
use crate::units::Nanos;

/// Why a start or an end has no partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Why {
    NoEnd,
    EndLost,
    OverLimit,
    Exited,
    NoStart,
    StartLost,
    StartOverLimit,
    UnreadableKey,
}

impl Why {
    /// Its name in JSON.
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::NoEnd => "no_end",
            Self::NoStart => "no_start",
            Self::EndLost | Self::StartLost => "lost",
            Self::OverLimit | Self::StartOverLimit => "over_limit",
            Self::Exited => "exited",
            Self::UnreadableKey => "unreadable_key",
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEnd => Unpaired::NoEnd.fmt(f),
            Self::EndLost => Unpaired::Lost.fmt(f),
            Self::OverLimit => Unpaired::OverLimit.fmt(f),
            Self::Exited => f.write_str("its thread ended"),
            Self::NoStart => f.write_str("no start was open"),
            Self::StartLost => f.write_str("its start may be among or before lost events"),
            Self::StartOverLimit => f.write_str("its start may have been dropped at the limit"),
            Self::UnreadableKey => f.write_str("its key is unreadable"),
        }
    }
}

/// Receives the pairs, and the starts and ends that have no partner.
pub(crate) trait Observer {
    /// What it keeps with each open start.
    type Kept;

    /// Takes each role before its first hit.
    fn role(&mut self, _role: &Role) -> Result<()> {
        Ok(())
    }

    /// Takes each selected hit once, before it is paired.
    fn hit(&mut self, _cx: &Context, _role: &Role, _event: &Event) {}

    fn open(&mut self, role: &Role, event: &Event) -> Self::Kept;

    fn paired(&mut self, link: usize, start: Self::Kept, span: Nanos, role: &Role, end: &Event);

    /// Takes the start of a pair that is left out, because only the outermost pairs are wanted.
    fn inner(&mut self, _start: Self::Kept) {}

    /// The start is known to have stayed open for `at_least`.
    fn unpaired_start(&mut self, link: usize, start: Self::Kept, at_least: Nanos, why: Why);

    fn unpaired_end(&mut self, _link: usize, _role: &Role, _end: &Event, _why: Why) {}
}

struct Opened<T> {
    owner: Owner,
    /// How many pairs with its key began and ended while it was open.
    inner_pairs: u32,
    kept: T,
}

/// Pairs that lay inside an older start with their key.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Nesting {
    /// Those inside another pair.
    pub(crate) in_pairs: u64,
    /// Those inside a start that had no end.
    pub(crate) in_unpaired: u64,
}

struct Link<T> {
    pairer: Pairer<Opened<T>>,
    keyless_starts: u64,
    keyless_ends: u64,
    /// Pairs that ended while an older start with their key was open.
    nested: u64,
    /// Those of them that are known to lie inside another pair.
    nested_in_pairs: u64,
}

impl<T> Link<T> {
    /// After a pair with `key` has ended: whether an older start with that key is still open.
    #[inline(always)]
    fn count_if_nested(&mut self, key: &Key) -> bool {
        if self.pairer.is_empty() {
            return false;
        }
        let Some(outer) = self.pairer.open(key).last_mut() else { return false };
        outer.data.inner_pairs = outer.data.inner_pairs.saturating_add(1);
        self.nested += 1;
        true
    }
}

pub(crate) struct ChainPairer<O: Observer> {
    pub(crate) observer: O,
    /// Whether a pair inside an open start with its key is left out.
    pub(crate) outermost: bool,
    steps: Steps,
    selector: Selector,
    roles: Vec<Role>,
    roles_of_kind: Vec<Range<usize>>,
    links: Vec<Link<O::Kept>>,
    lifetimes: Lifetimes,
    /// The time of the latest event.
    now: Nanos,
    any_lost: bool,
    key: Key,
}

impl<O: Observer> ChainPairer<O> {
    /// The observer is also shown the hits of `context`, which do not pair.
    pub(crate) fn new(steps: Steps, context: &[Spec], observer: O) -> Self {
        let link = |_| Link {
            pairer: Pairer::with_limit(steps.max_open),
            keyless_starts: 0,
            keyless_ends: 0,
            nested: 0,
            nested_in_pairs: 0,
        };
        let scope = Scope::of_key(|name| steps.key.iter().any(|key| key.is(name)));
        Self {
            observer,
            outermost: false,
            selector: Selector::new(steps.steps.iter().flatten().chain(context).cloned().collect()),
            roles: Vec::new(),
            roles_of_kind: Vec::new(),
            links: (0..steps.links()).map(link).collect(),
            lifetimes: Lifetimes::new(scope, AtExec::Survive),
            now: Nanos(0),
            any_lost: false,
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
                self.roles.push(role);
            }
            self.roles_of_kind.push(first..self.roles.len());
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
            let Some(at) = role.closes else { continue };
            let link = &mut links[at];
            if !role.read_key(event, key) {
                link.keyless_ends += 1;
                observer.unpaired_end(at, role, event, Why::UnreadableKey);
            } else if let Some(start) = link.pairer.end(key) {
                link.nested_in_pairs += u64::from(start.data.inner_pairs);
                if link.count_if_nested(key) && self.outermost {
                    observer.inner(start.data.kept);
                } else {
                    observer.paired(at, start.data.kept, event.time.since(start.time), role, event);
                }
            } else {
                let why = match (self.any_lost, link.pairer.counts().over_limit) {
                    (true, _) => Why::StartLost,
                    (false, 0) => Why::NoStart,
                    (false, _) => Why::StartOverLimit,
                };
                observer.unpaired_end(at, role, event, why);
            }
        }
        for role in roles.iter().map(|&role| &self.roles[role]) {
            let Some(at) = role.opens else { continue };
            let link = &mut links[at];
            let kept = observer.open(role, event);
            if role.read_key(event, key) {
                let opened = Opened { owner: Owner::of(event), inner_pairs: 0, kept };
                link.pairer.start(
                    key,
                    event.time,
                    opened,
                    report(observer, at, lifetimes, self.now),
                );
            } else {
                link.keyless_starts += 1;
                observer.unpaired_start(at, kept, Nanos(0), Why::UnreadableKey);
            }
        }
    }

    #[inline(never)]
    fn other(&mut self, event: &Event) {
        self.any_lost |= matches!(event.what, What::Lost { .. });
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

/// Passes the starts that a link gives up on to `observer`, with the reason and how long they lasted.
#[inline]
fn report<O: Observer>(
    observer: &mut O,
    link: usize,
    lifetimes: &Lifetimes,
    now: Nanos,
) -> impl FnMut(&Key, Start<Opened<O::Kept>>, Unpaired) {
    move |_, start, why| {
        let exit = lifetimes.exit_of(start.data.owner).filter(|&exit| exit >= start.time);
        let (until, why) = match (why, exit) {
            (Unpaired::OverLimit, _) => (exit.unwrap_or(now), Why::OverLimit),
            (Unpaired::Abandoned, _) => (exit.unwrap_or(start.time), Why::Exited),
            (_, Some(exit)) if lifetimes.scope() == Scope::Thread => (exit, Why::Exited),
            (Unpaired::Lost, _) => (exit.unwrap_or(now), Why::EndLost),
            _ => (exit.unwrap_or(now), Why::NoEnd),
        };
        observer.unpaired_start(link, start.data.kept, until.since(start.time), why);
    }
}
