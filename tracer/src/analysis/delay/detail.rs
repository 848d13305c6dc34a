//! What explains an outlier, and how a long explanation is made short.

use std::rc::Rc;

use crate::analysis::hit::Hit;
use crate::event::Event;
use crate::pairing::chain::Why;
use crate::syscall::{Call, End};
use crate::units::Nanos;

/// A span past a threshold.
#[derive(Clone, Debug)]
pub(crate) struct Outlier {
    pub(crate) start: Rc<Hit>,
    pub(crate) end: Option<Rc<Hit>>,
    /// Why it has no end, in which case it took at least `span`.
    pub(crate) why: Option<Why>,
    pub(crate) span: Nanos,
    pub(crate) detail: Option<Vec<Entry>>,
}

impl Outlier {
    pub(crate) fn until(&self) -> Nanos {
        self.start.event.time.plus(self.span)
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        std::iter::once(&self.start).chain(&self.end).map(|hit| &hit.event)
    }
}

/// What a hit must share with an outlier's start or end to be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Same {
    Thread,
    Process,
    Cpu,
    Key,
}

/// Which events explain an outlier.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(crate) before: Nanos,
    pub(crate) after: Nanos,
    /// Any one of these will do. With none, every hit does.
    pub(crate) same: Vec<Same>,
    /// An event is folded away if the gaps on both its sides are shorter than this.
    pub(crate) hide: Nanos,
    /// How many hits are remembered, and how many system calls.
    pub(crate) history: usize,
    pub(crate) syscalls: bool,
}

/// One line of an explanation.
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Start,
    End,
    Hit(Rc<Hit>),
    Call(Rc<(Call, End)>),
    /// This many hits and calls are not shown.
    Hidden(u64),
    /// Events belong here that the history could not hold.
    Forgotten,
    /// Events were lost here.
    Lost(Nanos),
}

impl Entry {
    /// When it began, if it has a time.
    pub(crate) fn time(&self, outlier: &Outlier) -> Option<Nanos> {
        match self {
            Self::Start => Some(outlier.start.event.time),
            Self::End => Some(outlier.until()),
            Self::Hit(hit) => Some(hit.event.time),
            Self::Call(ended) => ended.0.entered.or(Some(ended.1.time)),
            Self::Lost(time) => Some(*time),
            Self::Hidden(_) | Self::Forgotten => None,
        }
    }
}

/// Folds runs of events that are less than `hide` from both their neighbours. Those on either side
/// of a long gap stay, because they say where the time went.
pub(super) fn fold(entries: Vec<Entry>, outlier: &Outlier, hide: Nanos) -> Vec<Entry> {
    /// A start with no end spans the rest of the run, so only this much of each side is shown.
    const SHOWN_WITHOUT_END: usize = 10;
    let is_quick = |at: usize| {
        let next = entries.get(at + 1).and_then(|next| next.time(outlier));
        entries[at].time(outlier).zip(next).is_some_and(|(time, next)| next.since(time) < hide)
    };
    let start = entries.iter().position(|entry| matches!(entry, Entry::Start)).unwrap_or(0);
    let middle = match outlier.end {
        None => start + 1 + SHOWN_WITHOUT_END..entries.len().saturating_sub(SHOWN_WITHOUT_END),
        Some(_) => 0..0,
    };
    let can_hide = |at: usize| {
        let is_brief = match entries.get(at) {
            Some(Entry::Hit(_)) => true,
            Some(Entry::Call(ended)) => ended.0.span(ended.1).is_some_and(|span| span < hide),
            _ => return false,
        };
        middle.contains(&at) || (is_brief && at > 0 && is_quick(at - 1) && is_quick(at))
    };
    let mut folded = Vec::new();
    for (at, entry) in entries.iter().enumerate() {
        match folded.last_mut() {
            Some(Entry::Hidden(count)) if can_hide(at) => *count += 1,
            // Fold only runs of two or more: a "1 hidden" line would save nothing.
            _ if can_hide(at) && can_hide(at + 1) => folded.push(Entry::Hidden(1)),
            _ => folded.push(entry.clone()),
        }
    }
    folded
}
