//! The recent hits and system calls, kept to explain an outlier.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Outlier;
use super::detail::{self, Entry, Same, Window};
use crate::analysis::hit::Hit;
use crate::event::Event;
use crate::pairing::Key;
use crate::pairing::chain::ChainRole;
use crate::syscall::{Call, End, Step};
use crate::units::Nanos;

/// The limit on how many unpaired starts get a `--detail` list. Each costs a scan of the history,
/// and a wrong `--key` can leave a great many starts unpaired.
pub(super) const MAX_ENDLESS: u64 = 200;

struct Remembered {
    hit: Rc<Hit>,
    /// The hit's key. `None` without `--same key`, or if the hit has no readable key.
    key: Option<Key>,
}

/// An outlier whose `--detail` list is not yet built. `start` and `end` are the serial numbers of
/// its hits, counted from 1.
pub(super) struct Pending {
    pub(super) outlier: Outlier,
    pub(super) start: u64,
    /// The number of the end hit or, if the span never ended, of the newest hit when we gave up.
    pub(super) end: u64,
    pub(super) key: Key,
}

pub(super) struct History {
    window: Window,
    hits: VecDeque<Remembered>,
    /// The number of hits so far. Hits are numbered from 1, so this is also the newest's number.
    pub(super) seen: u64,
    /// The recent system calls, in the order in which they ended.
    calls: VecDeque<Rc<(Call, End)>>,
    losses: VecDeque<Nanos>,
    /// The time of the newest hit, call or loss that was dropped from the history.
    forgotten: Option<Nanos>,
    pending: VecDeque<Pending>,
    /// How many outliers so far had no end.
    endless: u64,
}

impl History {
    pub(super) fn new(window: Window) -> Self {
        Self {
            window,
            hits: VecDeque::new(),
            seen: 0,
            calls: VecDeque::new(),
            losses: VecDeque::new(),
            forgotten: None,
            pending: VecDeque::new(),
            endless: 0,
        }
    }

    #[inline(never)]
    pub(super) fn hit(&mut self, role: &ChainRole, event: &Event) {
        let oldest = make_room(&mut self.hits, self.window.history);
        self.forgotten = self.forgotten.max(oldest.map(|oldest| oldest.hit.event.time));
        let mut key = Key::default();
        let has_key =
            self.window.same.contains(&Same::Key) && role.read_key(event, &mut key).is_some();
        let key = has_key.then_some(key);
        self.hits.push_back(Remembered { hit: Hit::keep(&role.binding, event), key });
        self.seen += 1;
    }

    pub(super) fn call(&mut self, step: Step<'_>) {
        let Step::Ended(call, end) = step else { return };
        let oldest = make_room(&mut self.calls, self.window.history);
        self.forgotten = self.forgotten.max(oldest.map(|oldest| oldest.1.time));
        self.calls.push_back(Rc::new((call.clone(), end)));
    }

    pub(super) fn lose(&mut self, time: Nanos) {
        self.forgotten = self.forgotten.max(make_room(&mut self.losses, self.window.history));
        self.losses.push_back(time);
    }

    pub(super) fn wait(&mut self, pending: Pending) {
        self.pending.push_back(pending);
    }

    /// Returns the next outlier whose `--after` time has passed, with its detail. It is returned
    /// early if its end is about to leave the history. `now` is `None` after the run.
    pub(super) fn due(&mut self, now: Option<Nanos>) -> Option<Outlier> {
        let Window { after, history, hide, .. } = self.window;
        let has_passed = |pending: &Pending| {
            after == Nanos(0) || now.is_none_or(|now| now > pending.outlier.until().plus(after))
        };
        let mut pending = self.pending.pop_front_if(|pending| {
            has_passed(pending) || self.seen + 1 - pending.end >= history as u64
        })?;
        if pending.outlier.end.is_none() {
            self.endless += 1;
            if self.left_some_out() {
                return Some(pending.outlier);
            }
        }
        let mut entries = self.explain(&pending);
        if !has_passed(&pending) {
            entries.push(Entry::Forgotten);
        }
        pending.outlier.detail = Some(detail::fold(entries, &pending.outlier, hide));
        Some(pending.outlier)
    }

    pub(super) fn left_some_out(&self) -> bool {
        self.endless > MAX_ENDLESS
    }

    fn explain(&self, pending: &Pending) -> Vec<Entry> {
        let Pending { outlier, start, end, .. } = pending;
        let Window { before, after, .. } = self.window;
        let from = outlier.start.event.time.since(before);
        let until = outlier.until().plus(after);
        let oldest = self.seen + 1 - self.hits.len() as u64;
        let first = match before {
            Nanos(0) => start.saturating_sub(oldest) as usize,
            _ => self.hits.partition_point(|kept| kept.hit.event.time < from),
        };
        let mut entries = Vec::new();
        if *start < oldest {
            entries.push(Entry::Start);
        }
        if start + 1 < oldest || self.forgotten.is_some_and(|time| time > from) {
            entries.push(Entry::Forgotten);
        }
        let mut others = self.others(outlier, from, until).into_iter().peekable();
        let mut ended = outlier.end.is_none();
        for (number, kept) in (oldest + first as u64..).zip(self.hits.range(first..)) {
            let time = kept.hit.event.time;
            if time > until || (after == Nanos(0) && number > *end) {
                break;
            }
            while let Some(other) = others.next_if(|other| other.time(outlier) < Some(time)) {
                entries.push(other);
            }
            if number == *start {
                entries.push(Entry::Start);
            } else if number == *end && !ended {
                entries.push(Entry::End);
                ended = true;
            } else if self.window.same.is_empty() || self.is_near(pending, kept) {
                entries.push(Entry::Hit(Rc::clone(&kept.hit)));
            }
        }
        if !ended {
            entries.push(Entry::End);
        }
        entries.extend(others);
        entries
    }

    /// Returns the entries from `from` to `until` that are not hits: losses, and the system calls
    /// made by the outlier's threads or process.
    fn others(&self, outlier: &Outlier, from: Nanos, until: Nanos) -> Vec<Entry> {
        let losses = self.losses.range(self.losses.partition_point(|&time| time < from)..);
        let calls = self.calls.range(self.calls.partition_point(|call| call.1.time < from)..);
        let whole_process = self.window.same.contains(&Same::Process);
        let calls = calls.filter(|ended| {
            let Call { pid, tid, .. } = ended.0;
            outlier.events().any(|own| own.tid == tid || (whole_process && own.pid == pid))
        });
        let mut entries: Vec<Entry> = (calls.cloned().map(Entry::Call))
            .chain(losses.copied().map(Entry::Lost))
            .filter(|entry| entry.time(outlier) <= Some(until))
            .collect();
        entries.sort_by_key(|entry| entry.time(outlier));
        entries
    }

    fn is_near(&self, pending: &Pending, kept: &Remembered) -> bool {
        let event = &kept.hit.event;
        let mut ends = pending.outlier.events();
        ends.any(|own| {
            self.window.same.iter().any(|same| match same {
                Same::Thread => own.tid == event.tid,
                Same::Process => own.pid == event.pid,
                Same::Cpu => own.cpu.is_some() && own.cpu == event.cpu,
                Same::Key => kept.key.as_ref() == Some(&pending.key),
            })
        })
    }
}

fn make_room<T>(list: &mut VecDeque<T>, limit: usize) -> Option<T> {
    if list.len() >= limit { list.pop_front() } else { None }
}
