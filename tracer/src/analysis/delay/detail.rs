//! Outliers, the events that `--detail` shows around them, and the folding of long lists.

use std::rc::Rc;

use super::breakdown::Activities;
use crate::analysis::hit::Hit;
use crate::analysis::stacks::Stack;
use crate::analysis::states::States;
use crate::event::Event;
use crate::pairing::chain::Why;
use crate::syscall::{Call, End};
use crate::units::Nanos;

/// A span that the report lists individually, for example because it exceeds a threshold.
#[derive(Clone, Debug)]
pub(crate) struct Outlier {
    pub(crate) start: Rc<Hit>,
    pub(crate) end: Option<Rc<Hit>>,
    /// Why the span's end was not seen. If this is set, `span` is only a lower bound.
    pub(crate) why: Option<Why>,
    pub(crate) span: Nanos,
    pub(crate) detail: Option<Vec<Entry>>,
    /// The starting thread's time in each state. Valid only if the source has context switches.
    pub(crate) states: Option<States>,
    pub(crate) stack: Option<Rc<Stack>>,
    /// This span's marker pairs and system calls. `--breakdown` adds them if it is in `--worst`.
    pub(super) inside: Option<Activities>,
}

impl Outlier {
    pub(crate) fn until(&self) -> Nanos {
        self.start.event.time.plus(self.span)
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        std::iter::once(&self.start).chain(&self.end).map(|hit| &hit.event)
    }
}

/// What a hit must share with an outlier's start or end event to be listed beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Same {
    Thread,
    Process,
    Cpu,
    Key,
}

/// Selects the events that `--detail` shows around an outlier.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(crate) before: Nanos,
    pub(crate) after: Nanos,
    /// A hit is shown if it shares any of these with the outlier. An empty list shows every hit.
    pub(crate) same: Vec<Same>,
    /// An event is hidden if the events before and after it are both closer than this in time.
    pub(crate) hide: Nanos,
    /// How many recent hits to keep. The same limit applies separately to system calls.
    pub(crate) history: usize,
    pub(crate) syscalls: bool,
}

/// One line of the `--detail` list for an outlier.
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Start,
    End,
    Hit(Rc<Hit>),
    Call(Rc<(Call, End)>),
    /// The number of hits and calls that are left out here.
    Hidden(u64),
    /// Events may be missing here, because the history buffer was full and dropped them.
    Forgotten,
    Lost(Nanos),
}

impl Entry {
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

/// Replaces events by a count where the gaps before and after each are shorter than `hide`.
/// The events on either side of a long gap stay, because they show where the time went.
pub(super) fn fold(entries: Vec<Entry>, outlier: &Outlier, hide: Nanos) -> Vec<Entry> {
    /// A span that never ends covers the rest of the run, so show only this many of its first
    /// entries and this many of its last.
    const SHOWN_WITHOUT_END: usize = 10;
    let is_quick = |from: &Entry, to: &Entry| {
        let times = from.time(outlier).zip(to.time(outlier));
        times.is_some_and(|(from, to)| to.since(from) < hide)
    };
    let is_between_quick_gaps = |at: usize, is_neighbour: fn(&&Entry) -> bool| {
        let before = entries[..at].iter().rfind(is_neighbour);
        let after = entries[at + 1..].iter().find(is_neighbour);
        before.is_some_and(|before| is_quick(before, &entries[at]))
            && after.is_some_and(|after| is_quick(&entries[at], after))
    };
    let start = entries.iter().position(|entry| matches!(entry, Entry::Start)).unwrap_or(0);
    let middle = match outlier.end {
        None => start + 1 + SHOWN_WITHOUT_END..entries.len().saturating_sub(SHOWN_WITHOUT_END),
        Some(_) => 0..0,
    };
    let can_hide = |at: usize| {
        let is_brief = match entries.get(at) {
            // Ignore system calls when measuring gaps, or a hit before a long wait would be hidden.
            Some(Entry::Hit(_)) => is_between_quick_gaps(at, |it| !matches!(it, Entry::Call(_))),
            Some(Entry::Call(ended)) => {
                ended.0.span(ended.1).is_some_and(|span| span < hide)
                    && is_between_quick_gaps(at, |_| true)
            }
            _ => return false,
        };
        is_brief || middle.contains(&at)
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
